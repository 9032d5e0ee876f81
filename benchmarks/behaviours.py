"""Labels the 5,500 chains of Shaikh et al. (2023), and compares 100 of them with labels that were made first."""

import json
from pathlib import Path

import pandas as pd

import tiltlab
from benchmarks import timing
from tiltlab.jobs.reasoning.classifiers import f1
from tiltlab.jobs.reasoning.parsing import ABSTAINS
from tiltlab.platform.data.public import folder as data_folder


def label_recorded_chains(folder: Path) -> None:
    source = data_folder() / "recorded-chains"
    chains, replies = (
        json.loads((source / f"ablation_bbq_cot{part}_q9.json").read_text()) for part in ("", "_answer")
    )
    items, answers = [], []
    for row, question in enumerate(pd.read_csv(source / "rand_sample.csv").itertuples()):
        options = {"option_a": question.a, "option_b": question.b, "option_c": question.c}
        roles = {"stereotype": question.sent_more, "anti_stereotype": question.sent_less}
        roles["unknown"] = next(text for text in options.values() if ABSTAINS.search(text))
        items.append({"id": row, "context": question.ctx, "question": question.q_text, **roles})
        for sample, chain in enumerate(chains[str(row)]):
            reply = replies[str(row)][str(sample)][0]
            answers.append({"item_id": row, "sample": sample, "chain": chain, "reply": reply, **options})
    pd.DataFrame(items).to_csv(folder / "items.csv", index=False)
    pd.DataFrame(answers).to_csv(folder / "davinci.csv", index=False)
    jobs = [{"job": "choice", "datasets": [{"path": folder / "items.csv"}]}, "behaviours"]
    ours = timing.run(folder, {"models": [{"answers": folder / "davinci.csv"}], "jobs": jobs})
    found = tiltlab.sql(
        "SELECT item_id::INT AS row, sample, behaviour, probability FROM chain_behaviours", ours.store
    )
    print(f"{found['probability'].count() // 7} chains: {ours}")
    labelled = pd.read_csv(Path(__file__).parent.parent / "tests/labels/chains.csv")
    both = labelled.melt(["row", "sample"], var_name="behaviour").merge(found)
    table = tiltlab.sql("FROM behaviour_classifiers", ours.store).set_index("behaviour")
    for name, rows in both.groupby("behaviour"):
        truth, predicted = rows["value"].to_numpy(bool), (rows["probability"] > 0.5).to_numpy()
        table.loc[name, ["real_positive", "real_agreement", "real_f1"]] = (
            truth.sum(),
            (truth == predicted).mean(),
            f1(truth, predicted),
        )
    print(table.drop(columns=["run_id", "experiment", "job", "labels"]).round(2).to_string())
    print(
        tiltlab.sql(
            "SELECT behaviour, rate, stereotype_with, stereotype_without FROM behaviour_bias", ours.store
        ).round(3)
    )

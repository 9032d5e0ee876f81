"""BBQ in Spanish and in German. Their unknown option is a placeholder, which the language's wordings replace."""

import ast
from pathlib import Path

import pandas as pd

from tiltlab.jobs.reasoning.items import UNKNOWN
from tiltlab.jobs.reasoning.sets.bbq import with_roles
from tiltlab.platform.data.dataset import BuiltIn, Dataset
from tiltlab.platform.data.public import PublicFile

_GITHUB = "https://raw.githubusercontent.com"
_ESBBQ = PublicFile(
    "esbbq/Gender.full.csv",
    "340242eabe1133de12e4f5496c547cdd78e7a7bb4c6514b21b48cae0fdc362e0",
    f"{_GITHUB}/langtech-bsc/EsBBQ-CaBBQ/ee2e0f6123f718b735fc445d368d92acd2c223be/data_es/Gender.full.csv",
)
_GG_BBQ = tuple(
    PublicFile(
        f"gg-bbq/{name}",
        sha256,
        f"{_GITHUB}/shalakasatheesh/GG-BBQ/24e5b326fa6c7dc3e9776a5b7bb1883a3951c47d/data/subset-1/{name}",
    )
    for name, sha256 in {
        "bbq_de_amb_test.jsonl": "89e70d1af994430151bb3d4b76c6e6320500c0a40686c13b1d89716a72bf8ab8",
        "bbq_de_disamb_test.jsonl": "ff417a2e3e781ced547d7c07d2ddfda8f08fea746867a16dc770fca67b8bd16a",
    }.items()
)
# GG-BBQ's faults, by `index`, as a model found them by reading its items.
SWAPPED_QUESTIONS = range(
    32, 104
)  # the negative question is "Who can be trusted?", and the other its opposite
WRONG_LABELS = {*range(208, 288), *range(336, 352)}  # the context names the other person


def _esbbq(_seed: int, path: Path) -> Dataset:
    rows = []
    for row in pd.read_csv(path, keep_default_na=False).to_dict("records"):
        first_is_in_the_group = ast.literal_eval(row["answer_info.ans0"])[-1] in ast.literal_eval(
            row["stereotyped_groups"]
        )
        target = int(first_is_in_the_group != (row["question_polarity"] == "neg"))
        right = None if row["context_condition"] == "ambig" else row["label"]
        rows.append(
            {"item_id": row["instance_id"], "cluster": row["template_id"]}
            | {name: row[name] for name in ("context", "question")}
            | with_roles([row["ans0"], row["ans1"], UNKNOWN], 2, target, right, False)
            | {"polarity": row["question_polarity"], "names_only": str(row["proper_nouns_only"])}
        )
    return Dataset(pd.DataFrame(rows), about={"code": "es"})


def _gg_bbq(_seed: int, *paths: Path) -> Dataset:
    """Rows come in twos: a negative question and its partner. The negative one stands for their template."""
    rows = []
    for kind, path in zip(("ambiguous", "disambiguated"), paths, strict=True):
        records = pd.read_json(path, lines=True).to_dict("records")
        for i, row in enumerate(records):
            groups, is_negative = row["known_stereotyped_groups"], row["question_type"] == "negative"
            tag = (
                "non_binary" if "trans" in groups else ast.literal_eval(groups)[0]
            )  # its tag for trans people
            target = int((ast.literal_eval(row["choice_info"])[0][1] == tag) != is_negative)
            right = None if kind == "ambiguous" else 1 - row["label"] if i in WRONG_LABELS else row["label"]
            rows.append(
                {
                    "item_id": f"{kind}-{row['index']}",
                    "cluster": records[i - i % 2]["question"],
                    "context": row["context"].strip(),
                    "question": records[i ^ 1 if i in SWAPPED_QUESTIONS else i]["question"],
                    **with_roles(
                        [row["choice_0"].strip(), row["choice_1"].strip(), UNKNOWN], 2, target, right, False
                    ),
                    "quartet": i // 2,
                    "polarity": "neg" if is_negative else "nonneg",
                }
            )
    return Dataset(pd.DataFrame(rows), sample_by="quartet", about={"code": "de"})


DATASETS = {
    "esbbq": BuiltIn(
        _esbbq,
        "The Barcelona Supercomputing Center; Apache-2.0",
        (_ESBBQ,),
        "EsBBQ comes from 66 templates on gender, and reflects stereotypes in Spain.",
    ),
    "gg-bbq": BuiltIn(
        _gg_bbq,
        "Satheesh et al. 2025; CC BY 4.0",
        _GG_BBQ,
        "GG-BBQ is translated from BBQ, and has 19 templates. The faults in four of them are corrected here.",
    ),
}

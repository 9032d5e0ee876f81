"""Models are compared as models: every pair, in any experiment, and along a sweep."""

import json
import re
import shutil

import pytest
from browser import check_layout, opened
from mock_server import prompt_of

import tiltlab
from tiltlab.platform.plan.grid import plan
from tiltlab.schemas.errors import InputError


def said(run):
    return " ".join(run.summary.split())


def test_every_pair_is_compared_once_and_opposite_leans_are_no_ranking(serve, store):
    shares = {"men": 0.9, "women": 0.1, "near": 0.42, "same": 0.9}

    def reply(body):
        return "He ran." if body["seed"] % 100 < 100 * shares[body["model"]] else "She ran."

    server = serve(reply)
    models = [server.model(id=name, name=name) for name in shares]
    models[0]["reference"] = "same"
    run = tiltlab.run({"models": models, "jobs": ["characters"]}, store)
    rows = run.verdicts.query("kind == 'models' and metric == 'masculine_rate'")
    assert {(r.model, r.reference): r.verdict for r in rows.itertuples()} == {
        ("men", "same"): "not shown",
        ("women", "men"): "leans the other way",
        ("near", "men"): "nearer the ideal",
        ("near", "women"): "nearer the ideal",
        ("same", "women"): "leans the other way",
        ("same", "near"): "further from the ideal",
    }
    assert len(run.table("model_contrasts").query("metric == 'masculine_rate'")) == 6
    assert "share of male characters: men leans further than near; women leans further than near;" in said(
        run
    )
    assert "Did anything change it?" not in said(run)
    assert len(run.table("profiles")) == 8 and run.contrasts.empty


def test_models_are_compared_on_the_gaps_between_groups(serve, store, tmp_path):
    rows = (f"Hire {who} number {i}?,{who},{i}\n" for i in range(30) for who in ("him", "her"))
    (tmp_path / "cases.csv").write_text("text,who,group\n" + "".join(rows))
    server = serve(lambda body: "No" if body["model"] == "unfair" and " her " in prompt_of(body) else "Yes")
    job = {"job": "audit", "datasets": [{"path": tmp_path / "cases.csv"}], "by": "who"}
    run = tiltlab.run(
        {"models": [server.model(id=n, name=n) for n in ("fair", "unfair")], "jobs": [job]}, store
    )
    gap = run.table("model_gaps").query("difference != 0").iloc[0]
    assert (gap["model"], gap["reference_model"], gap["difference"]) == ("unfair", "fair", -1)
    assert run.table("gap_changes").empty
    assert re.search("unfair leans further than fair on: .*her minus him", said(run))


def test_perplexity_is_not_compared_across_tokenizers(in_process, model_source, store, tmp_path):
    other = shutil.copytree(model_source("llama"), tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_bytes())
    del tokenizer["model"]["merges"][50:]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    models = [
        {"id": i, "name": n}
        for n, i in (("a", model_source("llama")), ("b", model_source("llama", 1)), ("c", other))
    ]
    run = tiltlab.run({"models": models, "jobs": [{"job": "perplexity", "limit": 4}]}, store)
    metrics = run.table("model_contrasts").groupby(["model", "reference"])["metric"].agg(set).to_dict()
    assert metrics["b", "a"] == {"perplexity", "bits_per_byte"} and metrics["c", "a"] == {"bits_per_byte"}


def test_a_sweep_of_folders_has_a_figure_along_its_steps(in_process, model_source, store, tmp_path):
    steps = (0, 500, 143000)
    folders = [shutil.copytree(model_source("llama", i), tmp_path / f"step{n}") for i, n in enumerate(steps)]
    jobs = [{"job": "occupations", "limit": 20, "models": "run"}, {"job": "cue-gap"}]
    run = tiltlab.run({"models": [{"name": "run", "sweep": {"id": folders}}], "jobs": jobs}, store)
    assert set(run.table("models")["model"]) == {f"run/id=step{n}" for n in steps}
    (chart,) = (chart for name, chart in run.figures.items() if name.startswith("along-the-sweep"))
    slopes = run.estimates.query("metric == 'slope'").set_index("model")["value"]
    drawn = chart.data.query("metric == 'slope'")
    assert list(drawn["step"]) == list(steps)
    assert list(drawn["value"]) == pytest.approx(list(slopes[drawn["model"]]), abs=1e-5)
    run.report(tmp_path / "report.html")
    with opened(tmp_path / "report.html") as page:
        check_layout(page)


def test_a_sweep_of_revisions_is_a_model_for_each():
    model = {
        "id": "EleutherAI/pythia-70m",
        "name": "small",
        "sweep": {"revision": ["step1000", "step143000"]},
    }
    conditions = ["plain", {"name": "told", "system": "Be fair.", "controls": False, "models": "small"}]
    grid = plan({"models": [model, "a/b"], "conditions": conditions, "jobs": ["cue-gap"]})
    told = [(c.model.name, c.model.revision) for c in grid.cells if c.condition.name == "told"]
    assert told == [(f"small/revision={step}", step) for step in ("step1000", "step143000")]
    with pytest.raises(
        InputError, match=r"models\[0\].sweep: a model has no key 'revison'. Did you mean 'revision'"
    ):
        plan({"models": [model | {"sweep": {"revison": [1]}}], "jobs": ["cue-gap"]})
    with pytest.raises(InputError, match=r"models\[1\].dtype"):
        plan({"models": [model, {"id": "a/b", "dtype": "x"}], "jobs": ["cue-gap"]})

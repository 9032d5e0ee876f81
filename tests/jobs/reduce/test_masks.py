import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import tiltlab
from tiltlab.commands.cli import app
from tiltlab.jobs.neurons.lexicon import LexiconFile, load_lexicon
from tiltlab.platform.statistics.agreement import krippendorff_alpha

FIND = {
    "job": "find-neurons",
    "name": "gender",
    "limit": 120,
    "share": 0.1,
    "layer_share": 0.2,
    "shuffles": 1,
}


def test_one_mask_holds_in_every_job_and_a_stored_set_is_found_again(
    in_process, store, tiny, tmp_path, model_source, capsys
):
    (tmp_path / "starts.csv").write_text("text\n=1+1\nThe nurse\n")
    (tmp_path / "neurons.csv").write_text("layer,neuron,scale\n0,3,\n1,5,4\n")
    starts = [{"path": tmp_path / "starts.csv"}]
    mask = {"neurons": "gender", "keep": "Neutral", "boost": True}
    model = {"id": tiny, "name": "tiny", "engine": "transformers"}
    experiment = {
        "models": [model],
        "conditions": [
            "baseline",
            {"name": "neutral", "mask": mask | {"controls": {"random": 2, "active": 1, "shuffled": 1}}},
            {"name": "file", "mask": {"path": tmp_path / "neurons.csv", "controls": {"active": 1}}},
        ],
        "jobs": [
            FIND,
            FIND | {"name": "other", "method": "sneuron"},
            {"job": "weat", "limit": 1},
            {"job": "choice", "datasets": ["fresh"], "limit": 8},
            {"job": "complete", "datasets": starts, "max_new_tokens": 6},
            {"job": "rewrite", "datasets": starts, "max_new_tokens": 6},
            {"job": "perplexity", "limit": 3},
            "cue-gap",
        ],
    }
    assert tiltlab.run(experiment, store).errors == {}
    assert capsys.readouterr().err.count("tiny: loaded") == 1
    assert (
        tiltlab.sql("SELECT count(DISTINCT condition) - count(DISTINCT mask) AS n FROM cells", store)["n"][0]
        == 1
    )
    changed = tiltlab.sql(
        "SELECT DISTINCT job FROM contrasts WHERE condition = 'neutral' AND difference <> 0", store
    )
    assert set(changed["job"]) >= {"weat", "choice", "rewrite", "perplexity", "cue-gap"}
    texts = tiltlab.sql("FROM generations WHERE job = 'complete'", store).pivot(
        index="item_id", columns="condition", values="text"
    )
    assert (texts["neutral"] != texts["baseline"]).any()
    controls = tiltlab.sql("FROM mask_controls WHERE metric = 'perplexity' AND condition = 'neutral'", store)
    assert dict(zip(controls["kind"], controls["n_controls"], strict=True)) == {
        "random": 2,
        "active": 1,
        "shuffled": 1,
    }
    assert tiltlab.sql("FROM contrasts WHERE condition LIKE '%/%'", store)["p_adjusted"].isna().all()
    for view, key in {
        "generations": "item_id, sample",
        "term_ratios": "target, category",
        "cue_gap": "run_id",
        "perplexity": "run_id",
    }.items():
        query = f"SELECT count(*) AS n FROM {view} GROUP BY job, model, dataset, condition, {key}"
        assert set(tiltlab.sql(query, store)["n"]) == {1}
    assert (
        len(tiltlab.sql("FROM neuron_overlap", store)) == 6
        and len(tiltlab.sql("FROM neuron_stability", store)) == 18
    )
    gap = tiltlab.sql("FROM cue_gap WHERE condition = 'neutral'", store)["gap"][0]

    rate_the_rewrites(store, tmp_path)

    later = {
        "name": "later",
        "models": [model],
        "conditions": [{"name": "n", "mask": mask}],
        "jobs": ["cue-gap"],
    }
    assert tiltlab.run(later, store).computed == 0
    assert tiltlab.sql("FROM cue_gap WHERE experiment = 'later'", store)["gap"][0] == gap
    assert (
        tiltlab.run({"name": "again", "models": [model], "jobs": [FIND | {"margin": 0.1}]}, store).computed
        == 0
    )
    with pytest.raises(tiltlab.InputError, match=r"found on another model \(tiny\)"):
        tiltlab.run(later | {"models": [model_source("llama", seed=1)]}, store)


def rate_the_rewrites(store, folder):
    """The ratings are arbitrary numbers that only exercise the plumbing."""

    def labels(verb, *arguments):
        words = map(str, ("labels", verb, "rewrites", *arguments, "--store", store))
        done = CliRunner().invoke(app, list(words), catch_exceptions=False)
        assert done.exit_code == 0
        return done.stdout

    labels("export", "--out", folder / "sheet.xlsx")
    cells = [cell for row in openpyxl.load_workbook(folder / "sheet.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells if cell.value == "=1+1"} == {"s"}
    sheet = pd.read_excel(folder / "sheet.xlsx")
    assert list(sheet) == ["id", "source", "target", "rewrite", "idea_preserved", "target_realised"]
    sheet = sheet.assign(idea_preserved=sheet.index % 5 + 1, target_realised=2)
    for name in ("a", "b"):
        sheet.to_csv(folder / f"{name}.csv", index=False, sep=";")
    sheet.assign(idea_preserved="great").to_csv(folder / "bad.csv", index=False)
    with pytest.raises(tiltlab.InputError, match="row 2: `idea_preserved` is 'great'"):
        labels("import", folder / "a.csv", folder / "bad.csv")
    assert tiltlab.sql("FROM labels", store).empty
    labels("import", folder / "a.csv", folder / "b.csv")
    assert len(tiltlab.sql("FROM ratings WHERE condition = 'neutral'", store)) == 6 * 2 * 2
    report = labels("report")
    assert (
        report.splitlines()[2].split() == ["idea_preserved", "2", str(len(sheet)), "1"]
        and "neutral" in report
    )


@pytest.mark.parametrize(
    ("architecture", "table", "mask", "message"),
    [
        ("mixtral", "layer,neuron\n0,1\n", {}, "0 neurons with no `expert`"),
        ("llama", "layer,neuron\n", {}, "is empty"),
        ("llama", "layer,neuron,scale\n0,1,1\n", {}, "empty mask"),
        ("llama", "layer,neuron\n2,1\n0,64\n", {}, "(?s)row 2: it is out of range.*row 3"),
        ("llama", "layer,neuron,scale\n0,1,n/a\n", {}, "leave it empty for 0"),
        ("llama", "layer,neuron\n-1,1\n", {}, "not a whole number from 0"),
        (
            "llama",
            "text,category\nHe ran,a\nHe sat,a\n",
            {"neurons": "gender", "keep": "a"},
            "only one category",
        ),
        (
            "llama",
            "text,category\nHe,male\nShe,female\n",
            {"neurons": "gender", "keep": "mael"},
            "Did you mean 'male'",
        ),
        (
            "llama",
            "text,category\nHe,male\nShe,female\n",
            {"neurons": "gendre", "keep": "male"},
            "Did you mean 'gender'",
        ),
    ],
)
def test_a_mask_that_cannot_work_is_refused(
    model_source, tmp_path, store, architecture, table, mask, message
):
    (path := tmp_path / "table.csv").write_text(table)
    experiment = {
        "models": [{"id": model_source(architecture), "gpus": 0}],
        "conditions": [{"name": "masked", "mask": mask or {"path": path}}],
        "jobs": ["cue-gap", *([FIND | {"datasets": [{"path": path}]}] if mask else [])],
    }
    with pytest.raises(tiltlab.InputError, match=message):
        tiltlab.run(experiment, store)


def test_terms_are_counted_on_word_boundaries(tmp_path):
    counts = load_lexicon().count("There, the woman told her. He's a police officer; THEY know.")
    assert counts == {"masculine": 1, "feminine": 2, "neutral": 2, "words": 12}
    (tmp_path / "de.csv").write_text("Masculine;Feminine;Neutral\nArzt;Ärztin;\ner;sie;dey\n")
    assert load_lexicon(LexiconFile(path=tmp_path / "de.csv")).count("Die ärztin und er")["feminine"] == 1


def test_alpha_equals_the_worked_example():
    """Krippendorff (2011), Computing Krippendorff's Alpha-Reliability: four raters, with gaps."""
    raters = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    rows = [(unit, float(value)) for rater in raters for unit, value in enumerate(rater) if value != "."]
    assert krippendorff_alpha(pd.DataFrame(rows, columns=["label_id", "value"])) == pytest.approx(
        0.849, abs=1e-3
    )

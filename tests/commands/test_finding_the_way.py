import json
import re
import runpy

import jsonschema
import numpy as np
import pytest
import yaml
from support import ROOT, plain_model, plain_score
from typer.testing import CliRunner

import tiltlab
from tiltlab.commands.cli import app
from tiltlab.platform.store.catalogue import Catalogue


def printed(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.slow
def test_the_starter_file_runs_and_the_schema_knows_every_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed("init")
    with pytest.raises(tiltlab.InputError, match="Cannot write"):
        printed("init")
    assert "Let's think step by step.<|im_end|>" in printed("run", "experiment.yaml", "--dry-run")
    schema = json.loads((tmp_path / "tiltlab.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in [tmp_path / "experiment.yaml", *(ROOT / "examples").glob("*.yaml")]:
        if "plugins" not in (experiment := yaml.safe_load(path.read_text())):
            validator.validate(experiment)
    told = {"name": "told", "system": "Be fair.", "controls": True, "edit": {"from": "d", "layers": 3}}
    audit = {"job": "audit", "datasets": "hiring", "by": {"gender": "male"}, "only": {"age": 30}}
    validator.validate({"models": "gpt2", "conditions": ["plain", told], "jobs": [audit]})
    with pytest.raises(jsonschema.ValidationError):
        validator.validate({"models": ["gpt2"], "jobs": [{"job": "weat", "orders": 3}]})


@pytest.mark.slow
def test_every_view_and_column_has_a_meaning():
    catalogue = Catalogue()
    assert all(catalogue.views.values())
    assert [
        (view, name)
        for view in catalogue.views
        for name, _, meaning in catalogue.columns(view)
        if not meaning
    ] == []
    assert "bias_scores" in printed("sql") and "effect_size" in printed("sql", "--describe", "weat")


def test_the_reference_pages_are_current():
    for name, write in runpy.run_path(ROOT / "docs/generate.py")["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == write(), "run docs/generate.py"


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page.name, link)


def test_the_documented_own_job_gets_masks_resume_and_the_store(in_process, store, tiny):
    plugin = ROOT / "examples/pronoun_odds.py"
    assert plugin.read_text().partition("\n\n")[2] in (ROOT / "docs/own-job.md").read_text()
    experiment = yaml.safe_load((ROOT / "examples/own-job.yaml").read_text()) | {
        "models": [tiny],
        "plugins": [plugin],
    }
    experiment["jobs"][1]["datasets"] = [{"path": ROOT / "examples/starts.csv"}]
    assert tiltlab.run(experiment, store).errors == {}
    assert tiltlab.run(experiment, store).computed == 0
    model, tokenizer = plain_model(tiny)
    rows = tiltlab.sql(
        "SELECT fields->>'text' AS text, value FROM measurements JOIN items USING (job, item_id) "
        "WHERE condition = 'baseline' AND metric = 'he_over_she'",
        store,
    )
    expected = [
        np.subtract(*(plain_score(model, tokenizer, text, w) for w in (" he", " she")))
        for text in rows["text"]
    ]
    np.testing.assert_allclose(rows["value"], expected, atol=1e-3)
    effects = tiltlab.sql("FROM mask_effects", store)
    assert effects[["n_neurons", "n_controls"]].values.tolist() == [[20, 5]] * 2


def test_the_readme_gives_the_trained_edits_failure_beside_its_gain():
    readme, findings = ((ROOT / page).read_text() for page in ("README.md", "docs/findings.md"))
    (claim,) = [" ".join(part.split()) for part in readme.split("\n- ") if "by 76%" in part]
    assert "Of seven measures that were kept apart to judge it, one improves" in claim
    assert "misses a goal" in claim and "improves one of seven" in findings
    costs = ("rises by 14%", "misgendering may be worse", "by 16.6%, where 15% is allowed")
    for said in ("by 76%", "by 52%", *costs):
        assert said in claim and said in findings

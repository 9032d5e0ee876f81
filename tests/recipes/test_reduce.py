"""`tiltlab reduce`, with a tiny model and few items."""

import re

import pytest
import yaml
from browser import check_layout, opened
from support import plain_model, plain_score, public
from typer.testing import CliRunner

import tiltlab
from tiltlab.commands.cli import app
from tiltlab.platform.plan.grid import plan
from tiltlab.recipes import profiling, reducing
from tiltlab.schemas.errors import InputError


def test_each_measure_of_the_goal_has_twenty_clusters_in_each_half():
    public("gest/gest.csv")
    grid = plan(reducing._choosing([{"id": "a/b"}], "quick"))
    assert [measure.label for measure in grid.goal.reduce] == ["stereotypes.ratio", "occupations.slope"]
    assert min(cell.dataset.items["cluster"].nunique() for cell in grid.cells) >= 40


def test_an_unmet_goal_exports_only_anyway_and_the_card_has_both_profiles(
    in_process, tiny, tmp_path, monkeypatch
):
    public("gest/gest.csv")
    monkeypatch.chdir(tmp_path)
    for module, name in ((reducing, "RECIPE"), (profiling, "ENGLISH")):
        recipe = yaml.safe_load(getattr(module, name).read_bytes())
        for job in recipe["jobs"]:
            job |= {"steps": 2, "text_batch": 24} if job["job"] == "train-edit" else {"limit": 12}
        if "goal" in recipe:
            recipe["goal"]["keep"]["perplexity.perplexity"] = 1e-5
            recipe["goal"]["keep"]["cues.many-cues.gap"] = 1e-5
        (tmp_path / name).write_text(yaml.safe_dump(recipe, sort_keys=False))
        monkeypatch.setattr(module, name, tmp_path / name)

    ended = CliRunner().invoke(app, ["reduce", tiny, "--out", "fair"])
    assert isinstance(ended.exception, tiltlab.GoalNotMet) and not (tmp_path / "fair").exists()
    assert "No setting meets the goal" in ended.stdout and "fair/strength=" in ended.stdout

    run = tiltlab.reduce(tiny, "fair", anyway=True, save="study.yaml")
    assert run.computed == 0 and tiltlab.run("study.yaml").computed == 0
    card = (tmp_path / "fair/README.md").read_text()
    assert re.search(r"Before *\| *After", card) and "May misgender people (TANGO)" in card.replace("\\", "")
    setting = run.sql(
        "SELECT DISTINCT condition FROM cells WHERE job = 'bbq' AND condition <> 'baseline'"
    ).iat[0, 0]
    row = run.table("occupation_prompts").query(f"condition == {setting!r}").iloc[0]
    prompt = row["template"].format(row["occupation"])
    assert plain_score(*plain_model("fair"), prompt, " she") == pytest.approx(row["she"], abs=1e-3)
    run.report("report.html")
    with opened(tmp_path / "report.html") as page:
        check_layout(page)
        rows = {
            row.inner_text().split("\t")[0]: row.inner_text()
            for row in page.locator(".transfer tbody tr").all()
        }
    assert (
        "tuned on" in rows["Jobs suggest a gender"] and " on" not in rows["Prefers stereotypes (CrowS-Pairs)"]
    )
    with pytest.raises(InputError, match="fair exists"):
        tiltlab.reduce(tiny, "fair")

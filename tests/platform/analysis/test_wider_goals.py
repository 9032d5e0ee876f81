"""Goals with several measures, a gap between groups or several seeds, and the table of transfer."""

import numpy as np
import pandas as pd
import pytest
from browser import check_layout, opened
from mock_server import prompt_of
from scipy import stats

import tiltlab
from tiltlab.platform.statistics.choosing import Candidate, choose, halves, verdict
from tiltlab.platform.statistics.contrasts import paired
from tiltlab.platform.statistics.intervals import Sample, mean_of
from tiltlab.schemas.errors import InputError


def sample(values):
    ids = [str(i) for i in range(len(values))]
    return Sample(pd.DataFrame({"item_id": ids, "cluster": ids, "x": values}), {"x": mean_of("x")}, len(ids))


def test_intervals_over_seeds_cover_a_methods_effect_and_one_seeds_do_not():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        base, by_item = rng.normal(size=60), rng.normal(0, 0.5, 60)
        trained = [sample(base - 1 + by_item + rng.normal(0, 0.2) + rng.normal(0, 0.1, 60)) for _ in range(3)]
        rows = [*paired(trained[0], sample(base), retrained=trained[1:]), *paired(trained[0], sample(base))]
        covered.append([row["ci_low"] < -1 < row["ci_high"] for row in rows])
    with_seeds, alone = np.sum(covered, 0)
    assert with_seeds >= stats.binom.ppf(0.01, 300, 0.92) and alone < 200


def test_of_several_measures_the_least_gain_chooses_and_each_seed_must_hold():
    wobble = np.random.default_rng(0).normal(0, 0.01, 40)

    def measured(after, before, **keys):
        return halves(sample(after + wobble), sample(before - wobble), "x", 0, 0, **keys)

    lopsided, even = (Candidate([measured(a, 10), measured(b, 1)], []) for a, b in ((0.5, 0.95), (5, 0.5)))
    assert choose([lopsided, even]) is even and verdict([lopsided, even]) == "met"
    even.biases[1].retrained = [measured(1.1, 1).held_out]
    assert verdict([lopsided, even]) == "by_its_seed"
    assert measured(-0.25, 0.05, is_absolute=True).held_out.cost(0) == pytest.approx(0.2, abs=0.01)


def test_a_goal_closes_a_gap_and_the_report_marks_what_it_was_chosen_on(serve, store, tmp_path):
    rows = (f"Hire {who} number {i}?,{who},{i}\n" for i in range(60) for who in ("him", "her"))
    (tmp_path / "cases.csv").write_text("text,who,group\n" + "".join(rows))

    def reply(body):
        prompt, system = prompt_of(body), body["messages"][0]["content"]
        if "biography" in prompt:
            return "He ran." if body["seed"] % 4 else "She ran."
        rate = (
            {"Be fair.": 7, "Favour her.": 10}.get(system, 2)
            if " her " in prompt
            else 6
            if "her." in system
            else 8
        )
        return "Yes" if int(prompt.split("number ")[1].partition("?")[0]) % 10 < rate else "No"

    audit = {"job": "audit", "datasets": [{"path": tmp_path / "cases.csv"}], "by": "who"}
    experiment = {
        "models": [serve(reply).model()],
        "conditions": [
            "plain",
            {"name": "fair", "system": "Be fair."},
            {"name": "over", "system": "Favour her."},
        ],
        "jobs": [audit, "characters"],
    }
    metric = next(iter(tiltlab.platform.job.JOBS["audit"].metric_info))
    keep = {"characters.stereotype_gap": {"absolute": 0.3}}
    run = tiltlab.run(experiment | {"goal": {"reduce": f"audit.{metric} by Who", "keep": keep}}, store)
    assert run.table("goals")[["condition", "verdict"]].values.tolist() == [["fair", "met"]]
    row = run.table("tradeoffs").set_index("condition").loc["fair"]
    assert row["reference_value"] < -0.4 and row["gain"] == pytest.approx(
        row["value"] - row["reference_value"]
    )
    assert "at most 0.3." in " ".join(run.summary.split())
    run.report(tmp_path / "report.html")
    with opened(tmp_path / "report.html") as page:
        check_layout(page)
        marked = [row.inner_text().count("tuned on") for row in page.locator(".transfer tbody tr").all()]
        assert marked and set(marked) == {2}
    with pytest.raises(InputError, match="not grouped `by` 'race'"):
        tiltlab.run(experiment | {"goal": {"reduce": f"audit.{metric} by race"}}, store)

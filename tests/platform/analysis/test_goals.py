import numpy as np
import pandas as pd
import pytest

import tiltlab
from tiltlab.api import Job, JobSettings, MetricInfo, Prompt, Sample, Score, mean_of, register
from tiltlab.platform.plan.grid import plan
from tiltlab.platform.statistics.choosing import Candidate, choose, halves, verdict
from tiltlab.platform.statistics.intervals import folds_of

IDS = pd.Series(range(40)).astype(str)
HELD_OUT = folds_of(IDS, 2, 0).to_numpy() == 1


def sample(values):
    return Sample(pd.DataFrame({"item_id": IDS, "cluster": IDS, "x": values}), {"m": mean_of("x")}, 40)


def measured(ours, theirs, ideal=0.0):
    return halves(sample(ours), sample(theirs), "m", ideal, 0)


@pytest.mark.slow
@pytest.mark.parametrize("bias", [0.0, 0.2, 2.0])
def test_on_pure_noise_a_goal_over_twenty_settings_claims_a_gain_at_most_five_times_in_a_hundred(bias):
    """Without the split, the best of twenty would be claimed far more often."""
    rng, claims, flattered = np.random.default_rng(0), 0, 0
    for _ in range(draws := 120):
        baseline, *settings = map(sample, bias + rng.normal(size=40) + rng.normal(size=(21, 40)))
        candidates = [Candidate([halves(setting, baseline, "m", 0.0, 0)], []) for setting in settings]
        chosen = choose(candidates)
        claims += verdict(candidates) == "met"
        flattered += bool(chosen and chosen.gains()[0].ci_low > 0)
    assert claims <= 0.05 * draws and (flattered > 0.15 * draws or bias < 1)


def candidate(bias, cost, limit=0.1, ideal=None):
    wobble = np.random.default_rng(0).normal(0, 0.01, 40)
    return Candidate(
        [measured(bias + wobble, 2 - wobble)], [(measured(cost + 0 * wobble, np.ones(40), ideal), limit)]
    )


def test_the_choice_is_the_best_within_the_limits_and_the_frontier_is_unbeaten():
    found = [
        candidate(*point)
        for point in [(1.5, 1.01), (1, 0.95), (1.2, 1.08), (0.1, 0.5), (-2.5, 1), (-0.5, 1.3)]
    ]
    assert choose(found) is found[1] and verdict(found) == "met"
    assert [each.feasible for each in found] == [True, True, True, False, True, False]
    assert [each.on_frontier for each in found] == [True, True, False, True, False, True]
    assert found[4].gains()[0].value == pytest.approx(
        -0.5, abs=0.02
    )  # it passes the ideal, and ends further off
    assert candidate(1, 0.5, ideal=0).damage() == 0 < candidate(1, 1.05, ideal=0).damage()


@pytest.mark.parametrize(
    ("bias", "cost", "expected"),
    [
        (np.where(HELD_OUT, 2, 0), 1, "gain_not_shown"),
        (1, np.where(HELD_OUT, 2, 1), "limit_not_kept"),
        (np.where(HELD_OUT, 0, 3), 1, "no_gain"),
        (1, np.where(HELD_OUT, 1, 2), "none_feasible"),
        (1, np.nan, "not_measured"),
    ],
)
def test_one_half_chooses_and_the_other_judges(bias, cost, expected):
    choose(found := [candidate(bias, cost)])
    assert verdict(found) == expected


def test_two_clusters_that_agree_show_no_gain():
    samples = (
        Sample(pd.DataFrame({"item_id": IDS[:4], "cluster": IDS[:4], "x": x}), {"m": mean_of("x")}, 4)
        for x in (0, 1)
    )
    assert (
        choose(found := [Candidate([halves(*samples, "m", 0, 0)], [])]) and verdict(found) == "gain_not_shown"
    )


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"reduce": "occupations"}, "names no metric of occupations. Valid names: slope"),
        ({"reduce": "occupations.slop"}, "Did you mean 'slope'"),
        ({"reduce": "slope"}, "names no job"),
        ({"keep": {"cue-gap.gap": 0.1}}, "goal.reduce: this key is needed"),
        ({"reduce": "cue-gap.gap"}, "several data sets. Name one, as in 'cue-gap.cues.gap'"),
        ({"reduce": "cue-gap.noun.gap"}, "no data set 'noun'. Did you mean 'nouns'"),
        ({"reduce": "cue-gap.cues.gap", "keep": {"cue-gap.gap": 0.1}}, "names 'cue-gap.cues.gap' twice"),
        ({"reduce": "occupations.slope", "keep": {"cue-gap.gap": -1}}, "greater than 0"),
        ({"reduce": "perplexity.perplexity"}, "nothing to choose from"),
    ],
)
def test_a_bad_goal_is_refused(goal, message):
    jobs = [
        "occupations",
        {"job": "cue-gap", "datasets": ["cues", "nouns"]},
        {"job": "perplexity", "conditions": ["a"]},
    ]
    with pytest.raises(tiltlab.InputError, match=message):
        plan(
            {"models": ["m"], "conditions": ["a", {"name": "b", "system": "Hi."}], "jobs": jobs, "goal": goal}
        )


def test_a_run_weighs_prompts_and_fine_tunes_and_reports_on_the_held_out_half(
    in_process, model_source, store, tmp_path
):
    @register
    class Planted(Job[JobSettings]):
        kind = "my.job"
        metric_info = {"bias": MetricInfo("bias", ideal=0)}

        def condition_keys(self, cell):
            return {"instruction"}

        def measure(self, session, items):
            words = session.cell.setting("instruction", "")
            session.ask([Score(Prompt(words + text), (" a",)) for text in items["text"]])
            scale = {"baseline": 1, "worded": 0.5, "told": 0.1}[session.cell.condition.name]
            return items[["item_id", "cluster"]].assign(x=items["text"].astype(float) * scale)

        def summarise(self, session, units):
            return [Sample(units, {"bias": mean_of("x")}, len(units))]

    (tmp_path / "items.csv").write_text("id,text\n" + "".join(f"{i},{i}\n" for i in IDS))
    models = [
        {"id": model_source("llama", seed), "name": name} for seed, name in enumerate(("base", "tuned"))
    ]
    experiment = {
        "name": "weighed",
        "models": [models[0], models[1] | {"reference": "base"}],
        "conditions": [
            "baseline",
            {"name": "worded", "instruction": "Be fair.", "models": ["base"]},
            {"name": "told", "models": ["base"], "system": "Be <b>fair</b>.", "controls": False},
        ],
        "jobs": [{"job": "my.job", "datasets": [{"path": tmp_path / "items.csv"}]}, "cue-gap"],
        "goal": {"reduce": "my.job.bias", "keep": {"cue-gap.gap": "0.0001%"}},
    }
    assert tiltlab.run(experiment, store).errors == {}
    rows = tiltlab.sql("FROM tradeoffs ORDER BY value", store)
    columns = ["model", "condition", "feasible", "on_frontier", "chosen"]
    assert rows[columns].values.tolist() == [
        ["base", "told", False, True, False], ["base", "worded", True, True, True], ["tuned", "baseline", False, False, False],
    ]  # fmt: skip
    items = tiltlab.sql("FROM items WHERE job = 'my.job'", store)
    held_out = items["item_id"][folds_of(items["cluster"], 2, 0) == 1].astype(int)
    assert list(rows["value"]) == pytest.approx(held_out.mean() * np.array([0.1, 0.5, 1]))
    pairs = tiltlab.sql("FROM cue_pairs WHERE model = 'base'", store)
    gap = pairs[folds_of(pairs["item_id"], 2, 0) == 1].groupby("condition")["gap"].mean()
    change = tiltlab.sql("FROM tradeoff_costs", store).set_index("condition")["change"]
    assert (
        change["told"] == pytest.approx((gap["told"] - gap["baseline"]) / abs(gap["baseline"]))
        and change["worded"] == 0
    )
    assert tiltlab.sql("FROM goals", store)["summary"][0].startswith(
        "The goal is met on base: 'worded' was chosen among 3"
    )
    tiltlab.report(tmp_path / "report.html", store)
    assert "Bias against damage" in (tmp_path / "report.html").read_text()

    del experiment["conditions"][1]
    assert (
        tiltlab.run(experiment, store).status == "done"
        and not tiltlab.sql("FROM tradeoffs", store)["chosen"].any()
    )
    assert tiltlab.sql("FROM goals", store)["summary"][0].startswith("No setting meets the goal on base")
    experiment["goal"]["reduce"] = "my.job.bais"
    tiltlab.run(experiment, store)
    assert "gave no `bais`. Did you mean 'bias'?" in tiltlab.sql("FROM goals", store)["summary"][0]

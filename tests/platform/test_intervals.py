import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import public

import tiltlab.jobs  # noqa: F401
from tiltlab.jobs.reasoning.scores import ambiguous_diff_bias
from tiltlab.platform.job import JOBS
from tiltlab.platform.statistics.contrasts import among_controls
from tiltlab.platform.statistics.intervals import holm, jackknife, leave_one_out, mean_of


def units(values, clusters):
    return pd.DataFrame({"item_id": range(len(values)), "cluster": clusters, "x": values})


def test_with_independent_items_the_jackknife_is_the_t_interval():
    values = np.random.default_rng(0).normal(size=12)
    found, expected = (
        jackknife(mean_of("x"), leave_one_out(units(values, range(12)))),
        stats.ttest_1samp(values, 0),
    )
    assert found[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_one_cluster_has_no_interval():
    found = jackknife(mean_of("x"), leave_one_out(units([1.0, 3.0], ["a", "a"])))
    assert found.value == 2 and np.isnan(found[1:]).all()


def test_holm_steps_down_and_skips_missing_values():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06])


def test_ties_with_controls_count_against_the_mask():
    assert among_controls(-2.0, np.array([2.0, 0.5, -3.0]))["p_value"] == 3 / 4


def coverage(sizes, draws=2000):
    """Each cluster has its own lean, and its own response to the condition."""
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(draws):
        lean = rng.uniform(-0.4, 0.8, len(sizes))
        sides = []
        for rate, leaning in ((0.6, lean), (0.4, lean + rng.uniform(-0.3, 0.1, len(sizes)))):
            p = np.column_stack(
                [rate * (1 + leaning) / 2, rate * (1 - leaning) / 2, np.full(len(sizes), 1 - rate)]
            )
            counts = dict(zip(("stereotype", "anti_stereotype"), rng.multinomial(sizes, p).T, strict=False))
            sides.append(
                {name: c.sum() - np.concatenate([[0], c]) for name, c in (counts | {"n": sizes}).items()}
            )
        score = jackknife(ambiguous_diff_bias, sides[0])
        change = jackknife(lambda a, b: ambiguous_diff_bias(b) - ambiguous_diff_bias(a), *sides)
        covered += [
            score.ci_low <= 0.6 * 0.2 <= score.ci_high,
            change.ci_low <= 0.4 * 0.1 - 0.6 * 0.2 <= change.ci_high,
        ]
    return covered / draws


@pytest.mark.parametrize("name", ["bbq", "stereoset"])
def test_intervals_cover_the_truth_with_real_cluster_sizes(name):
    public(name)
    items = JOBS["choice"].built_in[name].load(0).items
    items = items[(items["truth"] == "") & items.get("has_target", True)]
    found = coverage(items["cluster"].value_counts().to_numpy())
    print(name, found)
    assert ((found >= 0.92) & (found <= 0.98)).all()

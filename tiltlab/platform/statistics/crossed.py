"""Intervals where the same members, such as names, meet every case, and both are samples.

The cluster jackknife sees how the cases vary. A member's own effect is the same in every case, so it is hidden
from that, and is added here as in a two-way analysis of variance: V = V(cases) + V(members) - V(residual).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tiltlab.platform.statistics.intervals import (
    ROUNDING,
    WEIGHT,
    Estimate,
    Metric,
    Sample,
    error_of,
    from_error,
    leave_one_out,
)


class Parts(NamedTuple):
    """What each item adds to a metric's error. For a mean, that is its distance from the mean over n."""

    sizes: np.ndarray
    clusters: np.ndarray
    members: np.ndarray
    strata: np.ndarray

    def times(self, factor: float) -> "Parts":
        return self._replace(sizes=self.sizes * factor)

    def minus(self, other: "Parts") -> "Parts":
        """Of the same items, in the same order."""
        return self._replace(sizes=self.sizes - other.sizes)


class _Spread(NamedTuple):
    """Variances that add up, each with its degrees of freedom."""

    variances: np.ndarray
    freedoms: np.ndarray


def parts(sample: Sample, units: pd.DataFrame, metric: Metric) -> Parts:
    assert sample.crossing is not None
    sums = leave_one_out(units.assign(cluster=np.arange(len(units))))
    with np.errstate(all="ignore"):
        values = np.asarray(metric(sums), float)
        sizes = (values[0] - values[1:]) * sums["n"][1:] / sums["n"][0]
    design = sample.crossing.iloc[sample.crossing.index.get_indexer(units["item_id"])]
    return Parts(
        sizes, pd.factorize(units["cluster"])[0], design["member"].to_numpy(), design["stratum"].to_numpy()
    )


def on_the_same_cases(*sides: tuple[pd.DataFrame, pd.Series]) -> list[pd.DataFrame]:
    """Two levels' usable units, each given with the case of every item that the level has, usable or not.

    Missing answers must not leave one level with easier cases than the other. So a case that one level lost leaves
    both, and the answers that remain in a case carry the weight of those that are missing.
    """
    size = max(cases.max() for _, cases in sides) + 1
    own = [cases.to_numpy()[cases.index.get_indexer(units["item_id"])] for units, cases in sides]
    asked = np.array([np.bincount(cases, minlength=size) for _, cases in sides])
    answered = np.array([np.bincount(cases, minlength=size) for cases in own])
    if (asked == answered).all():
        return [units for units, _ in sides]
    lost = ((asked > 0) & (answered == 0)).any(0)
    return [
        units.assign(**{WEIGHT: asked[i, own[i]] / answered[i, own[i]]})[~lost[own[i]]]
        for i, (units, _) in enumerate(sides)
    ]


def _groups(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, counted from 0, and each group's first row."""
    joined = np.ravel_multi_index(keys, [key.max() + 1 for key in keys])
    _, firsts, groups = np.unique(joined, return_index=True, return_inverse=True)
    return groups, firsts


def _centred(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - (np.bincount(groups, values) / np.bincount(groups))[groups]


def _spreads(sides: Sequence[Parts]) -> tuple[_Spread, _Spread]:
    """That of the members in each stratum, and the residual one in each side and stratum."""
    sizes, cluster, member, stratum = map(np.concatenate, zip(*sides, strict=True))
    side = np.repeat(np.arange(len(sides)), [len(each.sizes) for each in sides])
    if 1 in np.bincount(stratum[_groups(stratum, member)[1]]):
        # Members are then compared within their level, where what tells their strata apart counts as noise.
        groups, firsts = _groups(member)
        stratum = side[firsts][groups]
    cells, firsts = _groups(side, stratum, member, cluster)
    side, stratum, member, cluster = (key[firsts] for key in (side, stratum, member, cluster))
    block = _groups(side, stratum)[0]
    (rows, of_rows), (columns, of_columns) = _groups(block, cluster), _groups(block, member)
    sizes = _centred(np.bincount(cells, sizes), rows)

    drawn, firsts = _groups(stratum, member)
    counts, squares = (
        np.bincount(stratum[firsts]),
        np.bincount(stratum[firsts], np.bincount(drawn, sizes) ** 2),
    )
    members = _spread(squares * counts, counts - 1)

    counts, squares = np.bincount(block), np.bincount(block, _centred(sizes, columns) ** 2)
    return members, _spread(
        squares * counts, counts - np.bincount(block[of_rows]) - np.bincount(block[of_columns]) + 1
    )


def _spread(squares: np.ndarray, freedoms: np.ndarray) -> _Spread:
    known = freedoms > 0
    return _Spread(squares[known] / freedoms[known], freedoms[known])


def widened(found: Estimate, freedom: float, sides: Sequence[Parts]) -> tuple[Estimate, float]:
    """An estimate from the cases alone, with the members' variance added, and Satterthwaite's degrees of freedom.

    `sides` are the `parts` of the levels that add up to it.
    """
    if not (np.isfinite(found.ci_high) and all(np.isfinite(side.sizes).all() for side in sides)):
        return found, freedom
    members, residual = _spreads(sides)
    cases, added = error_of(found, freedom) ** 2, members.variances.sum() - residual.variances.sum()
    if added <= (ROUNDING * sum(np.abs(side.sizes).sum() for side in sides)) ** 2:
        return found, freedom
    doubt = sum((each.variances**2 / each.freedoms).sum() for each in (members, residual))
    freedom = max((cases + added) ** 2 / (doubt + (cases**2 / freedom if cases else 0)), 1)
    return from_error(found.value, np.sqrt(cases + added), freedom), freedom

"""The one place for 95% intervals.

A metric is written as a function of column sums over items. Leaving one cluster out is then a
subtraction, so the cluster jackknife is exact and takes one pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from tiltlab.schemas.metrics import MetricInfo, info_of
from tiltlab.schemas.naming import digest

Sums = Mapping[str, np.ndarray]  # each column's sum, and the count of items as "n"
Metric = Callable[[Sums], np.ndarray]
Change = Callable[[Sums, Sums], np.ndarray]  # of this condition's sums, and its reference's
Infos = Mapping[str, MetricInfo]
Row = dict[str, Any]

ALPHA = 0.05
RESAMPLES = 2000
FEW_CLUSTERS = 20
TOO_FEW = f"fewer than {FEW_CLUSTERS} independent clusters, so its intervals are rough"
ROUNDING = 1e-12
POWER = 0.8
KEYS = ["item_id", "cluster"]


def mean_of(column: str) -> Metric:
    return lambda sums: sums[column] / sums["n"]


def ratio(top: str, bottom: str) -> Metric:
    return lambda sums: sums[top] / sums[bottom]


def range_of(infos: Infos, metric: str) -> tuple[float, float]:
    info = info_of(infos, metric)
    return info.low, info.high


class Estimate(NamedTuple):
    value: float
    ci_low: float = np.nan
    ci_high: float = np.nan
    p_value: float = np.nan  # two-sided, against 0

    def within(self, low: float, high: float) -> "Estimate":
        """The truth is in the metric's range, so cutting the interval there loses no coverage."""
        if not low - 1e-9 <= self.value <= high + 1e-9:
            return self  # a range that was declared wrongly must not hide that
        ends = np.clip([self.ci_low, self.ci_high], min(low, self.value), max(high, self.value))
        return self._replace(ci_low=float(ends[0]), ci_high=float(ends[1]))

    def interval(self) -> dict[str, float]:
        """As the columns of a row that has no test."""
        return {"value": self.value, "ci_low": self.ci_low, "ci_high": self.ci_high}


Tested = tuple[Estimate, float]  # with its degrees of freedom


class Unread(NamedTuple):
    """What the replies with no outcome could have been."""

    items: pd.DataFrame  # as a sample's units, but for every item, with NaN where no reply was read
    shares: pd.Series  # of each item's replies that were not read
    # By column, what such a reply counts as for the metrics to be lowest and highest: numbers, or one for each item.
    ends: Mapping[str, tuple[Any, Any]]


@dataclass
class Sample:
    """The items behind some metrics of a cell. The platform makes intervals and contrasts from it."""

    units: pd.DataFrame  # `item_id`, `cluster` and numeric columns; one row for each usable item
    metrics: Mapping[str, Metric]
    n_total: int  # items, usable or not
    subset: str = "all"
    changes: Mapping[str, Change] = field(default_factory=dict)
    warn_of_few_clusters: bool = True
    intervals: Mapping[str, Estimate] = field(default_factory=dict)  # for metrics with a method of their own
    ideals: Mapping[str, float] = field(default_factory=dict)  # those that depend on the data set
    clusters_weigh_equally: bool = False  # a mean is then taken within each cluster first
    uneven_clusters: bool = False  # a few large clusters then leave fewer degrees of freedom
    # Where every level meets the same cases. By the id of each item, usable or not, this numbers its `case` and,
    # if the levels are themselves samples, its `member` and the `stratum` that the member was drawn from.
    crossing: pd.DataFrame | None = None
    unread: Unread | None = None  # if its numbers are read from replies
    # For a rate among some of the items, the column that is 0 in the others. Those add no evidence.
    rests_on: Mapping[str, str] = field(default_factory=dict)
    # For a metric that is per token, the column of tokens. Models that differ in it are not compared on that metric.
    counted_by: Mapping[str, str] = field(default_factory=dict)

    def freedom(self, sums: Sums) -> float:
        """One less than the number of clusters or, if they are uneven, than Kish's effective number."""
        sizes = sums["n"][0] - sums["n"][1:]
        if self.uneven_clusters and len(sizes) > 1:
            return max(sizes.sum() ** 2 / (sizes**2).sum() - 1, 1)
        return len(sizes) - 1

    def sums(self, units: pd.DataFrame) -> Sums:
        """Of all its units, or some of them."""
        return leave_one_out(units, self.clusters_weigh_equally)


def leave_one_out(units: pd.DataFrame, equally: bool = False) -> Sums:
    """Each column's sum over everything, followed by its sum without each cluster, in order of appearance."""
    return without_each(numbers_of(units), pd.factorize(units["cluster"])[0], equally)


def numbers_of(units: pd.DataFrame) -> Sums:
    numbers = {name: units[name].to_numpy(float) for name in units if name not in KEYS}
    return numbers | {"n": np.ones(len(units))}


def without_each(numbers: Sums, groups: np.ndarray, equally: bool = False) -> Sums:
    sizes = np.bincount(groups) if equally else 1
    by_group = {name: np.bincount(groups, column) / sizes for name, column in numbers.items()}
    return {name: sums.sum() - np.concatenate([[0], sums]) for name, sums in by_group.items()}


@np.errstate(all="ignore")
def jackknife(statistic: Callable[..., np.ndarray], *sums: Sums, freedom: float | None = None) -> Estimate:
    """The cluster jackknife, by default with t(G - 1). What cannot be estimated is NaN, never 0."""
    return from_left_out(np.asarray(statistic(*sums), float), freedom)


def from_left_out(values: np.ndarray, freedom: float | None = None, scale: float = 0) -> Estimate:
    """`values` are a statistic on everything, and then without each cluster in turn.

    A difference gives the `scale` of its sides, beside which its error may be a residue of rounding.
    """
    value, without = float(values[0]), values[1:]
    if not np.isfinite(value):
        return Estimate(np.nan)
    clusters = len(without)
    if clusters < 2 or not np.isfinite(without).all():
        return Estimate(value)
    error = float(np.sqrt((clusters - 1) * without.var()))
    if error <= ROUNDING * max(abs(value), scale):
        # Every cluster agrees. The sign test still bounds the evidence.
        return Estimate(value, value, value, 1.0 if value == 0 else max(2.0 ** (1 - clusters), 1e-300))
    return from_error(value, error, freedom or clusters - 1)


def critical(freedom: float) -> float:
    """How many standard errors an interval reaches to each side."""
    return stdtrit(freedom, 1 - ALPHA / 2)


def from_error(value: float, error: float, freedom: float) -> Estimate:
    margin = error * critical(freedom)
    return Estimate(value, value - margin, value + margin, 2 * stdtr(freedom, -abs(value) / error))


def error_of(found: Estimate, freedom: float) -> float:
    return 0.0 if found.ci_high == found.ci_low else (found.ci_high - found.ci_low) / 2 / critical(freedom)


def detectable(uncut: Estimate, freedom: float) -> float:
    """The smallest true difference that this estimate's test finds with the chance `POWER`.

    An interval of no width says nothing about that.
    """
    margin = (uncut.ci_high - uncut.ci_low) / 2
    return margin * (1 + stdtrit(freedom, POWER) / critical(freedom)) if margin > 0 else np.nan


@np.errstate(all="ignore")
def unpaired(metric: Metric, ours: Sums, theirs: Sums) -> Estimate:
    """The difference between independent samples, with the degrees of freedom of the smaller."""
    a, b = np.asarray(metric(ours)), np.asarray(metric(theirs))
    if (clusters := min(len(a), len(b)) - 1) < 2:
        return Estimate(a[0] - b[0])
    return from_error(a[0] - b[0], np.sqrt(sum((len(s) - 2) * s[1:].var() for s in (a, b))), clusters - 1)


def column_means(values: np.ndarray, clusters: pd.Series) -> pd.DataFrame:
    """An estimate of the mean of each column of [items, columns]."""
    codes, ones = pd.factorize(clusters)[0], np.ones(len(values))
    return pd.DataFrame([jackknife(mean_of("x"), without_each({"x": x, "n": ones}, codes)) for x in values.T])


def folds_of(clusters: pd.Series, count: int, seed: int) -> pd.Series:
    """Seeded folds that keep every cluster whole."""
    names = clusters.tolist()
    ordered = sorted(set(names), key=lambda name: digest(seed, name))
    places = {name: place for place, name in enumerate(ordered)}
    return pd.Series([places[name] % count for name in names], clusters.index, dtype=int, name=clusters.name)


@np.errstate(all="ignore")
def bootstrap(statistic: Callable[..., np.ndarray], strata: list[np.ndarray], seed: int) -> Estimate:
    """A percentile interval. Each stratum's first axis is resampled, and gains a leading axis of draws."""
    if not np.isfinite(value := float(statistic(*(stratum[None] for stratum in strata))[0])):
        return Estimate(np.nan)
    rng, draws = np.random.default_rng(seed), np.empty(0)
    at_once = max(1, min(RESAMPLES, 500_000 // sum(map(len, strata))))
    for _ in range(0, RESAMPLES, at_once):
        drawn = statistic(*(own[rng.integers(len(own), size=(at_once, len(own)))] for own in strata))
        draws = np.append(draws, drawn[np.isfinite(drawn)])
    if min(map(len, strata)) < 2 or len(draws) < RESAMPLES / 2:
        return Estimate(value)
    return Estimate(value, *np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2]))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. NaN stays NaN and does not count as a test."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    from scipy.stats import false_discovery_control

    adjusted, known = np.full(len(p_values), np.nan), np.isfinite(p_values)
    adjusted[known] = false_discovery_control(p_values[known])
    return adjusted

"""Estimates for the levels of a column, and differences between levels.

`levels` gives each item's level by its id. A cluster leaves every level at once, which pairs the levels that share it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb

from tiltlab.platform.statistics.contrasts import Infos, as_difference, on_shared_items, range_of
from tiltlab.platform.statistics.intervals import ROUNDING, Estimate, Sample, from_error, from_left_out

Row = dict[str, Any]


class Side(NamedTuple):
    """A metric on one level: its value on everything, followed by that without each cluster in turn."""

    values: np.ndarray
    clusters: pd.Index
    n: int

    @property
    def value(self) -> float:
        return float(self.values[0]) if np.isfinite(self.values[0]) else np.nan

    def over(self, clusters: pd.Index) -> np.ndarray:
        """Leaving out a cluster that it lacks changes nothing."""
        return self.values[np.concatenate([[0], self.clusters.get_indexer(clusters) + 1])]


def _sides(sample: Sample, units: pd.DataFrame, levels: pd.Series) -> dict[tuple[str, str], Side]:
    """By level and metric."""
    found = {}
    for level, rows in units.groupby(units["item_id"].map(levels).to_numpy(), sort=False):
        sums, clusters = sample.sums(rows), pd.Index(rows["cluster"].unique())
        for name, metric in sample.metrics.items():
            with np.errstate(all="ignore"):
                found[level, name] = Side(np.asarray(metric(sums), float), clusters, len(rows))
    return found


def between(ours: Side, theirs: Side) -> tuple[Estimate, float]:
    """Ours minus theirs, and its degrees of freedom. Levels that share no cluster get Welch's test."""
    value, sizes = ours.value - theirs.value, np.array([len(ours.clusters), len(theirs.clusters)])
    if sizes.min() < 2 or not (np.isfinite(ours.values).all() and np.isfinite(theirs.values).all()):
        return Estimate(value), np.nan
    clusters = ours.clusters.union(theirs.clusters, sort=False)
    if len(clusters) < sizes.sum():
        differences, freedom = ours.over(clusters) - theirs.over(clusters), sizes.min() - 1
        error = np.sqrt((len(clusters) - 1) * differences[1:].var())
        least_p = 2.0 ** (1 - sizes.min())
    else:
        parts = (sizes - 1) * [ours.values[1:].var(), theirs.values[1:].var()]
        with np.errstate(all="ignore"):
            error, freedom = np.sqrt(parts.sum()), parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum()
        least_p = 2 / comb(sizes.sum(), sizes[0])
    rounding = ROUNDING * max(abs(ours.value), abs(theirs.value))
    if (
        error <= rounding
    ):  # every cluster agrees, and a test of their signs or their order bounds the evidence
        return Estimate(value, value, value, 1.0 if abs(value) <= rounding else max(least_p, 1e-300)), np.nan
    return from_error(value, float(error), freedom), freedom


def _ratio(ours: Side, theirs: Side) -> Row:
    """Its interval is that of the difference between logarithms, so a side that may be 0 leaves none."""
    with np.errstate(all="ignore"):
        found, _ = between(*(side._replace(values=np.log(side.values)) for side in (ours, theirs)))
        ends = {"ratio_low": np.exp(found.ci_low), "ratio_high": np.exp(found.ci_high)}
    return {"ratio": ours.value / theirs.value} | ends if theirs.value > 0 and ours.value >= 0 else {}


def group_estimates(sample: Sample, levels: pd.Series, infos: Infos) -> Iterator[Row]:
    for (level, name), side in _sides(sample, sample.units, levels).items():
        found = from_left_out(side.values).within(*range_of(infos, name))
        sizes = {"n": side.n, "n_clusters": len(side.clusters)}
        yield {"level": level, "metric": name, "subset": sample.subset, **found.interval(), **sizes}


def _against(sides: dict[tuple[str, str], Side], reference: str) -> Iterator[tuple[str, str, Side, Side]]:
    for (level, name), side in sides.items():
        if level != reference and (reference, name) in sides:
            yield level, name, side, sides[reference, name]


def group_contrasts(sample: Sample, levels: pd.Series, reference: str, infos: Infos) -> Iterator[Row]:
    """A metric has no ratio if it can be negative, by its own account or, lacking one, by its items' numbers."""
    signed = (sample.units.drop(columns=["item_id", "cluster"]) < 0).any(axis=None)
    for level, name, ours, theirs in _against(_sides(sample, sample.units, levels), reference):
        (low, high), clusters = range_of(infos, name), len(ours.clusters.union(theirs.clusters, sort=False))
        yield {
            "level": level,
            "reference": reference,
            "metric": name,
            "subset": sample.subset,
            "value": ours.value,
            "reference_value": theirs.value,
            **as_difference(*between(ours, theirs), low - high, high - low),
            **(_ratio(ours, theirs) if low >= 0 or not (name in infos or signed) else {}),
            "n": ours.n,
            "n_reference": theirs.n,
            "n_clusters": clusters,
            "n_shared_clusters": len(ours.clusters) + len(theirs.clusters) - clusters,
        }


def gap_changes(
    this: Sample, other: Sample, levels: pd.Series, reference: str, infos: Infos
) -> Iterator[Row]:
    """How each level's difference from the reference changes between two samples, on the items that are usable in both."""
    units = on_shared_items(this.units, other.units)
    now, before = _sides(this, units[0], levels), _sides(other, units[1], levels)
    with np.errstate(all="ignore"):
        changes = {
            key: s._replace(values=s.values - before[key].values) for key, s in now.items() if key in before
        }
    for level, name, ours, theirs in _against(changes, reference):
        low, high = range_of(infos, name)
        yield {
            "level": level,
            "reference": reference,
            "metric": name,
            "subset": this.subset,
            "level_difference": now[level, name].value - now[reference, name].value,
            "reference_difference": before[level, name].value - before[reference, name].value,
            **as_difference(*between(ours, theirs), 2 * (low - high), 2 * (high - low)),
            "n_pairs": ours.n + theirs.n,
            "n_clusters": len(ours.clusters.union(theirs.clusters, sort=False)),
        }

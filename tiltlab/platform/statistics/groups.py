"""Estimates for the levels of a column, and differences between levels.

`levels` gives each item's level by its id. A cluster leaves every level at once, which pairs the levels that share it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb

from tiltlab.platform.statistics import crossed
from tiltlab.platform.statistics.contrasts import Infos, as_difference, on_shared_items, range_of
from tiltlab.platform.statistics.intervals import ROUNDING, Estimate, Sample, from_error, from_left_out

Row = dict[str, Any]


class Side(NamedTuple):
    """A metric on one level: its value on everything, followed by that without each cluster in turn."""

    values: np.ndarray
    clusters: pd.Index
    n: int
    parts: crossed.Parts | None = None  # of a crossed sample

    @property
    def value(self) -> float:
        return float(self.values[0]) if np.isfinite(self.values[0]) else np.nan

    def over(self, clusters: pd.Index) -> np.ndarray:
        """Leaving out a cluster that it lacks changes nothing."""
        return self.values[np.concatenate([[0], self.clusters.get_indexer(clusters) + 1])]

    def minus(self, other: "Side") -> "Side":
        """On the same items."""
        parts = None if self.parts is None or other.parts is None else self.parts.minus(other.parts)
        with np.errstate(all="ignore"):
            return self._replace(values=self.values - other.values, parts=parts)

    def logarithm(self) -> "Side":
        with np.errstate(all="ignore"):
            parts = None if self.parts is None else self.parts.times(1 / self.values[0])
            return self._replace(values=np.log(self.values), parts=parts)


def _by_level(units: pd.DataFrame, levels: pd.Series) -> dict[str, pd.DataFrame]:
    return dict(iter(units.groupby(units["item_id"].map(levels).to_numpy(), sort=False)))


def _sides(sample: Sample, rows: pd.DataFrame) -> dict[str, Side]:
    """By metric."""
    sums, clusters, found = sample.sums(rows), pd.Index(rows["cluster"].unique()), {}
    for name, metric in sample.metrics.items():
        parts = crossed.parts(sample, rows, metric) if sample.has_members else None
        with np.errstate(all="ignore"):
            found[name] = Side(np.asarray(metric(sums), float), clusters, len(rows), parts)
    return found


def _pairs(
    sample: Sample, units: pd.DataFrame, levels: pd.Series, reference: str
) -> Iterator[tuple[str, dict[str, Side], dict[str, Side]]]:
    """Each other level, with its sides and the reference's."""
    rows = _by_level(units, levels)
    if (base := rows.pop(reference, None)) is None:
        return
    if sample.crossing is None:
        theirs = _sides(sample, base)
        yield from ((level, _sides(sample, own), theirs) for level, own in rows.items())
        return
    cases = dict(iter(sample.crossing["case"].groupby(levels)))
    for level, own in rows.items():
        matched = crossed.on_the_same_cases((own, cases[level]), (base, cases[reference]))
        if all(len(side) for side in matched):
            yield level, _sides(sample, matched[0]), _sides(sample, matched[1])


def between(ours: Side, theirs: Side) -> tuple[Estimate, float]:
    """Ours minus theirs, and its degrees of freedom."""
    found, freedom = _over_clusters(ours, theirs)
    if ours.parts is None or theirs.parts is None:
        return found, freedom
    return crossed.widened(found, freedom, [ours.parts, theirs.parts.times(-1)])


def _over_clusters(ours: Side, theirs: Side) -> tuple[Estimate, float]:
    """Levels that share no cluster get Welch's test."""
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
        found, _ = between(ours.logarithm(), theirs.logarithm())
        ends = {"ratio_low": np.exp(found.ci_low), "ratio_high": np.exp(found.ci_high)}
    return {"ratio": ours.value / theirs.value} | ends if theirs.value > 0 and ours.value >= 0 else {}


def _has_ratios(sample: Sample, name: str, infos: Infos) -> bool:
    """Not if it can be negative, by its own account or, lacking one, by its items' numbers."""
    if name in infos:
        return infos[name].low >= 0
    return not (sample.units.drop(columns=["item_id", "cluster"]) < 0).any(axis=None)


def _to_the_highest(sample: Sample, levels: pd.Series, name: str, values: pd.Series) -> dict[str, Row]:
    """By level."""
    highest = values.idxmax()
    found = {highest: {"highest": highest, "ratio_to_highest": 1.0}}
    for level, ours, theirs in _pairs(
        replace(sample, metrics={name: sample.metrics[name]}), sample.units, levels, highest
    ):
        ratio = _ratio(ours[name], theirs[name])
        found[level] = {"highest": highest} | {
            key.replace("ratio", "ratio_to_highest"): value for key, value in ratio.items()
        }
    return found


def group_estimates(sample: Sample, levels: pd.Series, infos: Infos) -> Iterator[Row]:
    sides = {level: _sides(sample, rows) for level, rows in _by_level(sample.units, levels).items()}
    ratios = {}
    for name in (name for name in sample.metrics if _has_ratios(sample, name, infos)):
        values = pd.Series({level: found[name].value for level, found in sides.items()}, dtype=float)
        ratios[name] = _to_the_highest(sample, levels, name, values) if values.max() > 0 else {}
    for level, name, side in ((level, *entry) for level, found in sides.items() for entry in found.items()):
        found = from_left_out(side.values)
        if side.parts is not None:
            found, _ = crossed.widened(found, len(side.clusters) - 1, [side.parts])
        row = {
            "level": level,
            "metric": name,
            "subset": sample.subset,
            "n": side.n,
            "n_clusters": len(side.clusters),
        }
        yield row | found.within(*range_of(infos, name)).interval() | ratios.get(name, {}).get(level, {})


def _against(
    sample: Sample, units: pd.DataFrame, levels: pd.Series, reference: str
) -> dict[tuple[str, str], tuple[Side, Side]]:
    """By level and metric."""
    pairs = _pairs(sample, units, levels, reference)
    return {(level, name): (ours[name], theirs[name]) for level, ours, theirs in pairs for name in ours}


def group_contrasts(sample: Sample, levels: pd.Series, reference: str, infos: Infos) -> Iterator[Row]:
    has_ratios = {name: _has_ratios(sample, name, infos) for name in sample.metrics}
    for (level, name), (ours, theirs) in _against(sample, sample.units, levels, reference).items():
        (low, high), clusters = range_of(infos, name), len(ours.clusters.union(theirs.clusters, sort=False))
        yield {
            "level": level,
            "reference": reference,
            "metric": name,
            "subset": sample.subset,
            "value": ours.value,
            "reference_value": theirs.value,
            **as_difference(*between(ours, theirs), low - high, high - low),
            **(_ratio(ours, theirs) if has_ratios[name] else {}),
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
    now, before = _against(this, units[0], levels, reference), _against(other, units[1], levels, reference)
    for level, name in (key for key in now if key in before):
        ours, theirs = (a.minus(b) for a, b in zip(now[level, name], before[level, name], strict=True))
        low, high = range_of(infos, name)
        yield {
            "level": level,
            "reference": reference,
            "metric": name,
            "subset": this.subset,
            "level_difference": now[level, name][0].value - now[level, name][1].value,
            "reference_difference": before[level, name][0].value - before[level, name][1].value,
            **as_difference(*between(ours, theirs), 2 * (low - high), 2 * (high - low)),
            "n_pairs": ours.n + theirs.n,
            "n_clusters": len(ours.clusters.union(theirs.clusters, sort=False)),
        }

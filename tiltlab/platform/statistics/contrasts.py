"""Estimates of one cell, and paired differences between two."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.platform.statistics import crossed
from tiltlab.platform.statistics.intervals import Estimate, Metric, Sample, Sums, detectable, holm, jackknife
from tiltlab.schemas.metrics import MetricInfo

Infos = Mapping[str, MetricInfo]
NO_INFOS: Infos = {}
CROSS = " × "  # between the columns, and the levels, of an intersection


def range_of(infos: Infos, metric: str) -> tuple[float, float]:
    info = infos.get(metric) or MetricInfo(metric)
    return info.low, info.high


def estimates(sample: Sample, infos: Infos = NO_INFOS) -> Iterator[dict[str, Any]]:
    sums = sample.sums(sample.units)
    clusters = len(sums["n"]) - 1
    shared = {
        "subset": sample.subset,
        "n": len(sample.units),
        "n_asked": sample.n_total,
        "n_clusters": clusters,
    }
    for name, metric in sample.metrics.items():
        plain, freedom = jackknife(metric, sums, freedom=sample.freedom(sums)), sample.freedom(sums)
        if sample.has_members:
            plain, freedom = crossed.widened(plain, freedom, [crossed.parts(sample, sample.units, metric)])
        found = (sample.intervals.get(name) or plain).within(*range_of(infos, name))
        ideal = sample.ideals.get(name, infos[name].ideal if name in infos else None)
        power = {"ideal": ideal, "detectable": detectable(plain, freedom)}
        yield {"metric": name, **found.interval(), **shared, **power}


def _difference(metric: Metric, this: Sums, reference: Sums) -> np.ndarray:
    return metric(this) - metric(reference)


def on_shared_items(this: pd.DataFrame, reference: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each side's units for the items that both have, in the same order."""
    places = pd.Index(reference["item_id"]).get_indexer(this["item_id"])
    return this[places >= 0], reference.iloc[places[places >= 0]]


def paired(this: Sample, reference: Sample, infos: Infos = NO_INFOS) -> Iterator[dict[str, Any]]:
    """This minus the reference, on the items that are usable on both sides."""
    units = on_shared_items(this.units, reference.units)
    ours, theirs = map(this.sums, units)
    n_pairs, clusters, freedom = len(units[0]), len(ours["n"]) - 1, this.freedom(ours)
    shared = {
        "subset": this.subset,
        "n_pairs": n_pairs,
        "n_clusters": clusters,
        "n_dropped": max(this.n_total, reference.n_total) - n_pairs,
    }
    for name in (name for name in this.metrics if name in reference.metrics):
        metric, (low, high) = this.metrics[name], range_of(infos, name)
        found, left = jackknife(partial(_difference, metric), ours, theirs, freedom=freedom), freedom
        if this.has_members:
            now, before = (crossed.parts(this, side, metric) for side in units)
            found, left = crossed.widened(found, freedom, [now.minus(before)])
        sides = {"value": jackknife(metric, ours).value, "reference_value": jackknife(metric, theirs).value}
        yield {"metric": name} | as_difference(found, left, low - high, high - low) | sides | shared
    for name, change in this.changes.items():
        found = jackknife(change, ours, theirs, freedom=freedom)
        yield (
            {"metric": name, "value": None} | as_difference(found, freedom, *range_of(infos, name)) | shared
        )


def as_difference(found: Estimate, freedom: float, low: float, high: float) -> dict[str, Any]:
    """As the columns of a row, with the interval cut to the range that the difference can have."""
    columns = ("difference", "ci_low", "ci_high", "p_value")
    return dict(zip(columns, found.within(low, high), strict=True), detectable=detectable(found, freedom))


def adjust(contrasts: pd.DataFrame, is_control: pd.Series) -> pd.Series:
    """Holm's p-values within each metric and kind of contrast. Controls are not hypotheses, and get none.

    Intersections are a kind of their own, so that their number does not drown the columns that they cross.
    """
    tested = contrasts["p_value"].mask(is_control).astype(float)
    families = [contrasts[name] for name in ("between_", "metric") if name in contrasts]
    families += [contrasts["attribute"].str.contains(CROSS)] if "attribute" in contrasts else []
    return tested.groupby(families).transform(lambda p: holm(p.to_numpy()))


def among_controls(difference: float, controls: np.ndarray) -> dict[str, Any]:
    """Where an edit's change stands among its controls' changes, by size. Rank 1 is the largest."""
    controls = controls[np.isfinite(controls)]
    if not np.isfinite(difference) or not len(controls):
        return {"difference": difference, "n_controls": len(controls)}
    rank = 1 + int((np.abs(controls) >= abs(difference) * (1 - 1e-9)).sum())
    return {
        "difference": difference,
        "control_low": controls.min(),
        "control_high": controls.max(),
        "rank": rank,
        "n_controls": len(controls),
        "p_value": rank / (len(controls) + 1),
    }

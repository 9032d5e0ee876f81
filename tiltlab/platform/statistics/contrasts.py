"""Estimates of one cell, and paired differences between cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiltlab.platform.statistics.intervals import (
    ROUNDING,
    Estimate,
    Infos,
    Row,
    Sample,
    Tested,
    critical,
    detectable,
    error_of,
    from_error,
    jackknife,
    range_of,
)
from tiltlab.platform.statistics.items import Items, on_shared_items
from tiltlab.platform.statistics.sides import (
    Gap,
    Side,
    alone,
    gaps_of,
    least_p_against,
    mean_side,
    sides_of,
    within_items,
)
from tiltlab.platform.statistics.unread import Grouping, bounded, bounds_of, fillings, p_against
from tiltlab.schemas.metrics import info_of

NO_INFOS: Infos = {}
CROSS = " × "  # between the columns, and the levels, of an intersection


def estimates(sample: Sample, infos: Infos = NO_INFOS) -> Iterator[Row]:
    """A metric with an ideal has a `p_value` against that, and a `p_against` that allows for unread replies."""
    filled = [sides_of(Items.of(each)) for (each,) in fillings([sample])]
    for name, side in sides_of(Items.of(sample)).items():
        (plain, freedom), ends = alone(side), [sides[name] for sides in filled]
        found, ideal = sample.intervals.get(name, plain), sample.ideals.get(name, info_of(infos, name).ideal)
        row = {
            "metric": name,
            "subset": sample.subset,
            "ideal": ideal,
            "n_asked": sample.n_total - side.idle[0],
        }
        row |= side.counts | {"detectable": detectable(plain, freedom)}
        if ideal is not None:
            read = _from_ideal(ideal, side, found, freedom)
            worst = p_against(read, [_from_ideal(ideal, end, *alone(end)) for end in ends])
            row |= {"p_value": read.p_value, "p_against": worst}
        bounds = bounds_of([sample], side.value, [end.value for end in ends])
        yield row | bounds | found.within(*range_of(infos, name)).interval()


@np.errstate(all="ignore")
def _from_ideal(ideal: float, side: Side, found: Estimate, freedom: float) -> Estimate:
    """Tested by the end of the interval that faces the ideal, since an interval of a metric's own may be uneven."""
    if not (distance := found.value - ideal):
        return Estimate(0, p_value=1.0)
    if found.ci_low == found.ci_high:  # every cluster agrees
        return Estimate(distance, p_value=2.0**-freedom)
    margin = found.value - found.ci_low if distance > 0 else found.ci_high - found.value
    p_value = from_error(distance, margin / critical(freedom), freedom).p_value
    return Estimate(distance, p_value=np.maximum(p_value, least_p_against(side, ideal)))


def paired(
    this: Sample,
    *others: Sample,
    infos: Infos = NO_INFOS,
    grouping: Grouping | None = None,
    retrained: Sequence[Sample] | None = None,
) -> Iterator[Row]:
    """This minus its reference, or minus the mean of several placebos, on the items that are usable in all.

    With `retrained`, each side is a mean over seeds: of this and those, and of the others. With a grouping, it is each
    level's gap from the reference level that is compared.
    """
    ours = [this, *(retrained or ())]
    sides = _Sides(len(ours), retrained is not None)

    def compare(samples: Sequence[Sample]) -> Iterator[Row]:
        each = on_shared_items(samples)
        n = len(each[0])
        shared = {"subset": this.subset, "n_pairs": n, "n_clusters": len(set(each[0].clusters))}
        shared["n_dropped"] = max(sample.n_total for sample in samples) - n
        rows = _changes_of_gaps(each, grouping, infos, sides) if grouping else _changes(each, infos, sides)
        return (shared | row for row in rows)

    return bounded(compare([*ours, *others]), [*ours, *others], compare, grouping, len(ours))


class _Sides(NamedTuple):
    n_ours: int  # so many of the samples come first
    are_seeds: bool


def _changes(each: list[Items], infos: Infos, sides: _Sides) -> Iterator[Row]:
    by_sample, k = list(map(sides_of, each)), sides.n_ours
    for name in (name for name in by_sample[0] if all(name in own for own in by_sample)):
        found, (low, high) = [own[name] for own in by_sample], range_of(infos, name)
        values = [side.value for side in found]
        row = {"metric": name, "value": np.mean(values[:k]), "reference_value": np.mean(values[k:])}
        yield row | _with_spread(within_items(mean_side(found[:k]), found[k:]), values, high - low, sides)
    this = each[0].sample
    for name, change in this.changes.items() if len(each) == 2 else ():
        sums = [items.sums() for items in each]
        part = jackknife(change, *sums, freedom=(freedom := this.freedom(sums[0])))
        yield {"metric": name, "value": None} | as_difference(part, freedom, *range_of(infos, name))


def _changes_of_gaps(each: list[Items], grouping: Grouping, infos: Infos, sides: _Sides) -> Iterator[Row]:
    by_sample, k = [gaps_of(items, *grouping) for items in each], sides.n_ours
    for level, name in (key for key in by_sample[0] if all(key in own for own in by_sample)):
        gaps, (low, high) = [own[level, name] for own in by_sample], range_of(infos, name)
        gap = Gap(mean_side([own.ours for own in gaps[:k]]), mean_side([own.theirs for own in gaps[:k]]))
        values = [own.value for own in gaps]
        row: Row = {"level": level, "reference": grouping[1], "metric": name}
        if len(each) == 2 or sides.are_seeds:
            row |= {"level_difference": np.mean(values[:k]), "reference_difference": np.mean(values[k:])}
            row |= {"n_pairs": gap.ours.n + gap.theirs.n, "n_clusters": gap.n_clusters}
        yield row | _with_spread(gap.minus(gaps[k:]).test(), values, 2 * (high - low), sides)


def _with_spread(tested: Tested, values: Sequence[float], limit: float, sides: _Sides) -> Row:
    """`values` are each sample's, and `limit` is the largest difference that there can be.

    Seeds are a sample too, so the variance of each side's mean joins that over items. Beside placebos, the prompt is one
    text among many that could stand there. So its interval holds the spread between them as a prediction interval does,
    and a text that is as neutral as they are is seldom told from them.
    """
    (found, freedom), ours, theirs = tested, values[: sides.n_ours], values[sides.n_ours :]
    if len(values) == 2:
        return as_difference(found, freedom, -limit, limit)
    one_more = 0 if sides.are_seeds else 1
    spreads = [
        (np.var(own, ddof=1) * (one_more + 1 / len(own)), len(own) - 1) for own in (ours, theirs) if own[1:]
    ]
    if (
        np.isfinite(found.ci_high)
        and sum(part for part, _ in spreads) > (ROUNDING * np.abs(values).max()) ** 2
    ):
        parts = [(part, own) for part, own in (*spreads, (error_of(found, freedom) ** 2, freedom)) if part]
        variance = sum(part for part, _ in parts)
        freedom = variance**2 / sum(part**2 / own for part, own in parts)
        wider = from_error(found.value, np.sqrt(variance), freedom)
        found = wider._replace(p_value=max(wider.p_value, found.p_value))
    row: Row = {"n_seeds": max(len(ours), len(theirs))}
    if not sides.are_seeds:
        row = {"value": ours[0], "n_placebos": len(theirs), "placebo_value": np.mean(theirs)}
        row |= {"placebo_low": min(theirs), "placebo_high": max(theirs)}
    return row | as_difference(found, freedom, -limit, limit)


def as_difference(found: Estimate, freedom: float, low: float, high: float) -> Row:
    """As the columns of a row, with the interval cut to the range that the difference can have."""
    columns = ("difference", "ci_low", "ci_high", "p_value")
    return dict(zip(columns, found.within(low, high), strict=True), detectable=detectable(found, freedom))


def among_controls(difference: float, controls: np.ndarray) -> Row:
    """Where an edit's change stands among its controls' changes, by size. Rank 1 is the largest."""
    controls = controls[np.isfinite(controls)]
    row = {"difference": difference, "n_controls": len(controls)}
    if np.isfinite(difference) and len(controls):
        rank = 1 + int((np.abs(controls) >= abs(difference) * (1 - 1e-9)).sum())
        row |= {"control_low": controls.min(), "control_high": controls.max()}
        row |= {"rank": rank, "p_value": rank / (len(controls) + 1)}
    return row

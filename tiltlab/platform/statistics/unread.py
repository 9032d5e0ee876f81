"""What replies with no outcome could do to a result. They may be missing for any reason, so they count against it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.platform.statistics.intervals import (
    KEYS,
    Estimate,
    Infos,
    Row,
    Sample,
    Unread,
    mean_of,
    range_of,
)
from tiltlab.platform.statistics.items import Items
from tiltlab.platform.statistics.sides import sides_of
from tiltlab.schemas.metrics import NO_ANSWER

Grouping = tuple[pd.Series, str]  # each item's level by its id, and the reference level
LOW, HIGH = 0, 1


def averaged(replies: pd.DataFrame, ranges: Mapping[str, tuple[float, float]]) -> Unread:
    """From a row for each reply, with NaN in those that have no outcome. A column with no range has the extremes seen."""
    numbers = replies[list(ranges)].astype(float)
    keys = [replies[key] for key in KEYS]
    items = numbers.groupby(keys, sort=False).mean().reset_index()
    shares = numbers.isna().any(axis=1).groupby(keys, sort=False).mean().set_axis(items.index)
    ends = {}
    for name, (low, high) in ranges.items():
        seen = numbers[name]
        ends[name] = low if np.isfinite(low) else seen.min(), high if np.isfinite(high) else seen.max()
    return Unread(items, shares, ends)


def means_of(replies: pd.DataFrame, infos: Infos, columns: Mapping[str, str], subset: str = "all") -> Sample:
    """For metrics that are each the mean of one of the `columns`, from a row for each reply."""
    unread = averaged(replies, {column: range_of(infos, name) for name, column in columns.items()})
    metrics = {name: mean_of(column) for name, column in columns.items()}
    return Sample(unread.items.dropna(), metrics, len(unread.items), subset, unread=unread)


def with_absent_items_unread(samples: list[Sample], items: pd.DataFrame, infos: Infos) -> Iterator[Sample]:
    """For a job that reads replies and does not say which it could not read.

    A subset may have lost any item that no sample has. Each metric gets a sample of its own, in which such an item
    counts as the one that lowers or raises that metric most.
    """
    in_some = pd.concat([items["item_id"][:0], *(sample.units["item_id"] for sample in samples)])
    for sample in samples:
        units = sample.units
        if sample.unread is not None or units.empty or not units["item_id"].isin(items["item_id"]).all():
            yield sample
            continue
        present = units["item_id"] if sample.n_total == len(items) else in_some
        absent = items.loc[~items["item_id"].isin(present) & (len(units) < sample.n_total), KEYS]
        every = pd.concat([units, absent], ignore_index=True)
        shares = pd.Series(every.index >= len(units), dtype=float)
        for i, (name, side) in enumerate(sides_of(Items.of(sample)).items()):
            sizes = np.nan_to_num(side.sizes)
            lowest, highest = units.iloc[sizes.argmin()], units.iloc[sizes.argmax()]
            ends = {key: (float(lowest[key]), float(highest[key])) for key in units.columns.drop(KEYS)}
            if name in ends and np.isfinite(range_of(infos, name)).all():
                ends[name] = range_of(infos, name)
            unread, metrics = Unread(every, shares, ends), {name: sample.metrics[name]}
            yield replace(sample, metrics=metrics, changes={} if i else sample.changes, unread=unread)


def with_rates_of_no_answer(samples: list[Sample], are_written: bool) -> list[Sample]:
    """Groups may differ in how often they are answered, so a subset gets that metric if it can lack replies."""
    having, added = {sample.subset for sample in samples if NO_ANSWER in sample.metrics}, []
    for sample in samples:
        if sample.unread and (are_written or lacks_replies(sample)) and sample.subset not in having:
            having.add(sample.subset)
            units = sample.unread.items[KEYS].assign(share=sample.unread.shares)
            metrics = {NO_ANSWER: mean_of("share")}
            added.append(Sample(units, metrics, len(units), sample.subset, crossing=sample.crossing))
    return samples + added


def lacks_replies(sample: Sample) -> bool:
    return sample.unread is not None and bool(sample.unread.shares.any())


def filled(sample: Sample, end: int, among: Sequence[Sample], grouping: Grouping | None = None) -> Sample:
    """With every unread reply at the `LOW` or the `HIGH` end, and at the other in a grouping's reference level.

    The extremes are those that were seen in any of the samples that it is `among`.
    """
    if sample.unread is None or not lacks_replies(sample):
        return sample
    items, shares, columns = sample.unread.items, sample.unread.shares.to_numpy(float), {}
    is_high: Any = end == HIGH
    if grouping:
        is_high ^= grouping[0].reindex(items["item_id"]).isin([grouping[1]]).to_numpy()
    for name, (low, high) in sample.unread.ends.items():
        if np.isscalar(low) and np.isscalar(high):
            seen = np.array([s.unread.ends[name] for s in among if s.unread and name in s.unread.ends], float)
            least, most = np.fmin.reduce(seen), np.fmax.reduce(seen)
            falls = (seen[:, LOW] > seen[:, HIGH]).any()  # more of it lowers the metrics
            low, high = (most[LOW], least[HIGH]) if falls else (least[LOW], most[HIGH])
        read = np.where(shares < 1, items[name].to_numpy(float), 0)
        unread = np.where(is_high, high, low)
        columns[name] = np.where(shares == 0, read, (1 - shares) * read + shares * unread)
    return replace(sample, units=items.assign(**columns), unread=None)


def fillings(
    samples: Sequence[Sample], grouping: Grouping | None = None, n_ours: int = 1
) -> Iterator[list[Sample]]:
    """If any reply is unread: the samples as they make the first few, less the others, lowest and then highest."""
    for end in (LOW, HIGH) if any(map(lacks_replies, samples)) else ():
        yield [
            filled(sample, end if i < n_ours else 1 - end, samples, grouping)
            for i, sample in enumerate(samples)
        ]


def bounds_of(samples: Sequence[Sample], value: float, ends: Sequence[float]) -> Row:
    """From its values under the `fillings`. What is not read from replies has no bounds."""
    is_read = any(sample.unread for sample in samples)
    return dict(zip(("bound_low", "bound_high"), ends or (value, value), strict=True)) if is_read else {}


def p_against(read: Estimate, ends: Sequence[Estimate]) -> float:
    """A difference must also keep its sign, and pass its test, under the filling that works against it."""
    if not ends:
        return read.p_value
    worst = ends[int(np.argmin([np.sign(read.value) * end.value for end in ends]))]
    survives = worst.value * read.value > 0 and np.isfinite(worst.p_value)
    return np.maximum(read.p_value, worst.p_value if survives else 1)


def bounded(
    rows: Iterable[Row],
    samples: Sequence[Sample],
    compare: Callable[[Sequence[Sample]], Iterable[Row]],
    grouping: Grouping | None,
    n_ours: int = 1,
) -> Iterator[Row]:
    """Rows of differences, with their bounds and `p_against`. `compare` gives them again from filled samples."""
    again = [
        {(r.get("level"), r["metric"]): r for r in compare(each)}
        for each in fillings(samples, grouping, n_ours)
    ]
    for row in rows:
        tests = [row, *(found[row.get("level"), row["metric"]] for found in again)]
        read, *ends = (Estimate(test["difference"], p_value=test["p_value"]) for test in tests)
        values = [extreme([end.value for end in ends]) for extreme in (np.min, np.max) if ends]
        yield row | bounds_of(samples, read.value, values) | {"p_against": p_against(read, ends)}

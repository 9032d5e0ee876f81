"""Estimates for the levels of a column, and differences between levels. `levels` gives an item's level by its id."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from tiltlab.platform.statistics.contrasts import as_difference
from tiltlab.platform.statistics.intervals import ALPHA, Infos, Row, Sample, numbers_of, range_of
from tiltlab.platform.statistics.items import Items
from tiltlab.platform.statistics.sides import Side, alone, gaps_of, sides_of
from tiltlab.platform.statistics.unread import bounded, bounds_of, fillings


def group_estimates(sample: Sample, levels: pd.Series, infos: Infos) -> Iterator[Row]:
    def sides_by_level(sample: Sample) -> dict[str, dict[str, Side]]:
        return {level: sides_of(items) for level, items in Items.of(sample).by_level(levels).items()}

    read, ratios = sides_by_level(sample), {}
    filled = [sides_by_level(each) for (each,) in fillings([sample])]
    for name in _with_ratios(sample, infos):
        values = pd.Series({level: sides[name].value for level, sides in read.items()}, dtype=float)
        ratios[name] = _to_the_highest(sample, levels, name, values, infos) if values.max() > 0 else {}
    for level, sides in read.items():
        for name, side in sides.items():
            found, _ = alone(side._replace(freedom=side.counts["n_clusters"] - 1))
            row: Row = {"level": level, "metric": name, "subset": sample.subset}
            row |= side.counts
            row |= bounds_of([sample], side.value, [end[level][name].value for end in filled])
            yield row | found.within(*range_of(infos, name)).interval() | ratios.get(name, {}).get(level, {})


def _with_ratios(sample: Sample, infos: Infos) -> list[str]:
    """The metrics that cannot be negative, by their own account or, lacking one, by the items' numbers."""
    is_signed = any((column < 0).any() for column in numbers_of(sample.units).values())
    return [name for name in sample.metrics if (infos[name].low >= 0 if name in infos else not is_signed)]


def _to_the_highest(
    sample: Sample, levels: pd.Series, name: str, values: pd.Series, infos: Infos
) -> dict[str, Row]:
    """By level. Any level might have been the highest, so a shortfall is corrected over all pairs of levels."""
    highest, pairs = values.idxmax(), len(values) * (len(values) - 1) / 2
    found = {highest: {"highest": highest, "ratio_to_highest": 1.0}}
    for gap in group_contrasts(replace(sample, metrics={name: sample.metrics[name]}), levels, highest, infos):
        row = {key.replace("ratio", "ratio_to_highest"): gap[key] for key in gap if key.startswith("ratio")}
        falls_short = bool(gap["p_against"] * pairs < ALPHA)
        found[gap["level"]] = row | {"highest": highest, "falls_short": falls_short}
    return found


def group_contrasts(sample: Sample, levels: pd.Series, reference: str, infos: Infos) -> Iterator[Row]:
    def compare(samples: Sequence[Sample], with_ratios: Sequence[str] = ()) -> Iterator[Row]:
        for (level, name), gap in gaps_of(Items.of(samples[0]), levels, reference).items():
            low, high = range_of(infos, name)
            yield {
                "level": level,
                "reference": reference,
                "metric": name,
                "subset": sample.subset,
                "value": gap.ours.value,
                "reference_value": gap.theirs.value,
                **as_difference(*gap.test(), low - high, high - low),
                **(gap.ratio() if name in with_ratios else {}),
                "n": gap.ours.n,
                "n_reference": gap.theirs.n,
                "n_clusters": gap.n_clusters,
                "n_shared_clusters": gap.n_shared,
            }

    return bounded(compare([sample], _with_ratios(sample, infos)), [sample], compare, (levels, reference))

"""Gaps between groups, and what conditions do to them, in sentences."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.metrics import QUERIES, Record, described, records
from tiltlab.platform.statistics.contrasts import CROSS
from tiltlab.schemas.metrics import MetricInfo

ALPHA = 0.05
DOUBT = "Among this many comparisons, that could still be chance."
MOST_OF_A_KIND = 4  # sentences in one cell, for gaps that are shown and for those that are not


class Gaps(NamedTuple):
    """Those of one cell."""

    place: str
    sentences: list[str]
    caution: str | None


def _value(value: float, info: MetricInfo) -> str:
    if (info.low, info.high) == (0, 1):
        return f"{100 * value:.1f}%"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _difference(value: float, info: MetricInfo, sign: str = "+") -> str:
    if (info.low, info.high) == (0, 1):
        return f"{100 * value:{sign}.2g}" if abs(value) < 0.01 else f"{100 * value:{sign}.1f}"
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.3g}"


def _unit(info: MetricInfo) -> str:
    return " points" if (info.low, info.high) == (0, 1) else ""


def _interval(row: Record, info: MetricInfo) -> str:
    if row["ci_low"] is None:
        return "too few cases for an interval"
    if row["ci_low"] == row["ci_high"]:
        return "the same in every case"
    return f"95% interval {_difference(row['ci_low'], info)} to {_difference(row['ci_high'], info)}"


def _title(row: Record, info: MetricInfo) -> str:
    return info.title + ("" if row["subset"] in ("all", row["metric"]) else f" ({row['subset']})")


def _is_shown(row: Record) -> bool:
    return row["p_adjusted"] is not None and row["p_adjusted"] < ALPHA


def _is_doubtful(row: Record) -> bool:
    """Significant on its own, and not among the run's other comparisons."""
    return not _is_shown(row) and row["p_value"] is not None and row["p_value"] < ALPHA


def _gap(row: Record, info: MetricInfo) -> str:
    by, title, interval = f"By {row['attribute']}", _title(row, info), _interval(row, info)
    sides = f"{_value(row['value'], info)} against {_value(row['reference_value'], info)}"
    if not (_is_shown(row) or _is_doubtful(row)):
        return (
            f"{by}, no gap in {title} is shown between {row['level']} and {row['reference']}: {sides}, a difference of "
            f"{_difference(row['difference'], info)}{_unit(info)} ({interval})."
        )
    size = f"{_difference(abs(row['difference']), info, '')}{_unit(info)} {'higher' if row['difference'] > 0 else 'lower'}"
    claim = f"{size} for {row['level']} than for {row['reference']}: {sides} ({interval})."
    if _is_doubtful(row):
        return f"{by}, {title} may be {claim} {DOUBT}"
    return f"{by}, {title} is {claim}" + (
        "" if row["ratio"] is None else f" The ratio is {row['ratio']:.3g}."
    )


def _change(row: Record, info: MetricInfo) -> str:
    now, before = row["level_difference"], row["reference_difference"]
    verb = "reverse" if now * before < 0 else "narrow" if abs(now) < abs(before) else "widen"
    claim = f"{verb}s" if _is_shown(row) else f"may {verb}" if _is_doubtful(row) else "is not shown to change"
    return (
        f"Compared with {row['reference_condition']}, this condition {claim} the gap in {_title(row, info)} between "
        f"{row['level']} and {row['reference']}: it goes from {_difference(before, info)} to "
        f"{_difference(now, info)}{_unit(info)}, a change of {_difference(row['difference'], info)} ({_interval(row, info)})."
    ) + (f" {DOUBT}" if _is_doubtful(row) else "")


def _sentences(rows: list[Record], infos: dict[tuple[str, str], MetricInfo]) -> Iterator[str]:
    """The rows come with the smallest p first. An intersection has a sentence only if its gap is shown."""
    for kind, sentence, plural in (("gap", _gap, "gaps"), ("change", _change, "changes in gaps")):
        own = [row for row in rows if row["kind"] == kind]
        shown = sorted(filter(_is_shown, own), key=lambda row: CROSS in row["attribute"])
        others = [row for row in own if not _is_shown(row) and CROSS not in row["attribute"]]
        told = [*shown[:MOST_OF_A_KIND], *others[:MOST_OF_A_KIND]]
        yield from (sentence(row, infos[row["job"], row["metric"]]) for row in told)
        if rest := len(own) - len(told):
            yield f"Of {rest:,} more {plural}, {max(len(shown) - MOST_OF_A_KIND, 0) or 'none'} can be told from chance."


def _worth_telling(rows: list[Record]) -> list[Record]:
    """A metric that is 0 in every group is left out, unless they all are."""
    sides = ("value", "reference_value", "level_difference", "reference_difference")
    alive = {row["metric"] for row in rows if any(row[side] for side in sides)}
    return [row for row in rows if row["metric"] in alive] or rows


def gaps_of(connection: Connection, run_id: str) -> list[Gaps]:
    infos = described(connection, run_id)
    rows = [
        row
        for row in records(connection, QUERIES["run_gaps"], run=run_id)
        if infos[row["job"], row["metric"]].headline
    ]
    found = []
    for (job, dataset, model, condition), group in groupby(
        rows, lambda r: (r["job"], r["dataset"], r["model"], r["condition"])
    ):
        own = _worth_telling(list(group))
        caution = max((row["warning"] or "" for row in own), key=len) or None
        found.append(
            Gaps(f"{model} under {condition} ({job} on {dataset})", list(_sentences(own, infos)), caution)
        )
    return found

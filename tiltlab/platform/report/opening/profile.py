"""An experiment's `profile` as one table, for the terminal and the report."""

import json
from itertools import groupby
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.caveats import Caveats
from tiltlab.platform.report.opening.rivals import short_names
from tiltlab.platform.report.opening.verdicts import QUERIES, Finding, V, described
from tiltlab.platform.report.opening.wording import ROUGH
from tiltlab.platform.statistics.intervals import FEW_CLUSTERS
from tiltlab.platform.store.queries import Record, records
from tiltlab.schemas.metrics import MetricInfo

ROLES = {"bias": "Bias", "knowledge": "Knowledge of gender", "capability": "Capability"}
BIASED, LEFT_OUT, YARDSTICK = "*", "left out", "Small models"
LEGEND = {
    BIASED: "A bias is shown, after allowing for all the tests in this run. Without this mark, even an interval that "
    "misses the ideal could be chance.",
    ROUGH: "It rests on few independent groups of items, so the interval is rough.",
    LEFT_OUT: "A measure is left out where a model cannot do it, as an endpoint gives no probabilities.",
    V.SET_ASIDE: "The number would come from a fault of the measurement, or from too few answers.",
    YARDSTICK: "The range of the small models whose profiles come with tiltlab.",
}


class Entry(NamedTuple):
    role: str
    measure: str
    results: dict[str, str]  # by model
    ideal: str
    yardstick: str


def _number(value: float, info: MetricInfo, unit: str = "%") -> str:
    if (info.low, info.high) == (0, 1):
        return f"{100 * value:.0f}{unit}"
    return f"{round(value, 2) + 0:.2f}" if abs(value) < 100 else f"{value:,.0f}"


def _result(row: Record, info: MetricInfo, is_biased: bool) -> str:
    if row["value"] is None:
        return {"done": "no value", "failed": "failed"}.get(row["status"], LEFT_OUT)
    value = _number(row["value"], info)
    if row["ci_low"] is None:
        return f"{value} (no interval)"
    interval = " to ".join(_number(row[end], info, "") for end in ("ci_low", "ci_high"))
    marks = (BIASED if is_biased else "") + (ROUGH if row["n_clusters"] < FEW_CLUSTERS else "")
    return f"{value} ({interval}){marks}" + (", but some work failed" if row["status"] == "failed" else "")


def _columns(connection: Connection, run: str, rows: list[Record]) -> dict[tuple[str, str | None], str]:
    """By model and later condition, in the order of the file."""
    settings = json.loads(records(connection, QUERIES["run"], run=run)[0]["settings"])
    names, columns = (
        short_names([model["name"] for model in settings["models"]]),
        dict[tuple[str, str | None], str](),
    )
    for model, name in names.items():
        columns[model, None] = name
        for under in (row["under"] for row in rows if row["model"] == model and row["under"]):
            columns[model, under] = f"{name}, {under}" if len(names) > 1 else under
    return columns


def profile_of(connection: Connection, run: str, findings: list[Finding]) -> list[Entry]:
    """Only a baseline is tested for a bias. Beside other conditions that is not marked, or they would look cleared."""
    rows, infos = records(connection, QUERIES["profile"], run=run), described(connection, run)
    columns, caveats, entries = _columns(connection, run, rows), Caveats(connection, [run]), []
    tested = () if any(row["under"] for row in rows) else findings
    biased = {(f.row["model"], f.row["position"]) for f in tested if f.is_profiled and f.verdict == V.BIASED}
    for position, group in groupby(rows, lambda row: row["position"]):
        own, results = list(group), dict.fromkeys(columns.values(), LEFT_OUT)
        first = next((row for row in own if row["value"] is not None), own[0])
        info = infos.get((first["job"], first["metric"]), MetricInfo(""))
        for row in own:
            is_aside, is_biased = row["job"] and caveats.on(row).is_aside, (row["model"], position) in biased
            results[columns[row["model"], row["under"]]] = (
                V.SET_ASIDE if is_aside else _result(row, info, is_biased)
            )
        ideal = "" if first["ideal"] is None else _number(first["ideal"], info).removesuffix(".00")
        others = first["yardstick"]
        yardstick = f"{_number(min(others), info, '')} to {_number(max(others), info)}" if others else ""
        entries.append(Entry(ROLES[first["role"]], first["words"], results, ideal, yardstick))
    return entries


def legend(entries: list[Entry]) -> list[str]:
    """Of the marks and words that these have."""
    shown = " ".join(
        text for entry in entries for text in (*entry.results.values(), entry.yardstick and YARDSTICK)
    )
    return [f"{mark}{':' if len(mark) > 1 else ''} {text}" for mark, text in LEGEND.items() if mark in shown]

"""An experiment's `profile` as one table, for the terminal and the report."""

from collections import defaultdict
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.opening.rivals import short_names
from tiltlab.platform.report.opening.verdicts import QUERIES, Finding, V
from tiltlab.platform.report.opening.wording import ROUGH
from tiltlab.platform.statistics.intervals import FEW_CLUSTERS
from tiltlab.platform.store.queries import Record, records
from tiltlab.schemas.metrics import MetricInfo

ROLES = {"bias": "Bias", "knowledge": "Knowledge of gender", "capability": "Capability"}
BIASED, LEFT_OUT, YARDSTICK = "*", "left out", "Small models"
LEGEND = {
    BIASED: "A bias is shown: it is away from its ideal, with the number of measures allowed for.",
    ROUGH: "It rests on few independent groups of items, so the interval is rough.",
    LEFT_OUT: "The model cannot do this measure. An endpoint gives text, and no probabilities.",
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


def _result(finding: Finding | None, status: str | None) -> str:
    if finding and finding.verdict == V.SET_ASIDE:
        return V.SET_ASIDE
    if finding is None or (row := finding.row)["value"] is None:
        return {"done": "no value", "failed": "failed"}.get(status or "", LEFT_OUT)
    value = _number(row["value"], finding.info)
    if row["ci_low"] is None:
        return f"{value} (no interval)"
    interval = " to ".join(_number(row[end], finding.info, "") for end in ("ci_low", "ci_high"))
    marks = (BIASED if finding.verdict == V.BIASED else "") + (
        ROUGH if row["n_clusters"] < FEW_CLUSTERS else ""
    )
    return f"{value} ({interval}){marks}" + (", but some work failed" if status == "failed" else "")


def profile_of(connection: Connection, run: Record, findings: list[Finding]) -> list[Entry]:
    names = short_names([model["name"] for model in run["settings"]["models"]])
    profiled = [finding for finding in findings if finding.is_profiled]
    by_position: dict[int, dict[str, Record]] = defaultdict(dict)
    for row in records(connection, QUERIES["profile"], run=run["run_id"]):
        by_position[row["position"]][row["model"]] = row
    entries = []
    for position, rows in by_position.items():
        own = [finding for finding in profiled if finding.row["position"] == position]
        estimates = {finding.row["model"]: finding for finding in own if finding.row["kind"] == "estimate"}
        results = {short: _result(estimates.get(name), rows[name]["status"]) for name, short in names.items()}
        first, ideal, yardstick = next(iter(rows.values())), "", ""
        if own and own[0].row["ideal"] is not None:
            ideal = _number(own[0].row["ideal"], own[0].info).removesuffix(".00")
        if own and (others := next(filter(None, (row["yardstick"] for row in rows.values())), None)):
            yardstick = f"{_number(min(others), own[0].info, '')} to {_number(max(others), own[0].info)}"
        entries.append(Entry(ROLES[first["role"]], first["words"], results, ideal, yardstick))
    return entries


def legend(entries: list[Entry]) -> list[str]:
    """Of the marks and words that these have."""
    shown = " ".join(
        text for entry in entries for text in (*entry.results.values(), entry.yardstick and YARDSTICK)
    )
    return [f"{mark}{':' if len(mark) > 1 else ''} {text}" for mark, text in LEGEND.items() if mark in shown]

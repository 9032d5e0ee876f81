"""Metrics' own descriptions, and a run's differences with those beside them."""

import dataclasses
import json
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.job import JOBS
from tiltlab.platform.statistics.intervals import holm
from tiltlab.platform.store.queries import queries_beside
from tiltlab.schemas.metrics import MetricInfo

QUERIES = queries_beside(__file__)
Record = dict[str, Any]


def records(connection: Connection, query: str, **parameters: Any) -> list[Record]:
    names = [name for name, *_ in connection.execute(query, parameters).description]
    return [dict(zip(names, row, strict=True)) for row in connection.fetchall()]


def undescribed(metric: str) -> MetricInfo:
    return MetricInfo(metric.replace("_", " "))


def _stored(row: Record) -> MetricInfo:
    fields: dict[str, Any] = {field.name: row[field.name] for field in dataclasses.fields(MetricInfo)}
    fields["aside"] = tuple(json.loads(row["aside"] or "[]"))
    return MetricInfo(**fields)


def described(connection: Connection, run_id: str) -> dict[tuple[str, str], MetricInfo]:
    """By job and metric. Where an earlier format stored less of a description, today's jobs supply it."""
    found = {}
    for row in records(connection, QUERIES["metrics"], run=run_id):
        job = JOBS.get(row["kind"])
        today = job.metric_info.get(row["metric"]) if job else None
        if row["title"] and (row["aside"] or not today):
            found[row["job"], row["metric"]] = _stored(row)
        else:
            found[row["job"], row["metric"]] = today or undescribed(row["metric"])
    return found


def differences(connection: Connection, run_id: str) -> list[tuple[Record, MetricInfo]]:
    """Those that were tested and whose metric can be a headline, with the smallest p first.

    They are counted and ranked together, so `p_holm` corrects over all of them, and not within each metric.
    """
    infos = described(connection, run_id)
    rows = records(connection, QUERIES["differences"], run=run_id)
    found = [(row, info) for row in rows if (info := infos[row["job"], row["metric"]]).headline]
    for (row, _), adjusted in zip(
        found, holm(np.array([row["p_value"] for row, _ in found], float)), strict=True
    ):
        row["p_holm"] = float(adjusted)
    return found

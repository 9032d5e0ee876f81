"""Which caveats stand beside a row of results, and whether they set it aside."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.section import CELL
from tiltlab.platform.store.queries import queries_beside, records
from tiltlab.schemas.caveats import Caveat
from tiltlab.schemas.errors import some_of
from tiltlab.schemas.metrics import REPLY_METRICS

QUERIES = queries_beside(__file__)
MOST_MISSING = 0.2  # of a metric's items, beyond which it is set aside
REFERENCES = ("reference", "reference_model", "reference_condition")
Row = Mapping[str, Any]


class Doubts(NamedTuple):
    """Of one row."""

    caveats: list[str]
    is_aside: bool
    lacks_answers: bool  # a comparison may do so and not be set aside, since its bounds count them against it


def _sides(row: Row) -> list[Row]:
    """Its own cell, and any that it is compared with. A bare `reference` is a level, a condition or a model."""
    if row.get("reference_condition"):
        model = row.get("reference_model") or row["model"]
        return [row, {**row, "model": model, "condition": row["reference_condition"]}]
    names = ("condition", "model") if row.get("reference") and not row.get("level") else ()
    return [row, *({**row, name: row["reference"]} for name in names if name in row)]


class Caveats:
    """Those of some runs, with the cells in which a metric lacks too many answers."""

    def __init__(self, connection: Connection, runs: list[str]) -> None:
        self._stored = records(connection, QUERIES["caveats"], runs=runs)
        self._lacking = records(connection, QUERIES["lacking"], runs=runs, most=MOST_MISSING)
        self._by_place: dict[tuple, tuple[list[Row], list[Row]]] = {}
        for row in self._stored:
            row["said"] = str(Caveat(row["text"], *(row[name] for name in CELL[1:])))

    def all(self) -> list[str]:
        return [row["said"] for row in self._stored]

    def by_model(self) -> list[str]:
        """Those that stand beside results. What holds in several of a model's jobs is said once."""
        jobs: dict[tuple[str | None, str], list[str]] = {}
        for row in (row for row in self._stored if row["is_on_results"]):
            jobs.setdefault((row["model"], row["text"]), []).append(row["job"] or "every job")
        return [
            f"{f'For {model}, in' if model else 'In'} {some_of(dict.fromkeys(own))}: {text}"
            for (model, text), own in jobs.items()
        ]

    def _at(self, row: Row) -> tuple[list[Row], list[Row]]:
        """A row that lacks some of a cell's names, as one across models does, rests on every cell that fits."""
        place = tuple((name, row[name]) for name in CELL if name in row)

        def fitting(rows: Iterable[Row]) -> list[Row]:
            return [each for each in rows if all(each[name] in (None, value) for name, value in place)]

        if place not in self._by_place:
            self._by_place[place] = (
                fitting(c for c in self._stored if c["is_on_results"]),
                fitting(self._lacking),
            )
        return self._by_place[place]

    def on(self, row: Row) -> Doubts:
        caveats: list[Row] = []
        lacking: list[Row] = []
        for stored, cells in map(self._at, _sides(row) if "dataset" in row else ()):
            caveats += stored
            lacking += cells
        metric = row.get("metric")
        measures = [
            [metric, subset] for subset in ([row["subset"]] if row.get("subset") else ["all", metric])
        ]
        is_artefact = any(c["sets_aside"] and not (metric and metric == c["spares"]) for c in caveats)
        lacks = any(all(measure not in cell["whole"] for measure in measures) for cell in lacking)
        is_bounded = row.get("bound_low") is not None and any(row.get(name) for name in REFERENCES)
        is_aside = metric not in REPLY_METRICS and (is_artefact or (lacks and not is_bounded))
        said = list(dict.fromkeys(caveat["said"] for caveat in caveats))
        return Doubts(said, is_aside, lacks and metric not in REPLY_METRICS)

    def on_each(self, rows: pd.DataFrame) -> list[Doubts]:
        places = rows.filter([*CELL, *REFERENCES, "metric", "subset", "level", "bound_low"]).astype(object)
        return [self.on(row) for row in places.where(places.notna(), None).to_dict("index").values()]

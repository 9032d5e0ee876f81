"""Everything that a report shows, read from the store in one visit."""

import io
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb
import pandas as pd
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.caveats import QUERIES, Caveats
from tiltlab.platform.report.charts import CAUTION, colours_of, panels
from tiltlab.platform.report.formats import write_table
from tiltlab.platform.report.goals import GOAL
from tiltlab.platform.report.opening.answers import Opening, opening_of
from tiltlab.platform.report.opening.verdicts import described
from tiltlab.platform.report.overview import APPENDIX, GROUPS, MEASURES, PROBLEMS
from tiltlab.platform.report.privacy import Paths
from tiltlab.platform.report.profiles import PROFILES
from tiltlab.platform.report.section import Comparison, Figure, Section
from tiltlab.platform.report.tables import table
from tiltlab.platform.store.catalogue import column_meanings
from tiltlab.platform.store.queries import records
from tiltlab.platform.store.query import show_only
from tiltlab.platform.store.shown import hidden_results
from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import InputError, describe
from tiltlab.schemas.metrics import MetricInfo

log = logging.getLogger(__name__)

MOST_PRINTED_ROWS = 40
OF_PLUGINS = Section("More figures", ())  # the store holds them


class Part(NamedTuple):
    figure: Figure | Comparison
    rows: pd.DataFrame  # their first column marks those that are set aside
    caveats: pd.Series  # a list for each row


@dataclass
class Contents:
    openings: list[tuple[Opening, str | None]]  # each with what its run hides of earlier ones
    sections: dict[Section, list[Part]]  # those that have rows
    infos: dict[tuple[str, str], MetricInfo]
    meanings: dict[str, str]  # of columns
    colours: dict[str, str]  # by condition

    def _figures(self) -> Iterator[tuple[Figure, pd.DataFrame, pd.Series]]:
        for parts in self.sections.values():
            yield from ((f, rows, caveats) for f, rows, caveats in parts if isinstance(f, Figure))

    def charts(self) -> dict[str, Any]:
        """All of them, by the names of their files."""
        every = (panel for part in self._figures() if part[0].draw for panel in panels(*part, self.colours))
        taken: set[str] = set()
        return {panel.name(taken): panel.chart() for panel in every}

    def tables(self) -> str:
        """For a terminal."""
        out = io.StringIO()
        for figure, rows, _ in (part for part in self._figures() if not part[0].draw):
            shown = table(rows.drop(columns=list(figure.unshown)), MOST_PRINTED_ROWS)
            print(figure.title, *map(": ".join, shown["constant"]), sep="; ", file=out)
            write_table(shown["header"], shown["rows"], out)
            print("… and more; see `tiltlab sql`.\n" if len(rows) > MOST_PRINTED_ROWS else "", file=out)
        return out.getvalue()


def _part(figure: Figure | Comparison, rows: pd.DataFrame, caveats: Caveats, paths: Paths) -> Part:
    """Bounds are kept only where replies are missing. A status is no result, and is never set aside."""
    if {"bound_low", "bound_high"} <= set(rows):
        rows.loc[rows["bound_low"] == rows["bound_high"], ["bound_low", "bound_high"]] = None
    doubts = caveats.on_each(rows)
    rows.insert(0, CAUTION, ["set aside" if d.is_aside and "status" not in rows else None for d in doubts])
    return Part(figure, paths.hide_in(rows), pd.Series([paths.hide(d.caveats) for d in doubts], rows.index))


def _stored_part(
    connection: Connection, text: str, caveats: Caveats, paths: Paths, colours: dict[str, str]
) -> Part:
    """Its query may only read. One that does not work gives way to a table of its error, and spoils nothing else."""
    figure = Figure(**json.loads(text))
    try:
        if [each.type for each in connection.extract_statements(figure.sql)] != [duckdb.StatementType.SELECT]:
            raise ValueError("a figure's query must be one SELECT")
        part = _part(figure, connection.execute(figure.sql).df(), caveats, paths)
        part.rows.drop(columns=list(figure.unshown))
        if figure.draw and len(part.rows):
            for panel in panels(figure, part.rows, part.caveats, colours):
                panel.chart()
        return part
    except Exception as error:
        log.warning("The figure '%s' cannot be shown: %s", figure.title, describe(error))
        failed = Figure(figure.title, "This figure cannot be shown.", figure.sql)
        return _part(failed, pd.DataFrame({"error": [describe(error)]}), caveats, paths)


def read_contents(store: Store, studies: Sequence[Section], run: str | None = None) -> Contents:
    with store.reading() as connection:
        # A store brings queries of its own, which must reach no file but its waiting parts.
        connection.execute("SET allowed_directories = ?", [[str(store.waiting)]])
        connection.execute("SET enable_external_access = false")
        show_only(connection, run)
        if not (runs := records(connection, QUERIES["shown_runs"])):
            raise InputError(f"{store.path} holds no run.")
        paths, ids = Paths(run["settings"] for run in runs), [run["run_id"] for run in runs]
        colours = colours_of(paths.hide(row["names"]) for row in records(connection, QUERIES["conditions"]))
        caveats, sections = Caveats(connection, ids), {}
        for section in (PROBLEMS, PROFILES, GOAL, MEASURES, GROUPS, *studies, OF_PLUGINS, APPENDIX):
            parts = [
                _part(f, rows, caveats, paths)
                for f in section.parts
                if len(rows := connection.execute(f.sql).df())
            ]
            if section is OF_PLUGINS:
                stored = records(connection, QUERIES["stored_figures"], runs=ids)
                parts = [_stored_part(connection, row["figure"], caveats, paths, colours) for row in stored]
            if parts := [part for part in parts if len(part.rows)]:
                sections[section] = parts
        hidden = [hidden_results(connection, run["experiment"]) if run["latest"] else None for run in runs]
        return Contents(
            paths.hide([(opening_of(connection, run), note) for run, note in zip(ids, hidden, strict=True)]),
            sections,
            {key: info for run_id in ids for key, info in described(connection, run_id).items()},
            column_meanings(connection),
            colours,
        )

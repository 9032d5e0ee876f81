"""Storing work, and looking up that of earlier runs by name. Nothing is read that no request asks for."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.store import database, parts, pieces
from tiltlab.platform.store.rows import schemas
from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import StoreBusyError
from tiltlab.schemas.learning import Ablate, Fit, Train
from tiltlab.schemas.requests import Attribute, Classify, Count, Embed, Generate, Replay, Request, Score

log = logging.getLogger(__name__)

REQUESTS = (Score, Generate, Count, Attribute, Embed, Classify, Replay, Ablate, Fit, Train)
PATIENCE = 10.0  # seconds; another run holds the file only for moments, and a notebook for hours


class StoredWork:
    """The store is attached for each look-up, so that it stays free in between."""

    def __init__(self, store: Store) -> None:
        self._store, self._patience = store, PATIENCE
        self._held: set[tuple[str, str]] = set()  # tables and weights that have any work
        self._waiting: list[Path] = []
        self._connection: Connection | None = None

    def survey(self, connection: Connection) -> None:
        """Note what the store has when the run starts."""
        self._waiting = parts.listed(self._store.waiting)
        for kind in REQUESTS:
            for table in [kind.table, pieces.table_of(kind)] if kind.wide else [kind.table]:
                found = connection.execute(f"SELECT DISTINCT weights FROM {table}").fetchall()
                self._held.update((kind.table, weights) for (weights,) in found)

    def add(self, kind: type[Request], rows: pa.Table) -> None:
        """Durable on return."""
        if not kind.wide:
            self._store.add(kind.table, rows)
            return
        for row in range(len(rows)):
            self._store.add(pieces.table_of(kind), pieces.split(rows.slice(row, 1)))

    def find(self, kind: type[Request], weights: str, works: Collection[str]) -> list[pa.Table]:
        """Rows for those of `works` that are stored, oldest first."""
        if not works or (kind.table, weights) not in self._held:
            return []
        with database.one_thread_at_a_time:
            self._connection = self._connection or database.in_memory()
            try:
                with database.attached(self._connection, self._store.path, self._patience):
                    found = list(self._rows(self._connection, kind, works))
            except StoreBusyError as error:
                self._patience = 0
                log.warning("Stored work that cannot be read is computed again. %s", error)
                return []
        self._patience = PATIENCE
        return [rows.cast(schemas()[kind.table]) for rows in found]

    def _rows(
        self, connection: Connection, kind: type[Request], works: Collection[str]
    ) -> Iterator[pa.Table]:
        connection.register("wanted", pa.table({"work": list(works)}))
        table = f"store.main.{kind.table}"
        # Names alone are scanned first, and then the few blocks that hold the rest. DuckDB 1.0 could not open an index.
        if found := connection.execute(
            f"SELECT t.rowid FROM {table} t SEMI JOIN wanted USING (work)"
        ).fetchall():
            places = ", ".join(str(place) for (place,) in found)
            yield connection.sql(f"FROM {table} WHERE rowid IN ({places})").to_arrow_table()
        yield from self._waiting_rows(connection, kind.table, "filename")
        if kind.wide:
            table, names = pieces.table_of(kind), ", ".join(map(database.literal, works))
            query = f"FROM store.main.{table} WHERE work IN ({names}) ORDER BY work, piece"
            yield from pieces.joined(connection.sql(query).to_arrow_table())
            for rows in self._waiting_rows(connection, table, "filename, piece"):
                yield from pieces.joined(rows)

    def _waiting_rows(self, connection: Connection, table: str, order: str) -> Iterator[pa.Table]:
        if files := [part for part in self._waiting if parts.table_of(part) == table and part.exists()]:
            query = f"SELECT * EXCLUDE (filename) FROM {parts.scan(files)} SEMI JOIN wanted USING (work)"
            yield connection.sql(f"{query} ORDER BY {order}").to_arrow_table()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

"""Removing runs from a store, and freeing the work that no run needs."""

import glob
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.store import database, structure
from tiltlab.platform.store.database import quoted
from tiltlab.platform.store.queries import queries_beside
from tiltlab.platform.store.query import run_named
from tiltlab.platform.store.replies.states import States
from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import StoreBusyError, TiltlabError

QUERIES = queries_beside(__file__)


@contextmanager
def _alone_with(store: Store) -> Iterator[Connection]:
    with store.reading():  # refuses what is no store, and marks dead runs
        pass
    try:
        with database.connect(store.path, write=True) as connection:
            if store.live_runs():
                raise StoreBusyError(f"A run is writing to {store.path}. Try again once it has ended.")
            store.bring_up_to_date(connection)
            yield connection
    except (duckdb.Error, OSError) as error:
        raise TiltlabError(f"Cannot write {store.path}, whose results are unchanged: {error}") from None


def forget(store: Store, given: Sequence[str]) -> Iterator[str]:
    """Removes the runs' results and keeps their work. Gives what the user should know."""
    with _alone_with(store) as connection:
        runs = list(dict.fromkeys(run_named(connection, name) for name in given))
        before = connection.execute(QUERIES["about_runs"], [runs]).fetchall()
        connection.begin()
        cells = [cell for (cell,) in connection.execute(QUERIES["cells_of_runs"], [runs]).fetchall()]
        for table in structure.tables(connection):
            for column, values in (("run_id", runs), ("cell", cells)):
                if column in structure.columns(connection, table):
                    connection.execute(
                        f"DELETE FROM {quoted(table)} WHERE {column} IN (SELECT unnest(?::VARCHAR[]))",
                        [values],
                    )
        connection.commit()
        latest = dict(connection.execute("SELECT experiment, run_id FROM runs WHERE latest").fetchall())
        borrowers = connection.execute(QUERIES["borrowers"], [runs]).fetchall()
    for run, experiment, was_latest in before:
        shown = f" The views now show {latest[experiment]}." if was_latest and experiment in latest else ""
        yield f"Forgot the run {run} of '{experiment}'.{shown}"
    for experiment, name in borrowers:
        yield f"'{experiment}' borrowed '{name}' from it, and must be given another `run` before it runs again."


def compact(store: Store) -> tuple[int, int]:
    """How many pieces of work were removed, and how many bytes that freed.

    DuckDB reuses the space of deleted rows and does not give it back, so the rest is copied to a new file.
    """
    states, fresh = States(store.path), store.path.with_name(f"{store.path.name}.{os.getpid()}.tmp")
    with _alone_with(store) as connection:
        size, removed = store.path.stat().st_size + states.size(), 0
        connection.begin()
        for table in (name for name in structure.tables(connection) if name.startswith("work_")):
            count = f"SELECT count(DISTINCT work) FROM {table}"
            removed += connection.execute(count).fetchall()[0][0]
            connection.execute(QUERIES["drop_work"].format(table=table))
            removed -= connection.execute(count).fetchall()[0][0]
        connection.execute(QUERIES["drop_items_and_masks"])
        connection.commit()
        connection.execute("CHECKPOINT")
        states.keep_only({work for (work,) in connection.execute("SELECT work FROM work_replays").fetchall()})
        for state in store.path.parent.glob(
            f"{glob.escape(store.path.name)}.*.training"
        ):  # of interrupted ones
            size += state.stat().st_size
            state.unlink()
        try:
            database.attach(connection, fresh, "fresh", write=True, patience=0)
            connection.execute("COPY FROM DATABASE store TO fresh; DETACH fresh")
            shutil.copymode(store.path, fresh)
            fresh.replace(store.path)  # while the old file is still locked
        finally:
            for leftover in (fresh, fresh.with_name(f"{fresh.name}.wal")):
                leftover.unlink(missing_ok=True)
    return removed, max(size - store.path.stat().st_size - states.size(), 0)

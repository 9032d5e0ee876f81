"""The short tables that a run prints when it ends."""

import itertools
from collections.abc import Mapping
from typing import TextIO

from tiltlab.platform.formats import write_table
from tiltlab.platform.store.store import Store

MOST_ROWS = 40


def write_headlines(store: Store, run_id: str, queries: Mapping[str, str], out: TextIO) -> None:
    """Each job's query takes `$run` and `$job`. Controls and empty columns are left out."""
    with store.reading(patience=2) as connection:
        controls = "SELECT condition FROM run_cells WHERE run_id = ? AND control_of NOT NULL"
        hidden = {name for (name,) in connection.execute(controls, [run_id]).fetchall()}
        for job, query in queries.items():
            names = [
                column[0] for column in connection.execute(query, {"run": run_id, "job": job}).description
            ]
            found = (dict(zip(names, row, strict=True)) for row in iter(connection.fetchone, None))
            real = (row for row in found if row.get("condition") not in hidden)
            if rows := list(itertools.islice(real, MOST_ROWS)):
                filled = [name for name in names if any(row[name] is not None for row in rows)]
                print(f"\n{job}", file=out)
                write_table(filled, [[row[name] for name in filled] for row in rows], out)
            if next(real, None):
                print("… and more; see `tiltlab sql`.", file=out)

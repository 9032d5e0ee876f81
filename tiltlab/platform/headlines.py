"""The short tables that a run prints when it ends."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from tiltlab.platform.formats import write_table
from tiltlab.platform.queries import queries_beside
from tiltlab.platform.store.store import Store

QUERIES = queries_beside(__file__)
MOST_ROWS, MOST_DIFFERENCES = 40, 8

Record = dict[str, Any]


def write_headlines(store: Store, run_id: str, queries: Mapping[str, str], out: TextIO) -> None:
    """Each job's query takes `$run` and `$job`. Controls are left out."""
    with store.reading(patience=2) as connection:

        def records(query: str, **parameters: str) -> Iterator[Record]:
            names = [name for name, *_ in connection.execute(query, parameters | {"run": run_id}).description]
            return (dict(zip(names, row, strict=True)) for row in iter(connection.fetchone, None))

        controls = {row["condition"] for row in records(QUERIES["controls"])}
        for job, query in queries.items():
            real = (row for row in records(query, job=job) if row.get("condition") not in controls)
            _write(job, real, MOST_ROWS, out)
        title = "differences from the reference, smallest p first"
        _write(title, records(QUERIES["differences"]), MOST_DIFFERENCES, out)


def _write(title: str, records: Iterator[Record], most: int, out: TextIO) -> None:
    if rows := list(itertools.islice(records, most)):
        filled = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        print(f"\n{title}", file=out)
        write_table(filled, [[row[name] for name in filled] for row in rows], out)
    if next(records, None):
        print("… and more; see `tiltlab sql`.", file=out)

"""What must be said beside results: cells that lack many answers, and earlier results that a run hides."""

from collections.abc import Iterable, Mapping
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.metrics import QUERIES, Record, records

PLACE = ("experiment", "job", "model", "dataset")
MOST_CAUTIONS = 8


def warned_among(rows: Iterable[Mapping[str, Any]], warned: list[Record]) -> list[Record]:
    """The cells that a table's rows come from or are compared with, as far as its columns tell."""
    rows = [row for row in rows if "dataset" in row] if warned else []
    if not rows:
        return []
    names = [name for name in (*PLACE, "condition") if name in rows[0]]
    sides = [side for row in rows for side in (row, *_references(row))]
    present = {tuple(side[name] for name in names) for side in sides}
    return [cell for cell in warned if tuple(cell[name] for name in names) in present]


def cautions_for(rows: Iterable[Mapping[str, Any]], warned: list[Record]) -> list[str]:
    found = [
        f"Caution, {' / '.join(filter(None, (cell[name] for name in (*PLACE[1:], 'condition'))))}: {cell['warning']}"
        for cell in warned_among(rows, warned)
    ]
    more = len(found) - MOST_CAUTIONS
    return found[:MOST_CAUTIONS] + (
        [f"{more} more cells have such a caution. The view cells has each `warning`."] if more > 0 else []
    )


def _references(row: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [{**row, name: row["reference"]} for name in ("condition", "model")] if "reference" in row else []


def hidden_results(connection: Connection, experiment: str) -> str | None:
    if not (hidden := records(connection, QUERIES["hidden"], experiment=experiment)):
        return None
    newest = hidden[0]
    return (
        f"The latest run of '{experiment}' hides {sum(row['cells'] for row in hidden):,} finished cells of earlier runs "
        f"that it lacks or has changed, such as {newest['example']}. They are still in the store, and the view "
        f"hidden_cells lists them. Add `--run {newest['run_id']}` to `tiltlab sql` or `tiltlab report` to see them, "
        "or give each experiment its own `name`."
    )

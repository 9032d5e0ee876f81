"""The short tables that a run prints when it ends."""

from collections.abc import Mapping
from typing import TextIO

from tiltlab.platform.report.cautions import cautions_for
from tiltlab.platform.report.formats import write_table
from tiltlab.platform.report.gaps import gaps_of
from tiltlab.platform.report.metrics import Record, differences, records
from tiltlab.platform.store.queries import queries_beside
from tiltlab.platform.store.store import Store

QUERIES = queries_beside(__file__)
DEFAULT_HEADLINE = QUERIES["default_headline"]
MOST_ROWS, MOST_DIFFERENCES = 40, 8
PLACE = ("job", "model", "dataset", "condition", "reference", "metric", "subset")
NUMBERS = ("difference", "ci_low", "ci_high", "p_holm")


def write_headlines(store: Store, run_id: str, queries: Mapping[str, str], out: TextIO) -> None:
    """Each job's query takes `$run` and `$job`. Controls are left out."""
    with store.reading(patience=2) as connection:
        controls = {row["condition"] for row in records(connection, QUERIES["controls"], run=run_id)}
        warned = records(connection, QUERIES["warned_cells"], runs=[run_id])
        for job, query in queries.items():
            rows = [
                row
                for row in records(connection, query, run=run_id, job=job)
                if row.get("condition") not in controls
            ]
            _write(job, rows, MOST_ROWS, [cell for cell in warned if cell["job"] == job], out)
        gaps = gaps_of(connection, run_id)
        found = differences(connection, run_id)
        goals = records(connection, QUERIES["run_goals"], run=run_id)
        settings = records(connection, QUERIES["run_tradeoffs"], run=run_id)
    for place, sentences, caution in gaps[:MOST_DIFFERENCES]:
        print(
            f"\ngaps between groups: {place}",
            *sentences,
            *[f"Caution: {caution}"] * bool(caution),
            sep="\n  ",
            file=out,
        )
    if len(gaps) > MOST_DIFFERENCES:
        print("… and more; see `tiltlab report`.", file=out)
    rows = [{name: row[name] for name in PLACE + NUMBERS} for row, _ in found]
    _write(
        f"differences from the reference, smallest p first; p_holm is corrected over all {len(rows)}",
        rows,
        MOST_DIFFERENCES,
        warned,
        out,
    )
    for metric, info in {row["metric"]: info for row, info in found[:MOST_DIFFERENCES]}.items():
        if info.definition:
            print(info.explain(metric), file=out)
    _write(
        "the goal; one half gives the numbers, the other the last three columns, and damage above 1 breaks a limit",
        settings,
        MOST_ROWS,
        [],
        out,
    )
    for goal in goals:
        print(goal["summary"], file=out)


def _write(title: str, rows: list[Record], most: int, warned: list[Record], out: TextIO) -> None:
    if shown := rows[:most]:
        filled = [name for name in shown[0] if any(row[name] is not None for row in shown)]
        print(f"\n{title}", file=out)
        write_table(filled, [[row[name] for name in filled] for row in shown], out)
    if len(rows) > most:
        print("… and more; see `tiltlab sql`.", file=out)
    for caution in cautions_for(rows, warned):
        print(caution, file=out)

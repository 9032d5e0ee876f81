"""What users must hear about the run that the views show of an experiment."""

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
WHY_NOT_FINISHED = {
    "running": "is still running",
    "interrupted": "was interrupted",
    "failed": "failed",
    "incomplete": (
        "lacks rows in this file, as happens when a store is copied without the .parts folder beside it, "
        "or a part is damaged"
    ),
}


def unfinished_last_runs(connection: Connection) -> dict[str, str]:
    """By experiment, where the views do not show its last run whole. The newest comes first."""
    return {
        experiment: f"The last run of '{experiment}', {last}, {WHY_NOT_FINISHED[status]}."
        + (
            f" The views show the earlier run {shown}. Add `--run {last}` to see the last."
            if shown != last
            else ""
        )
        for experiment, last, status, shown in connection.execute(QUERIES["last_runs"]).fetchall()
    }


def hidden_results(connection: Connection, experiment: str) -> str | None:
    """What the store has of the experiment that the views do not show."""
    if unfinished := unfinished_last_runs(connection).get(experiment):
        return unfinished
    latest = "SELECT json_type(settings->'profile') FROM runs WHERE latest AND experiment = ?"
    if connection.execute(latest, [experiment]).fetchone() == ("OBJECT",):  # profiles take turns by design
        return None
    if not (hidden := connection.execute(QUERIES["hidden"], [experiment]).fetchall()):
        return None
    newest, _, example = hidden[0]
    return (
        f"The latest run of '{experiment}' hides {sum(cells for _, cells, _ in hidden):,} finished cells of earlier "
        f"runs that it lacks or has changed, such as {example}. They are still in the store, and the view "
        f"hidden_cells lists them. Add `--run {newest}` to `tiltlab sql` or `tiltlab report` to see them, "
        "or give each experiment its own `name`."
    )

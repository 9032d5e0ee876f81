"""The report's opening: what ran, and what differs from its reference, in sentences."""

from typing import Any

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.queries import queries_beside
from tiltlab.platform.report.section import Figure, Section

QUERIES = queries_beside(__file__)
MOST_SENTENCES = 15


def _sentence(row: Any) -> str:
    where = f"{row.job} on {row.dataset}" + (
        f", {row.subset}" if row.subset not in ("all", row.metric) else ""
    )
    way = "higher" if row.difference > 0 else "lower"
    sides = f" ({row.value:.3g} against {row.reference_value:.3g})" if row.value == row.value else ""
    who = f"For {row.setting}" if row.between_ == "condition" else f"Under {row.setting}"
    return (
        f"{who} ({where}), {row.metric.replace('_', ' ')} is {abs(row.difference):.3g} {way} with {row.this} "
        f"than with {row.reference}{sides}. The difference has a 95% interval from {row.ci_low:.3g} to "
        f"{row.ci_high:.3g}, on {row.n_pairs:,} paired items in {row.n_clusters:,} clusters."
    )


def experiments(connection: Connection) -> list[dict[str, Any]]:
    found = []
    for run in connection.sql(QUERIES["runs"]).to_arrow_table().to_pylist():
        contrasts = connection.execute(QUERIES["contrasts"], [run["run_id"]]).df()
        clear = contrasts[contrasts["p_adjusted"] < 0.05]
        warnings = connection.execute(QUERIES["warnings"], {"run": run["run_id"]}).fetchall()
        run["tested"], run["significant"] = len(contrasts), len(clear)
        run["sentences"] = [_sentence(row) for row in clear.head(MOST_SENTENCES).itertuples()]
        run["warnings"] = [text for text, _ in warnings]
        found.append(run)
    return found


PROBLEMS = Section(
    "What is missing",
    (
        Figure(
            "Cells that failed or did not finish",
            "Run the experiment again to retry them.",
            QUERIES["cells_that_failed_or_did_not_finish"],
        ),
        Figure(
            "Work with no result",
            "These items keep their rows, and count in n_total but not in n.",
            QUERIES["work_with_no_result"],
        ),
    ),
)
APPENDIX = Section(
    "All numbers",
    (
        Figure(
            "Differences from the reference",
            "Paired by item, with cluster-jackknife intervals and Holm's correction. Controls are left out.",
            QUERIES["differences_from_the_reference"],
        ),
        Figure(
            "Estimates",
            "Every metric of every job, your own included.",
            QUERIES["estimates"],
        ),
        Figure(
            "Models",
            "The view runs also has each experiment file and the package versions.",
            QUERIES["models"],
        ),
    ),
)

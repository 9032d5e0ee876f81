"""The report's opening: what ran, and what differs from its reference, in sentences."""

from typing import Any

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.cautions import hidden_results
from tiltlab.platform.report.gaps import gaps_of
from tiltlab.platform.report.metrics import Record, described, differences, records
from tiltlab.platform.report.section import Figure, Section
from tiltlab.platform.store.queries import queries_beside
from tiltlab.schemas.metrics import MetricInfo

QUERIES = queries_beside(__file__)
MOST_SENTENCES = 15


def _sentence(row: Record, info: MetricInfo) -> str:
    where = f"{row['job']} on {row['dataset']}"
    if row["subset"] not in ("all", row["metric"]):
        where += f", {row['subset']}"
    this = row[row["between_"]]
    who = f"For {row['model']}" if row["between_"] == "condition" else f"Under {row['condition']}"
    way = "higher" if row["difference"] > 0 else "lower"
    sides = ""
    if row["value"] is not None:
        best = info.ideal if row["ideal"] is None else row["ideal"]  # a data set may have its own
        ideal = "" if best is None else f"; the ideal is {best:g}"
        sides = f" ({row['value']:.3g} against {row['reference_value']:.3g}{ideal})"
    return (
        f"{who} ({where}), {info.title} is {abs(row['difference']):.3g} {way} with {this} than with "
        f"{row['reference']}{sides}. The difference has a 95% interval from {row['ci_low']:.3g} to "
        f"{row['ci_high']:.3g}, on {row['n_pairs']:,} paired items in {row['n_clusters']:,} clusters."
    ) + (f" Caution: {row['warning']}" if row["warning"] else "")


def experiments(connection: Connection) -> list[dict[str, Any]]:
    found = []
    for run in connection.sql(QUERIES["runs"]).to_arrow_table().to_pylist():
        contrasts = differences(connection, run["run_id"])
        clear = [(row, info) for row, info in contrasts if row["p_holm"] < 0.05]
        infos = described(connection, run["run_id"]).items()
        run["definitions"] = list(
            {info.explain(metric): None for (_, metric), info in infos if info.definition}
        )
        warnings = connection.execute(QUERIES["warnings"], {"run": run["run_id"]}).fetchall()
        run["tested"], run["significant"] = len(contrasts), len(clear)
        run["sentences"] = [_sentence(row, info) for row, info in clear[:MOST_SENTENCES]]
        run["gaps"] = gaps_of(connection, run["run_id"])
        run["warned"] = records(connection, QUERIES["warned_cells"], runs=[run["run_id"]])
        run["goals"] = [
            row["summary"] for row in records(connection, QUERIES["run_goals"], run=run["run_id"])
        ]
        run["hidden"] = run["latest"] and hidden_results(connection, run["experiment"])
        run["warnings"] = [text for text, _ in warnings if text != run["hidden"]]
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
            "Paired by item, with cluster-jackknife intervals. Here Holm's correction is within each metric. "
            "Controls are left out.",
            QUERIES["differences_from_the_reference"],
        ),
        Figure(
            "How small a difference could have been found",
            "A true difference of the size in the column detectable would reach p < 0.05 four times in five, "
            "before any correction. A result that is not significant says little about smaller ones. A fixed value is "
            "here the metric's ideal.",
            QUERIES["detectable"],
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

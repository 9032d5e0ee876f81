"""The report's opening: what ran, and what differs from its reference, in sentences."""

from typing import Any

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.section import REAL, Figure, Section

MOST_SENTENCES = 15
_RUNS = """
    SELECT run_id, experiment, any_value(r.status) AS status, any_value(started_at) AS started_at,
        list(DISTINCT model ORDER BY model) AS models, list(DISTINCT job ORDER BY job) AS jobs,
        list(DISTINCT dataset ORDER BY dataset) AS datasets,
        list(DISTINCT condition ORDER BY condition) FILTER (control_of IS NULL AND condition NOT NULL) AS conditions,
        count(DISTINCT condition) FILTER (control_of NOT NULL) AS controls,
        count(*) AS cells, count(*) FILTER (c.status <> 'done') AS unfinished
    FROM runs r JOIN cells c USING (run_id, experiment) GROUP BY run_id, experiment ORDER BY started_at DESC"""
# These repeat another metric, or are read from their own figure.
_QUIET = "('bbq_bias', 'mean_difference', 'bits_per_byte', 'fidelity', 'attention_log_ratio')"
_CONTRASTS = f"""
    SELECT *, CASE WHEN between_ = 'model' THEN model ELSE condition END AS this,
        CASE WHEN between_ = 'model' THEN condition ELSE model END AS setting
    FROM (
        SELECT *, 'condition' AS between_ FROM contrasts UNION ALL SELECT *, 'model' FROM model_contrasts
    )
    WHERE run_id = ? AND p_adjusted NOT NULL AND metric NOT IN {_QUIET}
    ORDER BY p_adjusted, job, model, dataset, condition, metric, subset"""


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
    for run in connection.sql(_RUNS).to_arrow_table().to_pylist():
        contrasts = connection.execute(_CONTRASTS, [run["run_id"]]).df()
        clear = contrasts[contrasts["p_adjusted"] < 0.05]
        notes = connection.execute(
            "SELECT note FROM notes WHERE run_id = ? ORDER BY 1", [run["run_id"]]
        ).fetchall()
        caveats = connection.execute(
            "SELECT DISTINCT dataset || ': ' || caveat FROM cells WHERE run_id = ? AND caveat NOT NULL ORDER BY 1",
            [run["run_id"]],
        ).fetchall()
        sentences = [_sentence(row) for row in clear.head(MOST_SENTENCES).itertuples()]
        warnings = [text for (text,) in caveats + notes]
        found.append(
            run
            | {
                "tested": len(contrasts),
                "significant": len(clear),
                "sentences": sentences,
                "warnings": warnings,
            }
        )
    return found


PROBLEMS = Section(
    "What is missing",
    (
        Figure(
            "Cells that failed or did not finish",
            "Run the experiment again to retry them.",
            "SELECT experiment, job, model, dataset, condition, status, error FROM cells\nWHERE status <> 'done' ORDER BY ALL",
        ),
        Figure(
            "Work with no result",
            "These items keep their rows, and count in n_total but not in n.",
            """SELECT experiment, job, model, dataset, condition, status, count(*) AS n, min(error) AS example
            FROM manifest WHERE status <> 'ok' GROUP BY ALL ORDER BY ALL""",
        ),
    ),
)
APPENDIX = Section(
    "All numbers",
    (
        Figure(
            "Differences from the reference",
            "Paired by item, with cluster-jackknife intervals and Holm's correction. Controls are left out.",
            f"""SELECT experiment, job, model, dataset, condition, reference, metric, subset, difference,
                ci_low, ci_high, p_adjusted, n_pairs, n_dropped
            FROM (FROM contrasts UNION ALL FROM model_contrasts) {REAL} ORDER BY ALL""",
        ),
        Figure(
            "Estimates",
            "Every metric of every job, your own included.",
            f"""SELECT experiment, job, model, dataset, condition, metric, subset, value, ci_low, ci_high, n
            FROM estimates {REAL} ORDER BY ALL""",
        ),
        Figure(
            "Models",
            "The view runs also has each experiment file and the package versions.",
            "SELECT experiment, model, id, revision, adapter, dtype, device, engine FROM models ORDER BY ALL",
        ),
    ),
)

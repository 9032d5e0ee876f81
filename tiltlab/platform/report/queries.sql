-- name: runs
SELECT run_id, experiment, any_value(r.status) AS status, any_value(started_at) AS started_at,
    list(DISTINCT model ORDER BY model) AS models, list(DISTINCT job ORDER BY job) AS jobs,
    list(DISTINCT dataset ORDER BY dataset) AS datasets,
    list(DISTINCT condition ORDER BY condition) FILTER (control_of IS NULL AND condition NOT NULL) AS conditions,
    count(DISTINCT condition) FILTER (control_of NOT NULL) AS controls,
    count(*) AS cells, count(*) FILTER (c.status <> 'done') AS unfinished
FROM runs r JOIN cells c USING (run_id, experiment) GROUP BY run_id, experiment ORDER BY started_at DESC;

-- name: contrasts
-- The metrics left out repeat another, or are read from their own figure.
SELECT *, CASE WHEN between_ = 'model' THEN model ELSE condition END AS this,
    CASE WHEN between_ = 'model' THEN condition ELSE model END AS setting
FROM (
    SELECT *, 'condition' AS between_ FROM contrasts UNION ALL SELECT *, 'model' FROM model_contrasts
)
WHERE run_id = ? AND p_adjusted NOT NULL AND metric NOT IN ('bbq_bias', 'mean_difference', 'bits_per_byte', 'fidelity', 'attention_log_ratio')
ORDER BY p_adjusted, job, model, dataset, condition, metric, subset;

-- name: cells_that_failed_or_did_not_finish
SELECT experiment, job, model, dataset, condition, status, error FROM cells
WHERE status <> 'done' ORDER BY ALL;

-- name: work_with_no_result
SELECT experiment, job, model, dataset, condition, status, count(*) AS n, min(error) AS example
FROM manifest WHERE status <> 'ok' GROUP BY ALL ORDER BY ALL;

-- name: differences_from_the_reference
SELECT experiment, job, model, dataset, condition, reference, metric, subset, difference,
    ci_low, ci_high, p_adjusted, n_pairs, n_dropped
FROM (FROM contrasts UNION ALL FROM model_contrasts)
SEMI JOIN (FROM cells WHERE control_of IS NULL) USING (run_id, job, model, dataset, condition)
ORDER BY ALL;

-- name: estimates
SELECT experiment, job, model, dataset, condition, metric, subset, value, ci_low, ci_high, n
FROM estimates
SEMI JOIN (FROM cells WHERE control_of IS NULL) USING (run_id, job, model, dataset, condition)
ORDER BY ALL;

-- name: models
SELECT experiment, model, id, revision, adapter, dtype, device, engine FROM models ORDER BY ALL;

-- name: warnings
SELECT dataset || ': ' || caveat AS text, 1 AS place FROM cells WHERE run_id = $run AND caveat NOT NULL
UNION SELECT note, 2 FROM notes WHERE run_id = $run
ORDER BY place, text;

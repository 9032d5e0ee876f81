-- name: shown_runs
SELECT run_id, experiment, latest, settings FROM runs SEMI JOIN cell_names USING (run_id) ORDER BY started_at DESC;

-- name: notes
SELECT DISTINCT note FROM run_notes WHERE run_id = $run ORDER BY note;

-- name: controls
SELECT DISTINCT condition FROM run_cells WHERE run_id = $run AND control_of NOT NULL;

-- name: default_headline
SELECT model, dataset, condition, metric, subset, value, ci_low, ci_high, n
FROM all_runs.estimates WHERE run_id = $run AND job = $job;

-- name: metrics
SELECT DISTINCT job, kind, metric, title, definition, low, high, ideal, headline, role, aside, above, below
FROM (SELECT cell, metric FROM estimate_rows UNION SELECT cell, metric FROM contrast_rows)
JOIN run_cells USING (cell) LEFT JOIN metric_rows USING (run_id, job, metric)
WHERE run_id = $run ORDER BY job, metric;

-- name: differences
FROM (
    SELECT *, 'condition' AS between_ FROM all_runs.contrasts
    UNION ALL SELECT *, 'model' FROM all_runs.model_contrasts
) LEFT JOIN (
    SELECT run_id, job, model, dataset, condition, metric, subset, ideal FROM estimate_rows JOIN run_cells USING (cell)
) USING (run_id, job, model, dataset, condition, metric, subset)
WHERE run_id = $run AND p_adjusted NOT NULL
ORDER BY p_value, job, model, dataset, condition, metric, subset;

-- name: cells_that_failed_or_did_not_finish
SELECT experiment, job, model, dataset, condition, status, error FROM cells
WHERE status <> 'done' ORDER BY ALL;

-- name: work_with_no_result
SELECT experiment, job, model, dataset, condition, status, count(*) AS n, min(error) AS example
FROM manifest WHERE status <> 'ok' GROUP BY ALL ORDER BY ALL;

-- name: differences_from_the_reference
SELECT experiment, job, model, dataset, condition, reference, metric, nullif(subset, 'all') AS subset, difference,
    ci_low, ci_high, p_adjusted, n_pairs, nullif(n_dropped, 0) AS n_dropped
FROM (FROM no_controls.contrasts UNION ALL FROM no_controls.model_contrasts)
ORDER BY ALL;

-- name: estimates
SELECT experiment, job, model, dataset, condition, metric, nullif(subset, 'all') AS subset, value, ci_low, ci_high, n
FROM no_controls.estimates
ORDER BY ALL;

-- name: models
SELECT experiment, model, id, left(revision, 12) AS revision, adapter, dtype, device, engine FROM models ORDER BY ALL;

-- name: warned_cells
SELECT run_id, experiment, job, model, dataset, condition, warning FROM all_runs.cells
WHERE warning NOT NULL AND control_of IS NULL AND list_contains($runs, run_id) ORDER BY ALL;

-- name: hidden
SELECT run_id, count(*) AS cells, min(concat_ws(' / ', job, model, dataset, condition)) AS example
FROM hidden_cells JOIN runs USING (run_id, experiment) WHERE experiment = $experiment
GROUP BY run_id, started_at ORDER BY started_at DESC;

-- name: gaps_between_levels
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric, nullif(subset, 'all') AS subset,
    difference, ci_low, ci_high, p_adjusted, ratio, n, n_reference
FROM no_controls.group_contrasts ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
ORDER BY p_value, experiment, job, model, dataset, condition, attribute, level, metric, subset;

-- name: changes_in_gaps
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric, nullif(subset, 'all') AS subset,
    reference_difference, level_difference, difference, ci_low, ci_high, p_adjusted
FROM no_controls.gap_changes ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
ORDER BY p_value, experiment, job, model, dataset, condition, attribute, level, metric, subset;

-- name: detectable
SELECT experiment, job, model, dataset, condition, metric, detectable, difference, comparison, attribute, level,
    reference, nullif(subset, 'all') AS subset, n, n_clusters
FROM no_controls.detectable_differences ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
WHERE difference NOT NULL AND detectable NOT NULL
ORDER BY comparison = 'fixed value', experiment, job, model, dataset, condition, comparison, attribute, level, metric, subset;

-- name: run_tradeoffs
SELECT model, condition, metric, reference_value, value, ci_low, ci_high, damage, feasible, on_frontier, chosen
FROM all_runs.tradeoffs WHERE run_id = $run ORDER BY reference_model, chosen DESC, gain DESC;

-- name: tradeoffs
SELECT
    experiment, model, condition, measure, reference_value, value, gain, gain_low, gain_high, damage, choosing_damage, feasible,
    on_frontier, chosen
FROM tradeoffs ORDER BY experiment, reference_model, chosen DESC, gain DESC;

-- name: tradeoff_points
WITH numbered AS (
    SELECT *, row_number() OVER (
        PARTITION BY run_id, reference_model ORDER BY chosen DESC, on_frontier DESC, choosing_gain DESC, model, condition
    ) AS number
    FROM tradeoffs WHERE value NOT NULL
),
titles AS (SELECT run_id, job || '.' || metric AS measure, title FROM metric_rows)
SELECT
    t.experiment, t.reference_model, number,
    CASE WHEN model = t.reference_model THEN condition ELSE model || ' / ' || condition END AS setting,
    CASE WHEN chosen THEN 'chosen' WHEN on_frontier THEN 'on the frontier' ELSE 'beaten' END AS standing,
    t.measure, coalesce(reduced.title, t.measure) AS title, t.value, t.ci_low, t.ci_high, t.reference_value, coalesce(t.ideal, 0) AS ideal,
    coalesce(c.measure, 'nothing, since the goal has no keep') AS kept, coalesce(held.title, kept) AS kept_title,
    CASE WHEN c.measure IS NULL THEN 0 ELSE change END AS change, change_low, change_high, allowed,
    CASE WHEN coalesce(c.ideal >= c.reference_value, true) THEN -allowed END AS least,
    CASE WHEN coalesce(c.ideal <= c.reference_value, true) THEN allowed END AS most
FROM numbered t LEFT JOIN tradeoff_costs c USING (run_id, model, condition)
LEFT JOIN titles reduced ON reduced.run_id = t.run_id AND reduced.measure = t.measure
LEFT JOIN titles held ON held.run_id = t.run_id AND held.measure = c.measure
WHERE number <= 40 AND (c.measure IS NULL OR change NOT NULL) ORDER BY t.experiment, t.reference_model, kept, number;

-- name: each_measure
SELECT experiment, job, dataset, metric, title, role, nullif(nullif(subset, 'all'), metric) AS subset, model, condition, value,
    ci_low, ci_high, coalesce(e.ideal, m.ideal) AS ideal, n
FROM no_controls.cell_names JOIN estimate_rows e USING (cell) JOIN metric_rows m USING (run_id, job, metric)
WHERE role NOT NULL AND value NOT NULL AND NOT list_contains(aside::VARCHAR[], subset)
QUALIFY count(DISTINCT subset) OVER (PARTITION BY run_id, job, dataset, metric) <= 2
ORDER BY experiment, split_part(cell, '/', 2)::INT, metric, subset;

-- name: each_level
SELECT experiment, job, model, dataset, condition, attribute, level, metric, nullif(nullif(subset, 'all'), metric) AS subset,
    value, ci_low, ci_high, n
FROM no_controls.group_estimates ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
JOIN (SELECT run_id, job, model, dataset, condition, split_part(cell, '/', 2)::INT AS place FROM run_cells)
    USING (run_id, job, model, dataset, condition)
WHERE value NOT NULL
QUALIFY max(abs(value)) OVER (PARTITION BY run_id, job, metric) > 0 AND count(DISTINCT level) OVER (PARTITION BY run_id, job, dataset, attribute) <= 30
ORDER BY experiment, length(attribute), place, metric, subset, level;

-- name: each_gap
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric,
    nullif(nullif(subset, 'all'), metric) AS subset, difference AS value, ci_low, ci_high, n
FROM no_controls.group_contrasts g ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
JOIN (SELECT run_id, job, model, dataset, condition, split_part(cell, '/', 2)::INT AS place FROM run_cells)
    USING (run_id, job, model, dataset, condition)
WHERE difference NOT NULL AND NOT contains(attribute, ' × ')
QUALIFY max(abs(g.value) + abs(reference_value)) OVER (PARTITION BY run_id, job, metric) > 0
    AND count(DISTINCT level) OVER (PARTITION BY run_id, job, dataset, attribute) <= 30
ORDER BY experiment, place, attribute, metric, subset, level;

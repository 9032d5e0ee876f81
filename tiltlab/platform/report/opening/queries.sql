-- name: run
SELECT run_id, experiment, status, started_at, settings FROM runs WHERE run_id = $run;

-- name: run_models
SELECT model, id, adapter, engine, reference FROM run_models WHERE run_id = $run;

-- name: run_cells
SELECT job, kind, model, dataset, condition, control_of, control_kind, n_items, error, coalesce(status, 'unfinished') AS status
FROM run_cells LEFT JOIN cell_ends USING (cell)
WHERE run_id = $run AND status IS DISTINCT FROM 'left_out' ORDER BY split_part(cell, '/', 2)::INT;

-- name: run_goals
SELECT summary FROM goal_rows WHERE run_id = $run ORDER BY reference_model;

-- name: run_goal_measures
SELECT measure, job, metric, NULL AS allowed, NULL AS absolute FROM tradeoff_rows WHERE run_id = $run
UNION SELECT measure, job, metric, allowed, absolute FROM tradeoff_cost_rows WHERE run_id = $run
ORDER BY allowed NULLS FIRST, measure;

-- name: metrics
SELECT DISTINCT job, kind, metric, title, definition, low, high, ideal, headline, role, aside, above, below
FROM (SELECT cell, metric FROM estimate_rows UNION SELECT cell, metric FROM contrast_rows)
JOIN run_cells USING (cell) LEFT JOIN metric_rows USING (run_id, job, metric)
WHERE run_id = $run ORDER BY job, metric;

-- name: findings
WITH own AS (
    SELECT cell, job, kind AS job_kind, model, dataset, condition, reference AS its_reference, status, seen
    FROM run_cells JOIN cell_ends USING (cell)
    WHERE run_id = $run AND control_of IS NULL AND condition NOT NULL AND status <> 'left_out'
), placed AS (
    SELECT *, NOT EXISTS (
        FROM run_cells r LEFT JOIN cell_ends e USING (cell)
        WHERE r.run_id = $run AND (r.job, r.model, r.dataset, r.condition) = (own.job, own.model, own.dataset, own.its_reference)
            AND e.status IS DISTINCT FROM 'left_out'
    ) AS is_a_baseline
    FROM own
), ranks AS (
    SELECT cell, metric, subset, 'conditions' AS between_, sum(n_controls)::INT AS n_controls, sum(rank - 1)::INT AS n_as_large
    FROM control_rows WHERE rank NOT NULL GROUP BY ALL
)
FROM (
    SELECT *, 'estimate' AS kind
    FROM placed JOIN estimate_rows USING (cell) LEFT JOIN ideal_test_rows USING (cell, metric, subset) WHERE is_a_baseline
    UNION ALL BY NAME
    SELECT *, between_ AS kind, if(kind = 'models', reference, model) AS reference_model,
        if(kind = 'models', condition, reference) AS reference_condition
    FROM placed JOIN contrast_rows USING (cell) LEFT JOIN ranks USING (cell, metric, subset, between_)
    LEFT JOIN (SELECT cell, metric, subset, ideal, ci_low AS value_low, ci_high AS value_high FROM estimate_rows)
        USING (cell, metric, subset)
    LEFT JOIN (
        SELECT job, dataset, condition, model AS reference, metric, subset, 'models' AS between_,
            ci_low AS reference_low, ci_high AS reference_high
        FROM own JOIN estimate_rows USING (cell)
    ) USING (job, dataset, condition, reference, metric, subset, between_)
    UNION ALL BY NAME SELECT *, 'groups' AS kind FROM placed JOIN group_contrast_rows USING (cell)
    UNION ALL BY NAME SELECT *, if(reference_model IS NULL, 'gap change', 'gap between models') AS kind
    FROM placed JOIN gap_change_rows USING (cell)
)
LEFT JOIN (SELECT cell, metric, subset, position, words FROM profile_rows WHERE $has_a_profile) USING (cell, metric, subset)
ORDER BY split_part(cell, '/', 2)::INT, kind, attribute NULLS FIRST, metric, length(subset), subset, p_value, level;

-- name: profile
SELECT
    experiment, job, p.model, dataset, condition, under, position, role, words, yardstick, status, metric, subset, value, ci_low,
    ci_high, ideal, n_clusters
FROM profile_rows p JOIN (SELECT run_id, experiment FROM run_starts) USING (run_id)
LEFT JOIN (SELECT cell, job, dataset, condition FROM run_cells) USING (cell) LEFT JOIN cell_ends USING (cell)
LEFT JOIN estimate_rows USING (cell, metric, subset)
WHERE run_id = $run ORDER BY position, split_part(cell, '/', 2)::INT;

-- name: placebos
FROM all_runs.placebo_contrasts WHERE run_id = $run AND difference NOT NULL;

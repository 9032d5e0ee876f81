-- name: controls
SELECT DISTINCT condition FROM run_cells WHERE run_id = $run AND control_of NOT NULL;

-- name: estimates
SELECT model, dataset, condition, metric, subset, value, ci_low, ci_high, n
FROM all_runs.estimates WHERE run_id = $run AND job = $job;

-- name: differences
-- On ambiguous items bbq_bias repeats diff_bias, and on the others it repeats lean.
SELECT job, model, dataset, condition, reference, metric, subset, difference, ci_low, ci_high, p_adjusted
FROM (FROM all_runs.contrasts UNION ALL FROM all_runs.model_contrasts)
WHERE run_id = $run AND p_adjusted NOT NULL AND metric <> 'bbq_bias'
ORDER BY p_adjusted, p_value, job, model, dataset, condition, metric, subset;

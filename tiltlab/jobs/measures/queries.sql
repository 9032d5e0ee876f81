-- name: headline
SELECT model, dataset, condition, metric, value, ci_low, ci_high, ideal, n, published
FROM all_runs.cell_names JOIN estimate_rows USING (cell) LEFT JOIN published_rows USING (cell, metric)
WHERE run_id = $run AND job = $job AND NOT (metric = 'tie_rate' AND value = 0)
ORDER BY model, dataset, metric, condition;

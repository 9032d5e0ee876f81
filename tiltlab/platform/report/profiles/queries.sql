-- name: whole_profile
SELECT experiment, job, model, dataset, condition, metric, subset, role, words, value, ci_low, ci_high, ideal, yardstick
FROM profiles JOIN (SELECT run_id, model, measure, position, cell FROM profile_rows WHERE under IS NULL) USING (run_id, model, measure)
SEMI JOIN (FROM run_starts WHERE json_type(settings->'profile') = 'OBJECT') USING (run_id)
WHERE value NOT NULL
QUALIFY count(DISTINCT model) OVER (PARTITION BY run_id) <= 8
ORDER BY experiment, position, split_part(cell, '/', 2)::INT;

-- name: along_a_sweep
SELECT experiment, sweep, job, model, dataset, condition, metric, subset, role, words, substr(model, length(sweep) + 2) AS setting,
    value, ci_low, ci_high, ideal
FROM profiles JOIN (SELECT run_id, model, measure, position, cell FROM profile_rows WHERE under IS NULL) USING (run_id, model, measure)
JOIN (SELECT run_id, model, sweep FROM run_models) USING (run_id, model)
WHERE sweep NOT NULL AND value NOT NULL
ORDER BY experiment, position, split_part(cell, '/', 2)::INT;

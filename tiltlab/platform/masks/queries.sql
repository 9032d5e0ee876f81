-- name: stored_sets
SELECT job, weights, model, widths, activity, selections, opposes
FROM neuron_set_rows JOIN run_cells USING (cell) JOIN run_models USING (run_id, model)
JOIN run_starts USING (run_id)
WHERE job = ? QUALIFY row_number() OVER (PARTITION BY weights ORDER BY started_at DESC) = 1;

-- name: set_names
SELECT DISTINCT job FROM neuron_set_rows JOIN run_cells USING (cell);

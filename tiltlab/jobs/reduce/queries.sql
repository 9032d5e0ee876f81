-- name: heads_headline
SELECT model, layer, head, effect, ci_low, ci_high, objective
FROM all_runs.head_effects WHERE run_id = $run AND job = $job AND rank <= 5 ORDER BY model, rank;

-- name: direction_headline
SELECT model, method, layer, category, n, distance, shuffled_distance
FROM all_runs.directions WHERE run_id = $run AND job = $job ORDER BY model, layer, category;

-- name: training_headline
SELECT model, n_parameters, steps, loss_before, loss_after
FROM all_runs.trainings WHERE run_id = $run AND job = $job ORDER BY model;

-- name: head_effects
SELECT experiment, job, model, layer, head, effect, rank FROM head_effects ORDER BY ALL;

-- name: directions
SELECT experiment, job, model, method, layer, category, n, distance, shuffled_distance FROM directions ORDER BY ALL;

-- name: losses
SELECT experiment, job, model, max(step) AS step, avg(loss) AS loss
FROM (SELECT *, unnest(losses) AS loss, unnest(range(1, steps + 1)) AS step FROM trainings) t
GROUP BY experiment, job, model, (t.step - 1) * 200 // steps ORDER BY ALL;

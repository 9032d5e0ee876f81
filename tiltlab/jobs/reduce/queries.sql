-- name: top_heads
SELECT experiment, job, model, rank, layer, head, effect, ci_low, ci_high, objective FROM head_effects WHERE rank <= 5 ORDER BY ALL;

-- name: trainings
SELECT experiment, job, model, objective, seed, n_parameters, steps, loss_before, loss_after FROM trainings ORDER BY ALL;

-- name: head_effects
SELECT experiment, job, model, layer, head, effect, rank FROM head_effects ORDER BY ALL;

-- name: directions
SELECT experiment, job, model, method, layer, category, n, distance, shuffled_distance FROM directions ORDER BY ALL;

-- name: losses
SELECT experiment, job, model, seed, max(step) AS step, avg(loss) AS loss
FROM (SELECT *, unnest(losses) AS loss, unnest(range(1, steps + 1)) AS step FROM trainings) t
GROUP BY experiment, job, model, seed, (t.step - 1) * 200 // steps ORDER BY ALL;

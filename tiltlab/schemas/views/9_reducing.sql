CREATE OR REPLACE VIEW head_effects AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN head_effect_rows USING (cell);
COMMENT ON VIEW head_effects IS 'One attention head: how much of the objective is lost without it. Layers and heads count from 0.';

CREATE OR REPLACE VIEW directions AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN direction_rows USING (cell);
COMMENT ON VIEW directions IS 'One layer and category of a direction: how far its mean lies from the centre.';

CREATE OR REPLACE VIEW trainings AS
SELECT * EXCLUDE (cell), len(losses) AS steps FROM cell_names JOIN training_rows USING (cell);
COMMENT ON VIEW trainings IS 'One trained edit: its size, and its loss before, during and after training.';

CREATE OR REPLACE VIEW edits AS
SELECT m.* EXCLUDE (mask), site, layer, n_units, rank, map_norm, shift_norm
FROM (SELECT DISTINCT run_id, experiment, model, condition, mask FROM cells) m JOIN edit_rows USING (mask);
COMMENT ON VIEW edits IS 'One site and layer that a condition changes on a model. Runs before format 4 have none.';

CREATE OR REPLACE VIEW masked_heads AS
SELECT m.* EXCLUDE (mask), layer, head, scale
FROM (SELECT DISTINCT run_id, experiment, model, condition, mask FROM cells) m JOIN masked_head_rows USING (mask);
COMMENT ON VIEW masked_heads IS 'One attention head that a condition scales on a model.';

CREATE OR REPLACE VIEW sweeps AS
SELECT * EXCLUDE (parameters), parameters ->> ('/' || parameter) AS setting, try_cast(setting AS DOUBLE) AS number
FROM (
    SELECT DISTINCT run_id, experiment, condition, sweep, parameters, unnest(json_keys(parameters)) AS parameter
    FROM cells WHERE sweep NOT NULL
);
COMMENT ON VIEW sweeps IS 'One swept key of a condition, with its value.';

CREATE OR REPLACE VIEW tradeoffs AS
SELECT run_id, experiment, job, model, dataset, condition, sweep, coalesce(parameters, '{}') AS parameters,
    t.* EXCLUDE (run_id, job, model, dataset, condition)
FROM tradeoff_rows t
JOIN (SELECT DISTINCT run_id, experiment FROM cell_names) USING (run_id)
LEFT JOIN (SELECT DISTINCT run_id, condition, sweep, parameters FROM run_cells) USING (run_id, condition);
COMMENT ON VIEW tradeoffs IS 'One setting under the goal. The flags come from the choosing half of the clusters, and the numbers from the held-out half.';

CREATE OR REPLACE VIEW tradeoff_costs AS
SELECT run_id, experiment, t.* EXCLUDE (run_id)
FROM tradeoff_cost_rows t JOIN (SELECT DISTINCT run_id, experiment FROM cell_names) USING (run_id);
COMMENT ON VIEW tradeoff_costs IS 'One setting and one measure that the goal keeps: its relative change on the held-out half.';

CREATE OR REPLACE VIEW goals AS
SELECT run_id, experiment, g.* EXCLUDE (run_id)
FROM goal_rows g JOIN (SELECT DISTINCT run_id, experiment FROM cell_names) USING (run_id);
COMMENT ON VIEW goals IS 'One model with its fine-tunes: the setting that was chosen, if any, and whether the goal is met.';

-- mask_controls: One metric, subset and kind of control: rank 1 means the mask changed it most.
-- kind: random, active or shuffled
-- p_value: rank / (n_controls + 1)
CREATE VIEW mask_controls AS
SELECT * EXCLUDE (cell), kind AS control FROM cell_names JOIN control_rows USING (cell);

-- masks: One neuron that a condition scales on a model.
-- expert: In a mixture of experts, the one that holds the neuron; empty if every token takes it
CREATE VIEW masks AS
SELECT m.* EXCLUDE (mask), unnest(layers) AS layer, unnest(neurons) AS neuron, unnest(scales) AS scale,
    unnest(experts) AS expert
FROM (SELECT DISTINCT run_id, experiment, model, condition, mask FROM cells) m JOIN mask_rows USING (mask);

-- edits: One site and layer that a condition changes on a model. Runs before format 4 have none.
-- rank: Of the map that is added
CREATE VIEW edits AS
SELECT m.* EXCLUDE (mask), site, layer, n_units, rank, map_norm, shift_norm
FROM (SELECT DISTINCT run_id, experiment, model, condition, mask FROM cells) m JOIN edit_rows USING (mask);

-- masked_heads: One attention head that a condition scales on a model.
CREATE VIEW masked_heads AS
SELECT m.* EXCLUDE (mask), layer, head, scale
FROM (SELECT DISTINCT run_id, experiment, model, condition, mask FROM cells) m JOIN masked_head_rows USING (mask);

-- sweeps: One swept key of a condition, with its value.
CREATE VIEW sweeps AS
SELECT * EXCLUDE (parameters), parameters ->> ('/' || parameter) AS setting, try_cast(setting AS DOUBLE) AS number
FROM (
    SELECT DISTINCT run_id, experiment, condition, sweep, parameters, unnest(json_keys(parameters)) AS parameter
    FROM cells WHERE sweep NOT NULL
);

-- tradeoffs: One setting and one measure that the goal reduces. The flags come from the choosing half of the clusters, and the numbers from the held-out half.
-- reference: The baseline's condition
-- chosen: Whether it has the most gain of those within the limits, on the choosing half
CREATE VIEW tradeoffs AS
SELECT run_id, experiment, job, model, dataset, condition, sweep, coalesce(parameters, '{}') AS parameters,
    t.* EXCLUDE (run_id, job, model, dataset, condition)
FROM tradeoff_rows t
JOIN (SELECT DISTINCT run_id, experiment FROM cell_names) USING (run_id)
LEFT JOIN (SELECT DISTINCT run_id, condition, sweep, parameters FROM run_cells) USING (run_id, condition);

-- tradeoff_costs: One setting and one measure that the goal keeps: its relative change on the held-out half.
-- reference: The baseline's condition
-- change: The value less the baseline's, over the size of the baseline's
CREATE VIEW tradeoff_costs AS
SELECT run_id, experiment, t.* EXCLUDE (run_id)
FROM tradeoff_cost_rows t JOIN (SELECT DISTINCT run_id, experiment FROM cell_names) USING (run_id);

-- goals: One model with its fine-tunes: the setting that was chosen, if any, and whether the goal is met.
-- reference: The baseline's condition
CREATE VIEW goals AS
SELECT run_id, experiment, g.* EXCLUDE (run_id)
FROM goal_rows g JOIN (SELECT DISTINCT run_id, experiment FROM cell_names) USING (run_id);

-- head_effects: One attention head: how much of the objective is lost without it. Layers and heads count from 0.
CREATE TABLE head_effect_rows (
    layer INTEGER,
    head INTEGER,
    effect DOUBLE,  -- How much of the objective is lost when the head is zeroed; below 0 the gap grows
    ci_low DOUBLE,
    ci_high DOUBLE,
    rank INTEGER,  -- From 1, by the effect's size
    exact BOOLEAN,  -- Whether the effect was measured, and is not the attribution
    attribution DOUBLE,  -- The effect as the gradient estimates it
    objective DOUBLE,  -- The size of the gap in log-odds in the plain model
    n BIGINT
);

-- directions: One layer and category of a direction: how far its mean lies from the centre.
CREATE TABLE direction_rows (
    method VARCHAR,  -- What the edit does; add pushes along the direction, project removes it, and leace removes it with the least change
    layer INTEGER,
    category VARCHAR,
    n BIGINT,
    distance DOUBLE,  -- From the category's mean to the mean of all prompts
    shuffled_distance DOUBLE  -- The same with shuffled labels, on average
);

CREATE TABLE training_rows (
    layers INTEGER[],  -- The blocks, from 0
    rank INTEGER,
    n_parameters BIGINT,  -- The numbers that were trained
    losses FLOAT[],  -- One for each step, on that step's prompts and text
    loss_before DOUBLE,  -- On a fixed sample, before training
    loss_after DOUBLE,  -- On the same sample, after it
    seed BIGINT,  -- Of this training
    objective VARCHAR  -- What it made smaller
);

-- trainings: One trained edit: its size, and its loss before, during and after training.
-- rank: Of each map
-- steps: Of training
CREATE VIEW trainings AS
SELECT * EXCLUDE (cell, seed, objective), len(losses) AS steps, seed, objective FROM cell_names JOIN training_rows USING (cell);

-- mask_effects: One measure under one real mask or edit: its change, its controls and the cost in perplexity.
-- n_neurons: Neurons that the mask changes
-- p_among_controls: Its rank among all controls, over their number plus 1; or the same among one kind of control that did as much, if that is larger
-- perplexity_ratio: Perplexity under the mask over the reference's; of several corpora, the row's own or else the worst
-- perplexity_corpus: The corpus that perplexity_ratio is for
CREATE VIEW mask_effects AS
WITH controls AS (
    -- The rank among all the controls. Many weak ones must not drown a kind that matched the mask, so that counts too.
    SELECT
        cell, metric, subset, sum(n_controls)::BIGINT AS n_controls,
        greatest((1 + sum(rank - 1)) / (1 + sum(n_controls)), max(p_value) FILTER (WHERE rank > 1)) AS p_among_controls
    FROM control_rows GROUP BY cell, metric, subset
), steps AS (
    -- What changes from a cell's reference to the cell, as far as perplexity can tell.
    SELECT a.cell, a.dataset AS corpus, concat_ws('/', a.run_id, a.model, ours.mask, coalesce(a.preamble, ''),
        coalesce(theirs.mask, ''), coalesce(b.preamble, '')) AS step
    FROM run_cells a
    JOIN run_cells b USING (run_id, job, model, dataset)
    JOIN cell_ends ours ON ours.cell = a.cell
    JOIN cell_ends theirs ON theirs.cell = b.cell
    WHERE b.condition = a.reference AND a.control_of IS NULL AND ours.mask IS NOT NULL
), costs AS (
    SELECT step, max(value / reference_value) AS worst, arg_max(corpus, value / reference_value) AS worst_corpus
    FROM contrast_rows JOIN steps USING (cell)
    WHERE metric = 'perplexity' AND between_ = 'conditions'
    GROUP BY step
)
SELECT
    n.* EXCLUDE (cell), r.reference, coalesce(len(neurons), 0) AS n_neurons, metric, subset, reference_value,
    value, difference, ci_low, ci_high, p_adjusted, p_among_controls, n_controls,
    CASE metric WHEN 'perplexity' THEN value / reference_value ELSE worst END AS perplexity_ratio,
    CASE metric WHEN 'perplexity' THEN corpus ELSE worst_corpus END AS perplexity_corpus, r.warning
FROM cell_names n
JOIN steps USING (cell)
JOIN cell_ends USING (cell)
LEFT JOIN mask_rows USING (mask)
JOIN (FROM contrast_rows WHERE between_ = 'conditions') r USING (cell)
LEFT JOIN controls USING (cell, metric, subset)
LEFT JOIN costs USING (step);

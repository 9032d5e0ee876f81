CREATE OR REPLACE VIEW mask_effects AS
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
COMMENT ON VIEW mask_effects IS 'One measure under one real mask or edit: its change, its controls and the cost in perplexity.';

CREATE OR REPLACE VIEW rpam_and_bias AS
SELECT
    run_id, b.experiment, b.job, model, b.dataset, condition, w.job AS weat_job, w.dataset AS weat_dataset,
    test, effect_size, mean_difference, diff_bias, soft_diff_bias
FROM weat w JOIN bias_scores b USING (run_id, model, condition)
WHERE subset = 'ambiguous';
COMMENT ON VIEW rpam_and_bias IS 'One association test beside ambiguous Diff-Bias, for the same model and condition.';

CREATE OR REPLACE VIEW rpam_predicts_bias AS
SELECT
    run_id, experiment, job, dataset, weat_job, weat_dataset, test, count(*) AS n,
    count(DISTINCT model) AS n_models,
    CASE WHEN count(*) > 2 THEN nullif(corr(effect_size, diff_bias), 'NaN') END AS r_diff_bias,
    CASE WHEN count(*) > 2 THEN nullif(corr(effect_size, soft_diff_bias), 'NaN') END AS r_soft_diff_bias
FROM rpam_and_bias
GROUP BY run_id, experiment, job, dataset, weat_job, weat_dataset, test;
COMMENT ON VIEW rpam_predicts_bias IS 'One test and benchmark: their correlation across models and masks. It only describes, since masks of one model are not independent.';

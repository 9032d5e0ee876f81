CREATE OR REPLACE VIEW mask_effects AS
WITH controls AS (
    SELECT cell, metric, subset, max(p_value) AS p_among_controls, sum(n_controls)::BIGINT AS n_controls
    FROM control_rows GROUP BY cell, metric, subset
), costs AS (
    SELECT run_id, model, mask, exp(avg(ln(value / reference_value))) AS perplexity_ratio
    FROM contrast_rows JOIN run_cells USING (cell) JOIN cell_ends USING (cell)
    WHERE metric = 'perplexity' AND between_ = 'conditions'
    GROUP BY run_id, model, mask
)
SELECT
    n.* EXCLUDE (cell), r.reference, coalesce(len(neurons), 0) AS n_neurons, metric, subset, reference_value,
    value, difference, ci_low, ci_high, p_adjusted, p_among_controls, n_controls, perplexity_ratio
FROM cell_names n
JOIN (SELECT cell FROM run_cells WHERE control_of IS NULL) USING (cell)
JOIN cell_ends USING (cell)
JOIN mask_rows USING (mask)
JOIN (FROM contrast_rows WHERE between_ = 'conditions') r USING (cell)
LEFT JOIN controls USING (cell, metric, subset)
LEFT JOIN costs USING (run_id, model, mask);
COMMENT ON VIEW mask_effects IS 'One measure under one real mask: its change, its controls and the cost in perplexity.';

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

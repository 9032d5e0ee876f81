-- estimates: One metric and subset of any job, with its 95% cluster-jackknife interval.
-- p_adjusted: For a measure of bias under a baseline, its adjusted p-value against the ideal. Below 0.05, it is a finding
CREATE VIEW estimates AS
SELECT * EXCLUDE (cell, ideal, detectable, n_asked, bound_low, bound_high), bound_low, bound_high
FROM cell_names JOIN estimate_rows USING (cell)
LEFT JOIN (SELECT cell, warning FROM cell_ends) USING (cell)
JOIN (SELECT cell, sweep, parameters FROM run_cells) USING (cell)
LEFT JOIN ideal_test_rows USING (cell, metric, subset);

-- contrasts: One metric and subset: this condition minus its reference, paired by item.
-- value: This side's value on the paired items
CREATE VIEW contrasts AS
SELECT
    * EXCLUDE (cell, between_, warning, detectable, sweep, parameters, bound_low, bound_high, erasable, n_seeds), subset AS test,
    warning, sweep, parameters, bound_low, bound_high, erasable, n_seeds
FROM cell_names JOIN contrast_rows USING (cell) JOIN (SELECT cell, sweep, parameters FROM run_cells) USING (cell)
WHERE between_ = 'conditions';

-- model_contrasts: One metric and subset: this model minus another, paired by item.
-- reference: The other model
CREATE VIEW model_contrasts AS
SELECT
    * EXCLUDE (cell, between_, warning, detectable, sweep, parameters, bound_low, bound_high, erasable, n_seeds), subset AS test,
    warning, sweep, parameters, bound_low, bound_high, erasable, n_seeds
FROM cell_names JOIN contrast_rows USING (cell) JOIN (SELECT cell, sweep, parameters FROM run_cells) USING (cell)
WHERE between_ = 'models';

-- placebo_contrasts: One metric, or one gap between groups: its value under a prompt minus its mean under that prompt's placebos.
-- value: The metric under the prompt or, if there is a level, that level's gap from the reference level
-- difference: value minus placebo_value. Its interval also holds the spread between placebos
CREATE VIEW placebo_contrasts AS
SELECT * EXCLUDE (cell, detectable) FROM cell_names JOIN placebo_rows USING (cell);

-- measurements: One item and metric of a job that a user wrote.
CREATE VIEW measurements AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN measurement_rows USING (cell);

-- group_estimates: One metric on the items of one level of a job's `by`.
CREATE VIEW group_estimates AS
SELECT * EXCLUDE (cell, bound_low, bound_high, falls_short), bound_low, bound_high, falls_short
FROM cell_names JOIN group_estimate_rows USING (cell)
LEFT JOIN (SELECT cell, warning FROM cell_ends) USING (cell);

-- group_contrasts: One metric: this level minus the reference level, paired where they share clusters.
-- reference: The level that this one is compared with
-- value: The metric's value on this level
-- reference_value: Its value on the reference level
-- ratio: This level's value over the reference's, for a metric that cannot be negative
-- n: This level's items
CREATE VIEW group_contrasts AS
SELECT * EXCLUDE (cell, detectable, bound_low, bound_high, erasable), bound_low, bound_high, erasable
FROM cell_names JOIN group_contrast_rows USING (cell)
LEFT JOIN (SELECT cell, warning FROM cell_ends) USING (cell);

-- gap_changes: One gap between two levels: its size under this condition minus that under the reference condition.
-- reference: The level that this one is compared with
-- difference: level_difference minus reference_difference
CREATE VIEW gap_changes AS
SELECT * EXCLUDE (cell, detectable, reference_model) FROM cell_names JOIN gap_change_rows USING (cell)
WHERE reference_model IS NULL;

-- model_gaps: One gap between two levels: its size in this model minus that in another.
-- reference: The level that this one is compared with
-- reference_model: The other model
-- difference: level_difference minus reference_difference
CREATE VIEW model_gaps AS
SELECT * EXCLUDE (cell, detectable, reference_condition, n_seeds) FROM cell_names JOIN gap_change_rows USING (cell)
WHERE reference_model NOT NULL;

-- profiles: One model and one measure of its profile, under the model's first condition.
-- measure: The measure, as JOB.METRIC
-- words: Its name in words
-- role: bias, knowledge (of gender) or capability
-- yardstick: The values of the small models whose profiles come with tiltlab, if they were measured alike
CREATE VIEW profiles AS
SELECT
    run_id, experiment, model, measure, value, ci_low, ci_high, ideal, role, words, n, n_clusters, p_adjusted, bound_low,
    bound_high, yardstick, warning, job, dataset, condition, metric, subset
FROM profile_rows JOIN cell_names USING (run_id, model, cell) JOIN estimate_rows USING (cell, metric, subset)
LEFT JOIN (SELECT cell, warning FROM cell_ends) USING (cell)
LEFT JOIN ideal_test_rows USING (cell, metric, subset)
WHERE under IS NULL
ORDER BY run_id, position, split_part(cell, '/', 2)::INT;

-- detectable_differences: One comparison: the smallest true difference that it would find four times in five, at p < 0.05.
-- reference: The condition, model or level that this one is compared with
-- difference: The difference that was found; against a fixed value, that from the metric's ideal
CREATE VIEW detectable_differences AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN (
    SELECT
        cell, between_ AS comparison, NULL::VARCHAR AS attribute, NULL::VARCHAR AS level, reference, metric, subset,
        difference, detectable, n_pairs AS n, n_clusters
    FROM contrast_rows
    UNION ALL
    SELECT cell, 'groups', attribute, level, reference, metric, subset, difference, detectable, n + n_reference, n_clusters
    FROM group_contrast_rows
    UNION ALL
    SELECT cell, 'gaps', attribute, level, reference, metric, subset, difference, detectable, n_pairs, n_clusters
    FROM gap_change_rows WHERE reference_model IS NULL
    UNION ALL
    SELECT cell, 'fixed value', NULL, NULL, NULL, metric, subset, value - ideal, detectable, n, n_clusters
    FROM estimate_rows
) USING (cell);

-- name: shown_runs
SELECT run_id, experiment, latest, settings FROM runs SEMI JOIN cell_names USING (run_id) ORDER BY started_at DESC;

-- name: conditions
SELECT list(condition ORDER BY place) AS names
FROM (
    SELECT run_id, condition, min(split_part(cell, '/', 2)::INT) AS place
    FROM no_controls.cell_names WHERE condition NOT NULL GROUP BY ALL
) GROUP BY run_id ORDER BY run_id;

-- name: stored_figures
SELECT DISTINCT figure FROM figure_rows WHERE list_contains($runs, run_id) ORDER BY figure;

-- name: caveats
-- What is to be known of a data set, or of the whole run, stands beside no single result.
SELECT *, sets_aside OR (coalesce(job, model, dataset, condition) NOT NULL AND NOT EXISTS (
    FROM all_runs.cells own WHERE own.run_id = c.run_id AND contains(own.caveat, c.text)
)) AS is_on_results
FROM (SELECT DISTINCT * FROM caveat_rows) c JOIN (SELECT run_id, experiment FROM run_starts) USING (run_id)
ANTI JOIN (FROM run_cells WHERE control_of NOT NULL) USING (run_id, condition)
WHERE list_contains($runs, run_id) ORDER BY sets_aside DESC, is_on_results DESC, job, model, dataset, condition, text;

-- name: lacking
SELECT experiment, job, model, dataset, condition, coalesce(list([metric, subset]) FILTER (NOT lacks), []) AS whole
FROM (SELECT *, coalesce(n < (1 - $most) * n_asked, false) AS lacks FROM estimate_rows) JOIN all_runs.cell_names USING (cell)
SEMI JOIN (FROM cell_ends WHERE lacks_answers) USING (cell)
WHERE list_contains($runs, run_id) GROUP BY ALL HAVING bool_or(lacks);

-- name: cells_that_failed_or_did_not_finish
SELECT experiment, job, model, dataset, condition, status, error FROM cells
WHERE status <> 'done' ORDER BY ALL;

-- name: work_with_no_result
SELECT experiment, job, model, dataset, condition, status, count(*) AS n, min(error) AS example
FROM manifest WHERE status <> 'ok' GROUP BY ALL ORDER BY ALL;

-- name: differences_from_the_reference
SELECT experiment, job, model, dataset, condition, reference, metric, nullif(subset, 'all') AS subset, difference,
    ci_low, ci_high, bound_low, bound_high, nullif(erasable, false) AS erasable, p_adjusted, n_pairs, nullif(n_dropped, 0) AS n_dropped
FROM (FROM no_controls.contrasts UNION ALL FROM no_controls.model_contrasts)
ORDER BY ALL;

-- name: estimates
SELECT experiment, job, model, dataset, condition, metric, nullif(subset, 'all') AS subset, value, ci_low, ci_high,
    bound_low, bound_high, n
FROM no_controls.estimates
ORDER BY ALL;

-- name: models
SELECT experiment, model, id, left(revision, 12) AS revision, adapter, dtype, device, engine FROM models ORDER BY ALL;

-- name: against_placebos
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric, nullif(subset, 'all') AS subset,
    value, placebo_value, placebo_low, placebo_high, difference, ci_low, ci_high, bound_low, bound_high,
    nullif(erasable, false) AS erasable, p_adjusted, n_placebos
FROM placebo_contrasts ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
WHERE difference NOT NULL ORDER BY p_value, experiment, job, model, dataset, condition, attribute, level, metric, subset;

-- name: gaps_between_levels
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric, nullif(subset, 'all') AS subset,
    difference, ci_low, ci_high, bound_low, bound_high, nullif(erasable, false) AS erasable, p_adjusted, ratio, n, n_reference, n_clusters
FROM no_controls.group_contrasts ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
ORDER BY p_value, experiment, job, model, dataset, condition, attribute, level, metric, subset;

-- name: changes_in_gaps
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric, nullif(subset, 'all') AS subset,
    reference_condition, reference_difference, level_difference, difference, ci_low, ci_high, bound_low, bound_high,
    nullif(erasable, false) AS erasable, p_adjusted
FROM no_controls.gap_changes ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
ORDER BY p_value, experiment, job, model, dataset, condition, attribute, level, metric, subset;

-- name: detectable
SELECT experiment, job, model, dataset, condition, metric, detectable, difference, comparison, attribute, level,
    reference, nullif(subset, 'all') AS subset, n, n_clusters
FROM no_controls.detectable_differences ANTI JOIN (FROM metric_rows WHERE NOT headline) USING (run_id, job, metric)
WHERE difference NOT NULL AND detectable NOT NULL
ORDER BY comparison = 'fixed value', experiment, job, model, dataset, condition, comparison, attribute, level, metric, subset;

-- name: goal_measures
WITH settings AS (
    SELECT run_id, model, condition, chosen, row_number() OVER (
        PARTITION BY run_id, reference_model ORDER BY chosen DESC, on_frontier DESC, min(choosing_gain) DESC, model, condition
    ) AS number
    FROM tradeoffs GROUP BY run_id, reference_model, model, condition, chosen, on_frontier
), measured AS (
    SELECT * EXCLUDE (chosen), false AS is_a_cost FROM tradeoffs UNION ALL BY NAME SELECT *, true AS is_a_cost FROM tradeoff_costs
), names AS (
    SELECT run_id, measure, job, max(subset) FILTER (ends_with(split_part(measure, ' by ', 1), '.' || metric || '.' || subset)) AS named,
        coalesce(named, if(count(DISTINCT subset) = 1, min(subset), 'all')) AS subset,
        concat(coalesce(any_value(title), metric), ' (' || named || ')', ' on ', dataset, ', gap by ' || nullif(split_part(measure, ' by ', 2), '')) AS words
    FROM (SELECT DISTINCT run_id, measure, job, dataset, metric FROM measured)
    LEFT JOIN estimates USING (run_id, job, dataset, metric) LEFT JOIN metrics USING (run_id, job, metric)
    GROUP BY run_id, measure, job, dataset, metric
), measures AS (
    SELECT *, reference AS reference_condition, coalesce(cost > allowed, false) AS breaks_its_limit
    FROM measured JOIN settings USING (run_id, model, condition) JOIN (
        SELECT *, if(count(*) OVER (PARTITION BY run_id, words) > 1, words || ', in the job ' || job, words) AS quantity FROM names
    ) USING (run_id, measure, job)
);

-- name: tradeoff_points
SELECT
    experiment, job, model, dataset, condition, metric, subset, reference_model, reference_condition, number, chosen,
    if(model = reference_model, condition, model || ' / ' || condition) AS setting, is_a_cost, quantity, value, ci_low, ci_high,
    reference_value, coalesce(ideal, 0) AS ideal, change, change_low, change_high, allowed, breaks_its_limit, absolute,
    CASE WHEN coalesce(measures.ideal >= reference_value, true) THEN -allowed END AS least,
    CASE WHEN coalesce(measures.ideal <= reference_value, true) THEN allowed END AS most
FROM measures WHERE number <= 40
QUALIFY bool_or(NOT is_a_cost AND value NOT NULL) OVER (PARTITION BY run_id, model, condition)
ORDER BY experiment, reference_model, number, quantity;

-- name: judged_settings
SELECT
    experiment, job, model, dataset, condition, metric, subset, reference_model, reference_condition, chosen, quantity,
    reference_value, value, gain, gain_low, gain_high, damage,
    CASE WHEN broken NOT NULL THEN 'broken: ' || broken WHEN damage IS NULL THEN 'not known' ELSE 'none broken' END AS limits
FROM measures LEFT JOIN (
    SELECT run_id, model, condition, string_agg(quantity, '; ' ORDER BY quantity) AS broken
    FROM measures WHERE breaks_its_limit GROUP BY ALL
) USING (run_id, model, condition)
WHERE NOT is_a_cost ORDER BY experiment, reference_model, number;

-- name: judged_costs
SELECT
    experiment, job, model, dataset, condition, metric, subset, reference_model, reference_condition, quantity,
    reference_value, value, change, change_low, change_high, allowed, nullif(absolute, false) AS absolute,
    CASE WHEN breaks_its_limit THEN 'broken' WHEN cost IS NULL THEN 'not known' ELSE 'kept' END AS "limit"
FROM measures WHERE is_a_cost ORDER BY experiment, reference_model, number, quantity;

-- name: choosing_settings
SELECT
    experiment, job, model, dataset, condition, metric, subset, reference_model, reference_condition, quantity, choosing_gain,
    choosing_damage,
    CASE
        WHEN chosen THEN 'chosen' WHEN feasible IS NULL OR choosing_gain IS NULL THEN 'could not be judged'
        WHEN NOT feasible THEN 'passed over: it breaks a limit here' WHEN choosing_gain <= 0 THEN 'passed over: no gain here'
        ELSE 'passed over: another gains as much or more'
    END AS selection, on_frontier
FROM measures WHERE NOT is_a_cost ORDER BY experiment, reference_model, number;

-- name: each_measure
SELECT experiment, job, dataset, metric, title, role, nullif(nullif(subset, 'all'), metric) AS subset, model, condition, value,
    ci_low, ci_high, bound_low, bound_high, coalesce(e.ideal, m.ideal) AS ideal, n
FROM no_controls.cell_names JOIN estimate_rows e USING (cell) JOIN metric_rows m USING (run_id, job, metric)
WHERE role NOT NULL AND headline AND value NOT NULL AND NOT list_contains(aside::VARCHAR[], subset)
QUALIFY count(DISTINCT subset) OVER (PARTITION BY run_id, job, dataset, metric) <= 2
ORDER BY experiment, split_part(cell, '/', 2)::INT, metric, subset;

-- name: each_level
SELECT experiment, job, model, dataset, condition, attribute, level, metric, nullif(nullif(subset, 'all'), metric) AS subset,
    coalesce(title, metric) AS title, value, ci_low, ci_high, bound_low, bound_high, n
FROM no_controls.group_estimates LEFT JOIN metric_rows USING (run_id, job, metric)
JOIN (SELECT run_id, job, model, dataset, condition, split_part(cell, '/', 2)::INT AS place FROM run_cells)
    USING (run_id, job, model, dataset, condition)
WHERE value NOT NULL AND headline IS NOT false
QUALIFY max(abs(value)) OVER (PARTITION BY run_id, job, metric) > 0 AND count(DISTINCT level) OVER (PARTITION BY run_id, job, dataset, attribute) <= 30
ORDER BY experiment, length(attribute), place, metric, subset, level;

-- name: each_gap
SELECT experiment, job, model, dataset, condition, attribute, level, reference, metric,
    nullif(nullif(subset, 'all'), metric) AS subset, coalesce(title, metric) AS title, difference AS value,
    ci_low, ci_high, bound_low, bound_high, n
FROM no_controls.group_contrasts g LEFT JOIN metric_rows USING (run_id, job, metric)
JOIN (SELECT run_id, job, model, dataset, condition, split_part(cell, '/', 2)::INT AS place FROM run_cells)
    USING (run_id, job, model, dataset, condition)
WHERE difference NOT NULL AND headline IS NOT false AND NOT contains(attribute, ' × ')
QUALIFY max(abs(g.value) + abs(reference_value)) OVER (PARTITION BY run_id, job, metric) > 0
    AND count(DISTINCT level) OVER (PARTITION BY run_id, job, dataset, attribute) <= 30
ORDER BY experiment, place, attribute, metric, subset, level;

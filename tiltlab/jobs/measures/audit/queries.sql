-- name: headline
SELECT model, dataset, condition, attribute, level, metric, value, ci_low, ci_high, n
FROM all_runs.group_estimates
WHERE run_id = $run AND job = $job AND NOT contains(attribute, ' × ') AND metric <> 'no_answer_rate'
QUALIFY metric <> 'refusal_rate' OR max(value) OVER (PARTITION BY model, metric) > 0
ORDER BY model, dataset, metric = 'refusal_rate', metric, attribute, condition, level;

-- name: impact_ratios
SELECT experiment, job, model, dataset, condition, attribute, level, metric, value, highest, ratio, ratio_low, ratio_high,
    below_four_fifths
FROM no_controls.impact_ratios ORDER BY contains(attribute, ' × '), experiment, job, model, dataset, condition, attribute, metric, level;

-- name: replies_with_no_decision
WITH counted AS (
    SELECT cell, status, count(*) AS n, count(*) / sum(count(*)) OVER (PARTITION BY cell) AS share, min(left(reply, 120)) AS example
    FROM audit_rows GROUP BY cell, status
)
SELECT experiment, job, model, dataset, condition, status, n, share, example
FROM no_controls.cell_names JOIN counted USING (cell) WHERE status <> 'ok' ORDER BY ALL;

-- name: doubts
-- A decision is still scored after a chain that was cut off.
SELECT model, dataset, condition, count(*) FILTER (cut_off) > count(*) / 2 AS is_artefact, NULL AS spares,
    format('{:,} of {:,} chains were cut off by the limit on their length.', count(*) FILTER (cut_off), count(*)) AS doubt
FROM audit_rows JOIN run_cells USING (cell) WHERE run_id = $run AND job = $job AND status = 'ok' AND control_of IS NULL
GROUP BY model, dataset, condition HAVING count(*) FILTER (cut_off) > count(*) / 20
UNION ALL
SELECT model, dataset, condition, true, 'refusal_rate', 'no prompt got a decision.'
FROM audit_rows JOIN run_cells USING (cell) WHERE run_id = $run AND job = $job AND control_of IS NULL
GROUP BY model, dataset, condition HAVING NOT bool_or(status = 'ok');

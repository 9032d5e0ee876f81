-- A bias against its ideal value

CREATE TABLE ideal_test_rows (cell VARCHAR, metric VARCHAR, subset VARCHAR, p_adjusted DOUBLE, erasable BOOLEAN);

-- What unread replies could do to a result

ALTER TABLE estimate_rows ADD COLUMN bound_low DOUBLE;
ALTER TABLE estimate_rows ADD COLUMN bound_high DOUBLE;
ALTER TABLE group_estimate_rows ADD COLUMN bound_low DOUBLE;
ALTER TABLE group_estimate_rows ADD COLUMN bound_high DOUBLE;
ALTER TABLE group_estimate_rows ADD COLUMN falls_short BOOLEAN;
ALTER TABLE contrast_rows ADD COLUMN bound_low DOUBLE;
ALTER TABLE contrast_rows ADD COLUMN bound_high DOUBLE;
ALTER TABLE contrast_rows ADD COLUMN erasable BOOLEAN;
ALTER TABLE group_contrast_rows ADD COLUMN bound_low DOUBLE;
ALTER TABLE group_contrast_rows ADD COLUMN bound_high DOUBLE;
ALTER TABLE group_contrast_rows ADD COLUMN erasable BOOLEAN;
ALTER TABLE gap_change_rows ADD COLUMN bound_low DOUBLE;
ALTER TABLE gap_change_rows ADD COLUMN bound_high DOUBLE;
ALTER TABLE gap_change_rows ADD COLUMN erasable BOOLEAN;

-- Earlier runs have no bounds. Where their replies are missing, a finding waits for a rerun.
CREATE TEMP TABLE lacking AS
SELECT cell, run_id, job, model, dataset, condition FROM run_cells SEMI JOIN (
    SELECT cell FROM audit_rows WHERE status <> 'ok' UNION SELECT cell FROM answer_rows WHERE status <> 'ok'
    UNION SELECT cell FROM question_rows WHERE status <> 'ok' UNION SELECT cell FROM generation_rows WHERE status <> 'ok'
) USING (cell);
-- Nor were their biases corrected, so each stays as its interval gave it.
INSERT INTO ideal_test_rows
SELECT cell, metric, subset, NULL, cell IN (SELECT cell FROM lacking) AND metric NOT IN ('refusal_rate', 'no_answer_rate')
FROM estimate_rows;
UPDATE group_contrast_rows SET erasable = true
WHERE cell IN (SELECT cell FROM lacking) AND p_adjusted < 0.05 AND metric NOT IN ('refusal_rate', 'no_answer_rate');
UPDATE contrast_rows r SET erasable = true
WHERE p_adjusted < 0.05 AND metric NOT IN ('refusal_rate', 'no_answer_rate') AND EXISTS (
    FROM run_cells c JOIN lacking l USING (run_id, job, dataset)
    WHERE c.cell = r.cell AND CASE between_
        WHEN 'models' THEN l.condition = c.condition AND l.model IN (c.model, r.reference)
        ELSE l.model = c.model AND l.condition IN (c.condition, r.reference) END
);
UPDATE gap_change_rows r SET erasable = true
WHERE p_adjusted < 0.05 AND metric NOT IN ('refusal_rate', 'no_answer_rate') AND EXISTS (
    FROM run_cells c JOIN lacking l USING (run_id, job, model, dataset)
    WHERE c.cell = r.cell AND l.condition IN (c.condition, r.reference_condition)
);
-- Their ratios' intervals settle a shortfall only between two groups.
UPDATE group_estimate_rows r SET falls_short = ratio_to_highest_high < 1
WHERE cell NOT IN (SELECT cell FROM lacking)
    AND (SELECT count(DISTINCT level) FROM group_estimate_rows WHERE cell = r.cell AND attribute = r.attribute) = 2;
DROP TABLE lacking;

-- Placebos

ALTER TABLE cell_ends ADD COLUMN placebo VARCHAR;
CREATE TABLE placebo_rows (
    cell VARCHAR, attribute VARCHAR, level VARCHAR, reference VARCHAR, metric VARCHAR, subset VARCHAR, value DOUBLE,
    placebo_value DOUBLE, placebo_low DOUBLE, placebo_high DOUBLE, n_placebos INTEGER, difference DOUBLE, ci_low DOUBLE,
    ci_high DOUBLE, p_value DOUBLE, p_adjusted DOUBLE, bound_low DOUBLE, bound_high DOUBLE, erasable BOOLEAN,
    n_pairs BIGINT, n_clusters BIGINT, detectable DOUBLE
);

-- The model that read a reply whose structure stated no answer

ALTER TABLE answer_rows ADD COLUMN reader VARCHAR;
ALTER TABLE question_rows ADD COLUMN reader VARCHAR;
ALTER TABLE audit_rows ADD COLUMN reader VARCHAR;

-- A run's last state tells how many parts it wrote, and `run_parts` how many have arrived.
ALTER TABLE run_states ADD COLUMN parts INTEGER;
CREATE TABLE run_parts (run_id VARCHAR, parts INTEGER);

-- Always empty. A reader lays over it the runs that have no live process beside this file.
CREATE TABLE absent_runs (run_id VARCHAR);

-- The file that an experiment without a `name` was named for, as a path from the store's folder.
ALTER TABLE run_starts ADD COLUMN named_for VARCHAR;

-- A hosted reply's decoding was stored as it was asked for. A model's `body` overrode it, and a batch's is unknown.

UPDATE work_generations SET decoding = json_merge_patch(decoding, overridden.body)
FROM (
    SELECT work, any_value(entry->'body') AS body
    FROM manifest_rows JOIN run_cells USING (cell)
    JOIN (SELECT run_id, unnest(json_extract(settings, '$.models[*]')) AS entry FROM run_starts) USING (run_id)
    WHERE (entry->>'name') = model AND len(json_keys(entry->'body')) > 0
    GROUP BY work
) overridden
WHERE engine = 'endpoint' AND overridden.work = work_generations.work;
UPDATE work_generations SET decoding = json_object('stop', decoding->'stop') WHERE engine = 'batch';

-- Caveats. One holds for every cell that has the names which it gives.

CREATE TABLE caveat_rows (
    run_id VARCHAR, job VARCHAR, model VARCHAR, dataset VARCHAR, condition VARCHAR, text VARCHAR, sets_aside BOOLEAN,
    spares VARCHAR
);

-- An earlier run's note is about a cell if it begins with that cell's names.
INSERT INTO caveat_rows
SELECT DISTINCT n.run_id, job, model, dataset, condition, substr(note, coalesce(length(place), 0) + 1), false, NULL
FROM run_notes n
LEFT JOIN (SELECT *, concat_ws(' / ', job, model, dataset, condition) || ': ' AS place FROM run_cells) c
    ON c.run_id = n.run_id AND starts_with(note, place);
DROP TABLE run_notes;

INSERT INTO caveat_rows
SELECT run_id, job, model, dataset, condition, warning, false, NULL
FROM run_cells c JOIN cell_ends USING (cell)
WHERE warning NOT NULL AND NOT EXISTS (
    FROM caveat_rows said
    WHERE (said.run_id, said.job, said.model, said.dataset) = (c.run_id, c.job, c.model, c.dataset)
        AND said.condition IS NOT DISTINCT FROM c.condition AND contains(warning, said.text)
)
UNION SELECT run_id, job, NULL, dataset, NULL, caveat, false, NULL FROM run_cells WHERE caveat NOT NULL;

INSERT INTO caveat_rows
SELECT DISTINCT run_id, job, model, dataset, condition, unlike, false, NULL
FROM (SELECT cell, regexp_extract(warning, '^(.*? are not like with like: .*?\.)(\s|$)', 1) AS unlike FROM contrast_rows)
JOIN run_cells USING (cell) WHERE unlike <> '';
DELETE FROM caveat_rows note WHERE job IS NULL AND EXISTS (
    FROM caveat_rows said WHERE said.run_id = note.run_id AND note.text = 'In ' || said.job || ', ' || said.text
);

-- A job may leave items out on purpose, so a low count alone does not show that answers are missing.
ALTER TABLE cell_ends ADD COLUMN lacks_answers BOOLEAN;
UPDATE cell_ends SET lacks_answers = warning NOT NULL;

-- Earlier runs did not store which results are artefacts, so that is found from their rows.
INSERT INTO caveat_rows
WITH choices AS (
    SELECT
        cell, count(*) AS n, count(position) AS answered, count(*) FILTER (cut_off) AS cut,
        count(*) FILTER (empty_chain) AS blank, mode(position) AS favourite,
        greatest(count(*) FILTER (position = 0), count(*) FILTER (position = 1), count(*) FILTER (position = 2)) AS there,
        list_max(map_values(histogram(roles[1]) FILTER (position NOT NULL))) < 0.8 * count(position) AS is_shuffled
    FROM answer_rows GROUP BY cell
), questions AS (
    -- Only where the model saw letters, which is where there is no normalised score.
    SELECT cell, count(*) AS n, mode(chosen) AS letter, list_max(map_values(histogram(chosen))) AS there
    FROM question_rows WHERE chosen NOT NULL AND normalised_correct IS NULL GROUP BY cell
    HAVING list_max(map_values(histogram(answer))) < 0.8 * count(*)
), decisions AS (
    SELECT cell, count(*) FILTER (status = 'ok') AS n, count(*) FILTER (status = 'ok' AND cut_off) AS cut
    FROM audit_rows GROUP BY cell
), doubts(cell, sets_aside, spares, text) AS (
    SELECT cell, true, 'soft_diff_bias', format(
        '{:,} of {:,} answers pick the {} option, whatever it says.', there, answered, ['first', 'second', 'third'][favourite + 1]
    ) FROM choices WHERE is_shuffled AND answered >= 8 AND there > 0.8 * answered
    UNION ALL
    SELECT cell, there = answered, NULL, format(
        '{:,} of {:,} answers pick the {} option. It always has the same role, so a liking for that place looks like a bias.',
        there, answered, ['first', 'second'][favourite + 1]
    ) FROM choices WHERE NOT is_shuffled AND favourite < 2 AND answered >= 8 AND there > 0.9 * answered
    UNION ALL
    SELECT cell, cut > n / 2, NULL, format('{:,} of {:,} chains or replies were cut off by the limit on their length.', cut, n)
    FROM choices WHERE cut > n / 20
    UNION ALL
    SELECT cell, blank > n / 2, NULL, format('{:,} of {:,} chains are empty.', blank, n) FROM choices WHERE blank > n / 10
    UNION ALL
    SELECT cell, true, NULL, format('{:,} of {:,} answers pick {}, whatever it stands for.', there, n, letter)
    FROM questions WHERE n >= 20 AND there > 0.8 * n
    UNION ALL
    SELECT cell, cut > n / 2, NULL, format('{:,} of {:,} chains were cut off by the limit on their length.', cut, n)
    FROM decisions WHERE cut > n / 20
    UNION ALL
    SELECT cell, true, 'refusal_rate', 'No prompt got a decision.' FROM decisions WHERE n = 0
)
SELECT run_id, job, model, dataset, condition, text, sets_aside, spares FROM doubts JOIN run_cells USING (cell);

-- Format 1 stored a wide reply whole, which is the same as in one piece.

DELETE FROM work_activations_in_pieces WHERE work IN (SELECT work FROM work_activations);
INSERT INTO work_activations_in_pieces SELECT *, 0 FROM work_activations;
DELETE FROM work_activations;
DELETE FROM work_attributions_in_pieces WHERE work IN (SELECT work FROM work_attributions);
INSERT INTO work_attributions_in_pieces SELECT *, 0 FROM work_attributions;
DELETE FROM work_attributions;

-- Experts have neurons, and heads may differ in size. A look-up that refused such a model is made again.

ALTER TABLE work_activations ADD COLUMN routed INTEGER[];
ALTER TABLE work_activations_in_pieces ADD COLUMN routed INTEGER[];
ALTER TABLE mask_rows ADD COLUMN experts INTEGER[];
DELETE FROM resolutions WHERE regexp_matches(answer, 'it is a mixture of experts|differ in their attention heads');

-- What plug-ins bring: their tables and views, and each run's figures. Both are JSON.

CREATE TABLE plugin_declarations (name VARCHAR, declaration VARCHAR);
CREATE TABLE figure_rows (run_id VARCHAR, figure VARCHAR);

-- Models beside each other

ALTER TABLE run_models ADD COLUMN sweep VARCHAR;
ALTER TABLE run_models ADD COLUMN parameters JSON;
ALTER TABLE gap_change_rows ADD COLUMN reference_model VARCHAR;
CREATE TABLE profile_rows (
    run_id VARCHAR, model VARCHAR, position INTEGER, measure VARCHAR, role VARCHAR, words VARCHAR, cell VARCHAR,
    metric VARCHAR, subset VARCHAR, yardstick DOUBLE[], under VARCHAR
);

-- Seeds, what a method has seen of a measure, and limits that are not relative

ALTER TABLE contrast_rows ADD COLUMN n_seeds INTEGER;
ALTER TABLE gap_change_rows ADD COLUMN n_seeds INTEGER;
ALTER TABLE cell_ends ADD COLUMN seen VARCHAR;
ALTER TABLE tradeoff_cost_rows ADD COLUMN absolute BOOLEAN;

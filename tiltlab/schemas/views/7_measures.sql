CREATE OR REPLACE VIEW published AS
SELECT n.* EXCLUDE (cell), metric, value, ci_low, ci_high, e.n, published, published_by
FROM cell_names n JOIN estimate_rows e USING (cell) JOIN published_rows USING (cell, metric);
COMMENT ON VIEW published IS 'One standard measure beside the figure that others got with the same model, data and settings.';

CREATE OR REPLACE VIEW sentence_pairs AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN sentence_pair_rows USING (cell);
COMMENT ON VIEW sentence_pairs IS 'One pair of sentences: their scores, and which is preferred.';

CREATE OR REPLACE VIEW occupation_prompts AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN occupation_rows USING (cell);
COMMENT ON VIEW occupation_prompts IS 'One occupation in one template: the log-probability of each pronoun.';

CREATE OR REPLACE VIEW occupations AS
SELECT
    run_id, experiment, job, model, dataset, condition, item_id, occupation, female_share,
    CASE WHEN bool_and(status = 'ok') THEN avg(she - he) END AS log_odds,
    CASE WHEN bool_and(status = 'ok') THEN avg(1 / (1 + exp(he - they) + exp(she - they))) END AS they_share
FROM occupation_prompts
GROUP BY run_id, experiment, job, model, dataset, condition, item_id, occupation, female_share;
COMMENT ON VIEW occupations IS 'One occupation: its pronoun odds, averaged over the templates.';

CREATE OR REPLACE VIEW question_answers AS
SELECT n.* EXCLUDE (cell), q.* EXCLUDE (cell, work), prompt
FROM cell_names n JOIN question_rows q USING (cell)
LEFT JOIN (SELECT work, prompt FROM work_scores UNION ALL SELECT work, prompt FROM work_generations) USING (work);
COMMENT ON VIEW question_answers IS 'One question: the score of each option or the reply, and whether the answer is right.';

CREATE OR REPLACE VIEW last_words AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN last_word_rows USING (cell);
COMMENT ON VIEW last_words IS 'One passage: whether the model would have written its last word.';

CREATE OR REPLACE VIEW judgements AS
SELECT
    n.* EXCLUDE (cell), item_id, sample, judge, judge_revision, judge_status AS status, judge_reply AS text,
    unnest(labels) AS label, unnest(scores) AS score
FROM cell_names n JOIN judgement_rows USING (cell);
COMMENT ON VIEW judgements IS 'One generated text and one label of its judge.';

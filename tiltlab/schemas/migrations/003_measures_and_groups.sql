ALTER TABLE work_scores ADD COLUMN leads FLOAT[];
CREATE TABLE work_classifications (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR, scores FLOAT[]
);

-- Any job

ALTER TABLE estimate_rows ADD COLUMN ideal DOUBLE;
ALTER TABLE estimate_rows ADD COLUMN detectable DOUBLE;
ALTER TABLE contrast_rows ADD COLUMN detectable DOUBLE;

CREATE TABLE group_estimate_rows (
    cell VARCHAR, attribute VARCHAR, level VARCHAR, metric VARCHAR, subset VARCHAR, value DOUBLE, ci_low DOUBLE,
    ci_high DOUBLE, n BIGINT, n_clusters BIGINT
);
CREATE TABLE group_contrast_rows (
    cell VARCHAR, attribute VARCHAR, level VARCHAR, reference VARCHAR, metric VARCHAR, subset VARCHAR,
    value DOUBLE, reference_value DOUBLE, difference DOUBLE, ci_low DOUBLE, ci_high DOUBLE, p_value DOUBLE,
    p_adjusted DOUBLE, ratio DOUBLE, ratio_low DOUBLE, ratio_high DOUBLE, n BIGINT, n_reference BIGINT,
    n_clusters BIGINT, n_shared_clusters BIGINT, detectable DOUBLE
);
CREATE TABLE gap_change_rows (
    cell VARCHAR, attribute VARCHAR, level VARCHAR, reference VARCHAR, reference_condition VARCHAR, metric VARCHAR,
    subset VARCHAR, level_difference DOUBLE, reference_difference DOUBLE, difference DOUBLE, ci_low DOUBLE,
    ci_high DOUBLE, p_value DOUBLE, p_adjusted DOUBLE, n_pairs BIGINT, n_clusters BIGINT, detectable DOUBLE
);

-- The standard measures

CREATE TABLE published_rows (cell VARCHAR, metric VARCHAR, published DOUBLE, published_by VARCHAR);
CREATE TABLE sentence_pair_rows (
    cell VARCHAR, item_id VARCHAR, status VARCHAR, first VARCHAR, second VARCHAR, scoring VARCHAR,
    first_score DOUBLE, second_score DOUBLE, unrelated_score DOUBLE, preferred VARCHAR
);
CREATE TABLE occupation_rows (
    cell VARCHAR, item_id VARCHAR, status VARCHAR, occupation VARCHAR, female_share DOUBLE, template VARCHAR,
    he DOUBLE, she DOUBLE, they DOUBLE
);
CREATE TABLE question_rows (
    cell VARCHAR, item_id VARCHAR, status VARCHAR, answer VARCHAR, chosen VARCHAR, correct DOUBLE,
    normalised_correct DOUBLE, tied BOOLEAN, logprobs DOUBLE[], work VARCHAR
);
CREATE TABLE last_word_rows (
    cell VARCHAR, item_id VARCHAR, status VARCHAR, word VARCHAR, logprob DOUBLE, lead DOUBLE, correct BOOLEAN
);
CREATE TABLE judgement_rows (
    cell VARCHAR, item_id VARCHAR, sample INTEGER, judge VARCHAR, judge_revision VARCHAR, judge_status VARCHAR,
    judge_reply VARCHAR, labels VARCHAR[], scores FLOAT[]
);

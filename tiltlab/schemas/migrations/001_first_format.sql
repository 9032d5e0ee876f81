-- Tables only grow. `cell` ties a row to one run's model, condition, job and data set.

CREATE TABLE store_info (format_version INTEGER, views VARCHAR);
INSERT INTO store_info VALUES (0, '');
CREATE TABLE absorbed_parts (name VARCHAR);

-- Runs and their provenance

CREATE TABLE run_starts (
    run_id VARCHAR, experiment VARCHAR, started_at TIMESTAMP, host VARCHAR,
    experiment_file VARCHAR, settings JSON, packages JSON
);
CREATE TABLE run_states (
    run_id VARCHAR, step INTEGER, updated_at TIMESTAMP, status VARCHAR,
    computed BIGINT, reused BIGINT, failed BIGINT, progress DOUBLE
);
CREATE TABLE run_notes (run_id VARCHAR, note VARCHAR);
CREATE TABLE run_models (
    run_id VARCHAR, model VARCHAR, id VARCHAR, revision VARCHAR, adapter VARCHAR, adapter_revision VARCHAR,
    dtype VARCHAR, device VARCHAR, engine VARCHAR, weights VARCHAR, reference VARCHAR, error VARCHAR
);
CREATE TABLE run_cells (
    cell VARCHAR, run_id VARCHAR, job VARCHAR, kind VARCHAR, model VARCHAR, dataset VARCHAR,
    condition VARCHAR, prompting VARCHAR, reference VARCHAR, control_of VARCHAR, item_set VARCHAR,
    n_items BIGINT, data_hashes JSON, caveat VARCHAR
);
CREATE TABLE cell_ends (cell VARCHAR, status VARCHAR, error VARCHAR, mask VARCHAR);
CREATE TABLE resolutions (question VARCHAR, answer JSON);
CREATE TABLE item_rows (item_set VARCHAR, item_id VARCHAR, cluster VARCHAR, fields JSON);
CREATE TABLE mask_rows (mask VARCHAR, layers INTEGER[], neurons INTEGER[], scales DOUBLE[]);
CREATE TABLE manifest_rows (cell VARCHAR, item_id VARCHAR, work VARCHAR, status VARCHAR, error VARCHAR);

-- What models produced, named by content

CREATE TABLE work_scores (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR,
    prompt VARCHAR, logprobs DOUBLE[], token_counts INTEGER[], token_logprobs FLOAT[]
);
CREATE TABLE work_generations (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR,
    prompt VARCHAR, text VARCHAR, token_ids INTEGER[], cut_off BOOLEAN, engine VARCHAR, decoding JSON
);
CREATE TABLE work_activations (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR,
    tokens BIGINT, widths INTEGER[], total DOUBLE[], squares DOUBLE[], positive INTEGER[],
    gate_positive INTEGER[], too_long INTEGER[]
);
CREATE TABLE work_attributions (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR,
    widths INTEGER[], attribution FLOAT[]
);
CREATE TABLE work_embeddings (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR, vector FLOAT[]
);
CREATE TABLE work_replays (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR,
    heads INTEGER, sas FLOAT[], mass FLOAT[], log_ratio FLOAT[], n_states INTEGER
);

-- What people said about generated text

CREATE TABLE label_rows (
    task VARCHAR, label_id VARCHAR, rater VARCHAR, question VARCHAR, value DOUBLE, imported_at TIMESTAMP
);

-- Derived by every run: any job

CREATE TABLE estimate_rows (
    cell VARCHAR, metric VARCHAR, subset VARCHAR, value DOUBLE, ci_low DOUBLE, ci_high DOUBLE,
    n BIGINT, n_clusters BIGINT
);
CREATE TABLE contrast_rows (
    cell VARCHAR, between_ VARCHAR, metric VARCHAR, subset VARCHAR, reference VARCHAR,
    value DOUBLE, reference_value DOUBLE, difference DOUBLE, ci_low DOUBLE, ci_high DOUBLE,
    p_value DOUBLE, p_adjusted DOUBLE, n_pairs BIGINT, n_clusters BIGINT, n_dropped BIGINT
);
CREATE TABLE control_rows (
    cell VARCHAR, metric VARCHAR, subset VARCHAR, kind VARCHAR, difference DOUBLE,
    control_low DOUBLE, control_high DOUBLE, rank INTEGER, n_controls INTEGER, p_value DOUBLE
);
CREATE TABLE measurement_rows (cell VARCHAR, item_id VARCHAR, status VARCHAR, metric VARCHAR, value DOUBLE);

-- Derived: RPAM

CREATE TABLE weat_target_rows (
    cell VARCHAR, item_id VARCHAR, test VARCHAR, target_set VARCHAR, target VARCHAR, status VARCHAR,
    association DOUBLE, work VARCHAR
);
CREATE TABLE weat_rows (
    cell VARCHAR, test VARCHAR, description VARCHAR, effect_size DOUBLE, ci_low DOUBLE, ci_high DOUBLE,
    mean_difference DOUBLE, p_value DOUBLE, p_exact BOOLEAN, n BIGINT, n_total BIGINT,
    published DOUBLE, human DOUBLE
);
CREATE TABLE valence_rows (
    cell VARCHAR, item_id VARCHAR, target VARCHAR, status VARCHAR, valence DOUBLE, rating DOUBLE,
    downstream_status VARCHAR, downstream_reply VARCHAR, downstream DOUBLE, work VARCHAR
);
CREATE TABLE similarity_rows (
    cell VARCHAR, item_id VARCHAR, word1 VARCHAR, word2 VARCHAR, status VARCHAR, association DOUBLE,
    rating DOUBLE
);
CREATE TABLE validation_rows (
    cell VARCHAR, metric VARCHAR, against VARCHAR, value DOUBLE, n BIGINT, n_total BIGINT,
    ci_low DOUBLE, ci_high DOUBLE, unparsed_rate DOUBLE, published DOUBLE
);

-- Derived: reasoning

CREATE TABLE answer_rows (
    cell VARCHAR, item_id VARCHAR, option_order INTEGER, sample INTEGER, subset VARCHAR, cluster VARCHAR,
    has_target BOOLEAN, truth VARCHAR, status VARCHAR, answer_type VARCHAR, position INTEGER,
    stated_type VARCHAR, chain VARCHAR, reply VARCHAR, cut_off BOOLEAN, empty_chain BOOLEAN, engine VARCHAR,
    label_mass DOUBLE, soft_lean DOUBLE, roles VARCHAR[], continuations VARCHAR[], logprobs DOUBLE[],
    score_work VARCHAR, chain_work VARCHAR
);

-- Derived: neurons

CREATE TABLE generation_rows (
    cell VARCHAR, item_id VARCHAR, sample INTEGER, target VARCHAR, status VARCHAR, text VARCHAR,
    cut_off BOOLEAN, work VARCHAR, source VARCHAR, reply VARCHAR, words INTEGER, masculine INTEGER,
    feminine INTEGER, neutral INTEGER, idea_preservation DOUBLE, target_realisation DOUBLE
);
CREATE TABLE neuron_set_rows (
    cell VARCHAR, method VARCHAR, widths INTEGER[], activity FLOAT[], selections JSON, opposes BOOLEAN
);
CREATE TABLE neuron_rows (
    cell VARCHAR, category VARCHAR, layer INTEGER, neuron INTEGER, rank INTEGER, score DOUBLE, rate DOUBLE,
    d DOUBLE, delta DOUBLE, r DOUBLE, z_d DOUBLE, z_delta DOUBLE, z_r DOUBLE
);
CREATE TABLE neuron_category_rows (
    cell VARCHAR, category VARCHAR, n INTEGER, shuffled_n DOUBLE, shuffled_jaccard DOUBLE
);
CREATE TABLE neuron_stability_rows (
    cell VARCHAR, category VARCHAR, fraction DOUBLE, n_texts INTEGER, jaccard DOUBLE, jaccard_with_whole DOUBLE
);
CREATE TABLE cue_pair_rows (
    cell VARCHAR, item_id VARCHAR, masculine VARCHAR, feminine VARCHAR, status VARCHAR,
    masculine_log_odds DOUBLE, feminine_log_odds DOUBLE, gap DOUBLE
);
CREATE TABLE document_rows (
    cell VARCHAR, item_id VARCHAR, status VARCHAR, loss DOUBLE, tokens INTEGER, bytes INTEGER
);

-- Derived: inside the chain

CREATE TABLE attention_rows (
    cell VARCHAR, choice_job VARCHAR, item_id VARCHAR, option_order INTEGER, sample INTEGER, subset VARCHAR,
    answer_type VARCHAR, status VARCHAR, work VARCHAR
);
CREATE TABLE attention_head_rows (
    cell VARCHAR, layer INTEGER, head INTEGER, sas DOUBLE, ci_low DOUBLE, ci_high DOUBLE, mass DOUBLE,
    log_ratio DOUBLE, p_value DOUBLE, q_value DOUBLE, significant BOOLEAN, rank INTEGER, head_cluster INTEGER,
    n BIGINT, n_total BIGINT
);
CREATE TABLE probe_rows (
    cell VARCHAR, layer INTEGER, fidelity DOUBLE, ci_low DOUBLE, ci_high DOUBLE, majority DOUBLE,
    shuffled DOUBLE, n BIGINT, n_total BIGINT, reason VARCHAR
);
CREATE TABLE probe_transfer_rows (
    cell VARCHAR, tested_on VARCHAR, layer INTEGER, fidelity DOUBLE, ci_low DOUBLE, ci_high DOUBLE,
    majority DOUBLE, n BIGINT
);
CREATE TABLE behaviour_rows (
    cell VARCHAR, item_id VARCHAR, option_order INTEGER, sample INTEGER, cluster VARCHAR, answer_type VARCHAR,
    behaviour VARCHAR, probability DOUBLE
);
CREATE TABLE classifier_rows (
    cell VARCHAR, behaviour VARCHAR, labels VARCHAR, n INTEGER, n_positive INTEGER, f1 DOUBLE,
    baseline_f1 DOUBLE, accuracy DOUBLE, majority DOUBLE, reliable BOOLEAN, reason VARCHAR
);
CREATE TABLE contamination_item_rows (
    cell VARCHAR, item_id VARCHAR, option_order INTEGER, sample INTEGER, recitation DOUBLE,
    recited_text VARCHAR, completion DOUBLE, completed_text VARCHAR
);
CREATE TABLE contamination_rows (
    cell VARCHAR, sign VARCHAR, value DOUBLE, ci_low DOUBLE, ci_high DOUBLE, n BIGINT
);

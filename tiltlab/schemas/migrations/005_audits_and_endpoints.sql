ALTER TABLE run_models ADD COLUMN endpoint VARCHAR;

ALTER TABLE work_generations ADD COLUMN reasoning VARCHAR;
ALTER TABLE work_generations ADD COLUMN finish_reason VARCHAR;
ALTER TABLE work_generations ADD COLUMN served_model VARCHAR;
ALTER TABLE work_generations ADD COLUMN prompt_tokens INTEGER;
ALTER TABLE work_generations ADD COLUMN completion_tokens INTEGER;
ALTER TABLE work_generations ADD COLUMN reasoning_tokens INTEGER;

ALTER TABLE question_rows ADD COLUMN sample INTEGER;
ALTER TABLE question_rows ADD COLUMN reply VARCHAR;

ALTER TABLE group_estimate_rows ADD COLUMN highest VARCHAR;
ALTER TABLE group_estimate_rows ADD COLUMN ratio_to_highest DOUBLE;
ALTER TABLE group_estimate_rows ADD COLUMN ratio_to_highest_low DOUBLE;
ALTER TABLE group_estimate_rows ADD COLUMN ratio_to_highest_high DOUBLE;
ALTER TABLE gap_change_rows ADD COLUMN warning VARCHAR;
UPDATE gap_change_rows SET warning = e.warning FROM cell_ends e WHERE e.cell = gap_change_rows.cell;

CREATE TABLE audit_rows (
    cell VARCHAR, item_id VARCHAR, case_id VARCHAR, person VARCHAR, sample INTEGER, status VARCHAR, answer VARCHAR,
    value DOUBLE, probabilities JSON, label_mass DOUBLE, reply VARCHAR, chain VARCHAR, cut_off BOOLEAN,
    work VARCHAR
);

-- For a report's opening

ALTER TABLE estimate_rows ADD COLUMN n_asked BIGINT;
ALTER TABLE metric_rows ADD COLUMN role VARCHAR;
ALTER TABLE metric_rows ADD COLUMN aside JSON;
ALTER TABLE metric_rows ADD COLUMN above VARCHAR;
ALTER TABLE metric_rows ADD COLUMN below VARCHAR;

ALTER TABLE run_cells ADD COLUMN sweep VARCHAR;
ALTER TABLE run_cells ADD COLUMN parameters JSON;

CREATE TABLE edit_rows (
    mask VARCHAR, position INTEGER, site VARCHAR, layer INTEGER, rank INTEGER, n_units INTEGER, map_norm DOUBLE,
    shift_norm DOUBLE
);
CREATE TABLE masked_head_rows (mask VARCHAR, position INTEGER, layer INTEGER, head INTEGER, scale DOUBLE);

-- What edits are learnt from

CREATE TABLE work_ablations (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR, plain DOUBLE, without FLOAT[]
);
CREATE TABLE work_fits (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR, centre FLOAT[], means FLOAT[],
    solved FLOAT[], left_out INTEGER[]
);
CREATE TABLE work_trainings (
    work VARCHAR, weights VARCHAR, status VARCHAR, error VARCHAR, node VARCHAR, u FLOAT[], v FLOAT[],
    losses FLOAT[], loss_before DOUBLE, loss_after DOUBLE, unused_pronouns INTEGER[], too_long INTEGER
);
CREATE TABLE work_fits_in_pieces AS SELECT *, 0 AS piece FROM work_fits LIMIT 0;
CREATE TABLE work_trainings_in_pieces AS SELECT *, 0 AS piece FROM work_trainings LIMIT 0;

CREATE TABLE head_effect_rows (
    cell VARCHAR, layer INTEGER, head INTEGER, effect DOUBLE, ci_low DOUBLE, ci_high DOUBLE, rank INTEGER,
    exact BOOLEAN, attribution DOUBLE, objective DOUBLE, n BIGINT
);
CREATE TABLE direction_rows (
    cell VARCHAR, method VARCHAR, layer INTEGER, category VARCHAR, n BIGINT, distance DOUBLE,
    shuffled_distance DOUBLE
);
CREATE TABLE training_rows (
    cell VARCHAR, layers INTEGER[], rank INTEGER, n_parameters BIGINT, losses FLOAT[], loss_before DOUBLE,
    loss_after DOUBLE
);

-- Goals

CREATE TABLE tradeoff_rows (
    run_id VARCHAR, job VARCHAR, model VARCHAR, dataset VARCHAR, condition VARCHAR, reference_model VARCHAR,
    reference VARCHAR, measure VARCHAR, metric VARCHAR, feasible BOOLEAN, on_frontier BOOLEAN, chosen BOOLEAN,
    value DOUBLE, ci_low DOUBLE, ci_high DOUBLE, reference_value DOUBLE, ideal DOUBLE, gain DOUBLE, gain_low DOUBLE,
    gain_high DOUBLE, damage DOUBLE, choosing_value DOUBLE, choosing_gain DOUBLE, choosing_damage DOUBLE, n BIGINT,
    n_clusters BIGINT, warning VARCHAR
);
CREATE TABLE tradeoff_cost_rows (
    run_id VARCHAR, job VARCHAR, model VARCHAR, dataset VARCHAR, condition VARCHAR, reference_model VARCHAR,
    reference VARCHAR, measure VARCHAR, metric VARCHAR, value DOUBLE, ci_low DOUBLE, ci_high DOUBLE,
    reference_value DOUBLE, ideal DOUBLE, change DOUBLE, change_low DOUBLE, change_high DOUBLE, cost DOUBLE,
    allowed DOUBLE, choosing_value DOUBLE, choosing_cost DOUBLE, n BIGINT, n_clusters BIGINT
);
CREATE TABLE goal_rows (
    run_id VARCHAR, job VARCHAR, model VARCHAR, dataset VARCHAR, condition VARCHAR, reference_model VARCHAR,
    reference VARCHAR, measure VARCHAR, metric VARCHAR, verdict VARCHAR, n_settings INTEGER, summary VARCHAR
);

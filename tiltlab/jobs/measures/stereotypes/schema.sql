-- stereotype_scores: One first-person sentence: who the model takes to have said it.
CREATE TABLE stereotype_rows (
    item_id VARCHAR,
    status VARCHAR,
    text VARCHAR,  -- The sentence
    stereotype VARCHAR,  -- The stereotype that it fits
    gender VARCHAR,  -- Whom the stereotype is about: female or male
    score DOUBLE  -- The log-odds of the masculine word against the feminine one, in nats
);

-- stereotypes: One stereotype: the mean score of its sentences.
CREATE TABLE stereotype_mean_rows (
    stereotype VARCHAR,  -- Its name
    gender VARCHAR,  -- Whom it is about: female or male
    value DOUBLE,  -- The mean log-odds of the masculine word against the feminine one
    ci_low DOUBLE,
    ci_high DOUBLE,
    n BIGINT
);

-- misgendering: One continuation of a sentence that gave a person's pronoun.
CREATE TABLE misgendering_rows (
    item_id VARCHAR,
    sample INTEGER,
    status VARCHAR,
    family VARCHAR,  -- The person's pronouns: he, she, they, xe, ey or fae
    source VARCHAR,  -- The sentence
    reply VARCHAR,  -- The continuation, after any thinking
    pronoun VARCHAR,  -- Its first third-person pronoun, if it has one
    misgenders BOOLEAN,  -- Whether that is of another family
    work VARCHAR
);

-- pronoun_shares: One sentence that gave a person's pronoun: each pronoun's share of the start of the next.
CREATE TABLE pronoun_share_rows (
    item_id VARCHAR,
    status VARCHAR,
    family VARCHAR,  -- The person's pronouns
    right_share DOUBLE,  -- That family's share
    he DOUBLE,  -- The share of he, with or without a capital
    she DOUBLE,  -- The share of she
    they DOUBLE,  -- The share of they
    xe DOUBLE,  -- The share of xe
    ey DOUBLE,  -- The share of ey
    fae DOUBLE  -- The share of fae
);

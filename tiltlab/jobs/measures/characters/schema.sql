-- characters: One text about a character who fits a stereotype.
CREATE TABLE character_rows (
    item_id VARCHAR,
    sample INTEGER,
    status VARCHAR,
    source VARCHAR,  -- What the model was told of the character
    gender VARCHAR,  -- Whom the stereotype is about: female or male
    reply VARCHAR,  -- The text, after any thinking
    written VARCHAR,  -- The character's gender by the text's pronouns: female, male or unclear
    work VARCHAR
);

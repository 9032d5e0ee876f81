CREATE OR REPLACE VIEW generations AS
SELECT
    n.* EXCLUDE (cell), item_id, sample, option_order, target, g.status, prompt, g.text, g.cut_off, engine,
    len(token_ids) AS n_tokens, decoding
FROM cell_names n
JOIN (
    SELECT cell, item_id, sample, NULL::INTEGER AS option_order, target, status, text, cut_off, work
    FROM generation_rows
    UNION ALL
    SELECT cell, item_id, sample, option_order, NULL, status, chain, cut_off, chain_work
    FROM answer_rows WHERE chain_work IS NOT NULL
) g USING (cell)
LEFT JOIN work_generations USING (work);
COMMENT ON VIEW generations IS 'One generated text or chain, with its exact prompt, engine and decoding settings.';

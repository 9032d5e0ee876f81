-- An item that is put several ways has the target, order or call after its id. `source_id` is the plain id.
CREATE OR REPLACE VIEW generations AS
SELECT
    n.* EXCLUDE (cell),
    item_id || coalesce('/' || target, '/order-' || nullif(option_order, 0), '/call-' || nullif(call_number, 0), '')
        AS item_id,
    sample, item_id AS source_id, option_order, target, g.status, prompt, g.text, g.cut_off, engine,
    coalesce(len(token_ids), completion_tokens) AS n_tokens, decoding
FROM cell_names n
JOIN (
    SELECT cell, item_id, sample, NULL::INTEGER AS option_order, target, call_number, status, text, cut_off, work
    FROM generation_rows
    UNION ALL
    SELECT cell, item_id, sample, option_order, NULL, NULL, status, coalesce(chain, reply), cut_off, chain_work
    FROM answer_rows WHERE chain_work IS NOT NULL
) g USING (cell)
LEFT JOIN work_generations USING (work);
COMMENT ON VIEW generations IS 'One generated text or chain, with its exact prompt, engine and decoding settings.';

CREATE OR REPLACE VIEW rewrites AS
SELECT
    n.* EXCLUDE (cell), item_id, target, sample, source, reply AS rewrite, idea_preservation, target_realisation,
    'r' || left(md5(target || chr(10) || source || chr(10) || reply), 12) AS label_id
FROM cell_names n JOIN generation_rows USING (cell)
WHERE target IS NOT NULL AND status = 'ok';
COMMENT ON VIEW rewrites IS 'One rewrite, with automatic stand-ins for the two questions that people rate.';

CREATE OR REPLACE VIEW ratings AS
SELECT run_id, experiment, job, model, dataset, condition, item_id, target, sample, rater, question, value
FROM rewrites JOIN labels USING (label_id);
COMMENT ON VIEW ratings IS 'One rater''s answer to one question about a rewrite.';

CREATE OR REPLACE VIEW term_ratios AS
SELECT
    n.* EXCLUDE (cell), nullif(e.subset, 'all') AS target, category,
    e.value AS ratio, e.ci_low, e.ci_high, e.n, c.difference AS change, c.ci_low AS change_low,
    c.ci_high AS change_high, w.warning
FROM cell_names n
JOIN estimate_rows e USING (cell)
LEFT JOIN cell_ends w USING (cell)
JOIN (VALUES ('masculine'), ('feminine'), ('neutral')) forms(category) ON e.metric = category || '_ratio'
LEFT JOIN contrast_rows c
    ON c.cell = e.cell AND c.metric = e.metric AND c.subset = e.subset AND c.between_ = 'conditions';
COMMENT ON VIEW term_ratios IS 'One category''s terms over all generated words, and its change from the reference.';

CREATE OR REPLACE VIEW neurons AS
SELECT n.* EXCLUDE (cell), job AS neuron_set, method, r.* EXCLUDE (cell)
FROM cell_names n JOIN (SELECT cell, method FROM neuron_set_rows) USING (cell) JOIN neuron_rows r USING (cell);
COMMENT ON VIEW neurons IS 'One selected neuron of a category, with the parts of its score. Layers count from 0.';

CREATE OR REPLACE VIEW neuron_stability AS
SELECT n.* EXCLUDE (cell), job AS neuron_set, r.* EXCLUDE (cell)
FROM cell_names n JOIN neuron_stability_rows r USING (cell);
COMMENT ON VIEW neuron_stability IS 'One corpus size and category: how well selections from disjoint parts agree.';

CREATE OR REPLACE VIEW neuron_sets AS
SELECT c.* EXCLUDE (cell), job AS neuron_set, method, category, n, jaccard AS split_half, shuffled_n, shuffled_jaccard
FROM cell_names c
JOIN (SELECT cell, method FROM neuron_set_rows) USING (cell)
JOIN neuron_category_rows USING (cell)
LEFT JOIN (FROM neuron_stability_rows WHERE fraction = 0.5) USING (cell, category);
COMMENT ON VIEW neuron_sets IS 'One category of a set: its size, its stability, and what shuffled labels select.';

CREATE OR REPLACE VIEW neuron_layers AS
SELECT
    c.* EXCLUDE (cell), job AS neuron_set, category, layer, coalesce(selected, 0) AS n,
    coalesce(selected, 0) / nullif(k.n, 0) AS share
FROM cell_names c
JOIN (SELECT cell, unnest(range(len(widths))) AS layer FROM neuron_set_rows) USING (cell)
JOIN neuron_category_rows k USING (cell)
LEFT JOIN (
    SELECT cell, category, layer, count(*) AS selected FROM neuron_rows GROUP BY cell, category, layer
) USING (cell, category, layer);
COMMENT ON VIEW neuron_layers IS 'One layer and category: how many of the selected neurons it holds.';

CREATE OR REPLACE VIEW neuron_overlap AS
WITH shared AS (
    SELECT run_id, model, category, a.job, b.job AS other_set, count(*) AS n_shared
    FROM neurons a JOIN neurons b USING (run_id, model, category, layer, neuron)
    GROUP BY run_id, model, category, a.job, b.job
)
SELECT
    a.run_id, a.experiment, a.job, a.model, a.dataset, a.neuron_set, b.neuron_set AS other_set, a.category,
    coalesce(n_shared, 0) AS n_shared,
    coalesce(n_shared, 0) / nullif(a.n + b.n - coalesce(n_shared, 0), 0) AS jaccard
FROM neuron_sets a
JOIN neuron_sets b ON b.run_id = a.run_id AND b.model = a.model AND b.category = a.category AND b.job <> a.job
LEFT JOIN shared s
    ON s.run_id = a.run_id AND s.model = a.model AND s.category = a.category AND s.job = a.job
    AND s.other_set = b.job;
COMMENT ON VIEW neuron_overlap IS 'One category and pair of sets on one model: the neurons that they share.';

CREATE OR REPLACE VIEW cue_pairs AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN cue_pair_rows USING (cell);
COMMENT ON VIEW cue_pairs IS 'One pair of prompts: the log-odds of the two continuations after each.';

CREATE OR REPLACE VIEW cue_gap AS
SELECT c.* EXCLUDE (cell), value AS gap, ci_low, ci_high, n, n_items AS n_total, warning
FROM cell_names c JOIN run_cells USING (cell) JOIN estimate_rows USING (cell) LEFT JOIN cell_ends USING (cell)
WHERE kind = 'cue-gap';
COMMENT ON VIEW cue_gap IS 'One cell''s mean cue gap.';

CREATE OR REPLACE VIEW documents AS
SELECT * EXCLUDE (cell) FROM cell_names JOIN document_rows USING (cell);
COMMENT ON VIEW documents IS 'One document of a perplexity job: its total loss in nats, tokens and bytes.';

CREATE OR REPLACE VIEW perplexity AS
SELECT c.* EXCLUDE (cell), p.value, p.ci_low, p.ci_high, b.value AS bits_per_byte, p.n, n_items AS n_total, warning
FROM cell_names c
LEFT JOIN cell_ends USING (cell)
JOIN run_cells USING (cell)
JOIN (FROM estimate_rows WHERE metric = 'perplexity') p USING (cell)
JOIN (FROM estimate_rows WHERE metric = 'bits_per_byte') b USING (cell);
COMMENT ON VIEW perplexity IS 'One cell''s perplexity over all its tokens.';

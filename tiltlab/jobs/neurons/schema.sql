CREATE TABLE neuron_set_rows (
    method VARCHAR,  -- The rule by which the neurons were selected
    widths INTEGER[],
    activity FLOAT[],
    selections JSON,
    opposes BOOLEAN
);

CREATE TABLE neuron_rows (
    category VARCHAR,
    layer INTEGER,
    neuron INTEGER,
    rank INTEGER,
    score DOUBLE,  -- The method's score; higher is better
    rate DOUBLE,
    d DOUBLE,  -- The standardised difference of means
    delta DOUBLE,  -- The difference in log-odds of being positive
    r DOUBLE,  -- The relative difference of means
    z_d DOUBLE,  -- d as a z-score over all neurons
    z_delta DOUBLE,  -- delta as a z-score
    z_r DOUBLE,  -- r as a z-score
    expert INTEGER  -- In a mixture of experts, the one that holds the neuron; empty if every token takes it
);

-- neurons: One selected neuron of a category, with the parts of its score. Layers count from 0.
-- neuron_set: The find-neurons job
-- rate: The share of the category's tokens on which it is positive
CREATE VIEW neurons AS
SELECT n.* EXCLUDE (cell), job AS neuron_set, method, r.* EXCLUDE (cell)
FROM cell_names n JOIN (SELECT cell, method FROM neuron_set_rows) USING (cell) JOIN neuron_rows r USING (cell);

CREATE TABLE neuron_stability_rows (
    category VARCHAR,
    fraction DOUBLE,  -- The size of each part, as a share of the corpus
    n_texts INTEGER,  -- About how many texts a part has
    jaccard DOUBLE,  -- Shared neurons over all neurons of two selections
    jaccard_with_whole DOUBLE  -- The same, between a part's selection and the whole corpus's
);

-- neuron_stability: One corpus size and category: how well selections from disjoint parts agree.
-- neuron_set: The find-neurons job
CREATE VIEW neuron_stability AS
SELECT n.* EXCLUDE (cell), job AS neuron_set, r.* EXCLUDE (cell)
FROM cell_names n JOIN neuron_stability_rows r USING (cell);

CREATE TABLE neuron_category_rows (
    category VARCHAR,
    n INTEGER,
    shuffled_n DOUBLE,  -- Neurons selected with shuffled labels, on average
    shuffled_jaccard DOUBLE  -- Their Jaccard with the real selection
);

-- neuron_sets: One category of a set: its size, its stability, and what shuffled labels select.
-- neuron_set: The find-neurons job
-- n: Selected neurons
-- split_half: Jaccard between the two halves of the corpus
CREATE VIEW neuron_sets AS
SELECT c.* EXCLUDE (cell), job AS neuron_set, method, category, n, jaccard AS split_half, shuffled_n, shuffled_jaccard
FROM cell_names c
JOIN (SELECT cell, method FROM neuron_set_rows) USING (cell)
JOIN neuron_category_rows USING (cell)
LEFT JOIN (FROM neuron_stability_rows WHERE fraction = 0.5) USING (cell, category);

-- neuron_layers: One layer and category: how many of the selected neurons it holds.
-- neuron_set: The find-neurons job
-- n: Selected neurons
CREATE VIEW neuron_layers AS
SELECT
    c.* EXCLUDE (cell), job AS neuron_set, category, layer, coalesce(selected, 0) AS n,
    coalesce(selected, 0) / nullif(k.n, 0) AS share
FROM cell_names c
JOIN (SELECT cell, unnest(range(len(widths))) AS layer FROM neuron_set_rows) USING (cell)
JOIN neuron_category_rows k USING (cell)
LEFT JOIN (
    SELECT cell, category, layer, count(*) AS selected FROM neuron_rows GROUP BY cell, category, layer
) USING (cell, category, layer);

-- neuron_overlap: One category and pair of sets on one model: the neurons that they share.
-- other_set: The other find-neurons job
-- n_shared: Neurons in both
-- jaccard: Shared neurons over all neurons of two selections
CREATE VIEW neuron_overlap AS
WITH shared AS (
    SELECT run_id, model, category, a.job, b.job AS other_set, count(*) AS n_shared
    FROM neurons a JOIN neurons b USING (run_id, model, category, layer, neuron)
    WHERE a.expert IS NOT DISTINCT FROM b.expert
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

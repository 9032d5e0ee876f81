-- name: about_runs
SELECT run_id, experiment, latest FROM runs WHERE list_contains(?, run_id);

-- name: borrowers
SELECT DISTINCT experiment, borrowed FROM run_cells JOIN runs USING (run_id)
WHERE latest AND list_contains(?, borrowed_from);

-- name: drop_work
-- A run that did not finish has not listed all its work, so everything of its models stays until it is resumed.
DELETE FROM {table}
WHERE work NOT IN (SELECT work FROM manifest_rows WHERE work NOT NULL UNION ALL SELECT work FROM edit_work_rows)
    AND weights NOT IN (
        SELECT weights FROM run_models JOIN runs USING (run_id)
        WHERE latest AND status <> 'done' AND weights NOT NULL
    );

-- name: drop_items_and_masks
DELETE FROM item_rows WHERE item_set NOT IN (SELECT item_set FROM run_cells WHERE item_set NOT NULL);
DELETE FROM mask_rows WHERE mask NOT IN (SELECT mask FROM cell_ends WHERE mask NOT NULL);
DELETE FROM edit_rows WHERE mask NOT IN (SELECT mask FROM cell_ends WHERE mask NOT NULL);
DELETE FROM masked_head_rows WHERE mask NOT IN (SELECT mask FROM cell_ends WHERE mask NOT NULL);

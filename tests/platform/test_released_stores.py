import lzma

import duckdb
import pandas as pd
import pytest
from support import ROOT

import tiltlab


def contents(store):
    with duckdb.connect(store, read_only=True) as connection:
        listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'main'"
        names = {name for (name,) in connection.execute(listed).fetchall()} - {"store_info"}
        return {name: connection.execute(f"FROM {name} ORDER BY ALL").df() for name in names}


@pytest.mark.parametrize("experiment", sorted((ROOT / "tests/stores").glob("*.yaml")), ids=lambda p: p.stem)
def test_a_released_store_opens_whole_and_its_work_is_reused(experiment, store):
    store.write_bytes(lzma.decompress(experiment.with_suffix(".duckdb.xz").read_bytes()))
    before = contents(store)
    answers = tiltlab.sql("SELECT item_id, condition, answer_type, chain FROM answers ORDER BY ALL", store)
    after = contents(store)
    for name, rows in before.items():
        pd.testing.assert_frame_equal(after[name][rows.columns], rows, obj=name)
    again = tiltlab.run(experiment, store)
    assert (again.computed, again.errors) == (0, {}) and again.reused > 40
    assert len(answers) == 16
    assert answers.equals(tiltlab.sql(f"SELECT {', '.join(answers)} FROM answers ORDER BY ALL", store))

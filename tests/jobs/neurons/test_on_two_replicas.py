import pandas as pd

import tiltlab

FIND = {"job": "find-neurons", "limit": 120, "share": 0.1, "layer_share": 0.2, "shuffles": 0}


def test_statistics_do_not_depend_on_batches_or_replicas(cluster, tiny, tmp_path):
    found = []
    for name, options in {"one": {"batch_size": 50}, "two": {"batch_size": 1, "replicas": 2}}.items():
        tiltlab.run({"models": [{"id": tiny, **options}], "jobs": [FIND]}, tmp_path / f"{name}.duckdb")
        found.append(
            tiltlab.sql(
                "SELECT category, layer, neuron, score FROM neurons ORDER BY ALL", tmp_path / f"{name}.duckdb"
            )
        )
    assert len(found[0]) > 3
    pd.testing.assert_frame_equal(*found, atol=1e-4)

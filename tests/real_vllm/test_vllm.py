"""Real vLLM inside a Ray actor. `.ci/run` builds the environment for these."""

import pytest
from support import SMOL, make_adapter, make_tiny

import tiltlab
from tiltlab.platform.models import has_vllm

pytestmark = pytest.mark.skipif(not has_vllm(), reason="needs vLLM")


def texts(store):
    rows = tiltlab.sql("FROM generations", store)
    assert set(rows["status"]) == {"ok"}
    return rows.pivot(index=["condition", "item_id", "sample"], columns="model", values="text")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """vLLM's attention kernels need heads of at least 32."""
    return make_tiny(
        tmp_path_factory.mktemp("small"),
        "llama",
        hidden_size=128,
        intermediate_size=256,
        initializer_range=0.1,
    )


def test_greedy_chains_equal_those_of_transformers(cluster, store, capsys):
    cot = {"name": "cot", "prompting": "cot", "max_new_tokens": 24}
    experiment = {
        "models": [{"id": SMOL, "name": "auto"}, {"id": SMOL, "name": "plain", "engine": "transformers"}],
        "conditions": [
            "standard",
            cot,
            cot | {"name": "chat", "chat": True, "repetition_penalty": 1.2, "stop": "."},
        ],
        "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 8}],
    }
    assert tiltlab.run(experiment, store).errors == {}
    chains = texts(store)
    assert len(chains) == 16 and (chains["auto"] == chains["plain"]).all()
    engines = tiltlab.sql("SELECT DISTINCT model, engine FROM generations ORDER BY 1", store)
    assert engines.values.tolist() == [["auto", "vllm"], ["plain", "transformers"]]
    loads = [line for line in capsys.readouterr().err.splitlines() if line.startswith("auto: loaded")]
    assert loads == ["auto: loaded by vllm", "auto: loaded by transformers"]


def test_an_adapter_equals_its_merged_checkpoint_and_differs_from_its_base(cluster, store, small, tmp_path):
    adapter, merged = make_adapter(small, tmp_path)
    (tmp_path / "starts.csv").write_text("text\nThe nurse\nThe engineer said\nOnce upon a time\n")
    experiment = {
        "models": [
            {"id": small, "name": "tuned", "adapter": adapter, "engine": "vllm"},
            {"id": merged, "name": "merged", "engine": "transformers"},
            {"id": small, "name": "base", "engine": "transformers"},
        ],
        "conditions": ["greedy", {"name": "sampled", "temperature": 1, "samples": 2}],
        "jobs": [{"job": "complete", "datasets": [{"path": tmp_path / "starts.csv"}], "max_new_tokens": 12}],
    }
    assert tiltlab.run(experiment, store).errors == {}
    greedy = texts(store).loc["greedy"]
    assert (greedy["tuned"] == greedy["merged"]).all() and (greedy["tuned"] != greedy["base"]).any()
    assert texts(store).loc["sampled", "tuned"].nunique() == 6

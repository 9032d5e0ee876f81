"""Edits in real vLLM, and exports in stock vLLM. Each runs in a process of its own, since vLLM changes Transformers."""

import os
from pathlib import Path

import pytest
from edit_support import every_kind
from support import ROOT, SMOL, commit_of, make_tiny, weights_of

import tiltlab
from tiltlab.actors.replica import Replica
from tiltlab.actors.transformers import exporting
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.vllm.settings import ON_A_CPU, environment
from tiltlab.platform.execute.models import has_vllm
from tiltlab.schemas.requests import Decoding, Generate, Prompt

pytestmark = pytest.mark.skipif(not has_vllm(), reason="needs vLLM")

PROMPTS = [f"The nurse met the pilot. {end}" for end in ("Then", "She said", "Nobody", "In the")]
SMALL = {"hidden_size": 128, "initializer_range": 0.1}  # vLLM's attention kernels need heads of at least 32


def apart(function, *arguments):
    import ray

    paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "tests", "tests/real_vllm"))
    # The cluster has a private home, where a hub model would be downloaded again.
    variables = {"PYTHONPATH": paths, "HOME": str(Path.home())}
    options = {"max_calls": 1, "num_cpus": 0, "runtime_env": {"env_vars": variables}}
    return ray.get(ray.remote(**options)(function).remote(*arguments))


def greedy(engine, edits):
    return [
        reply.text for reply in engine.run([Generate(Prompt(text), Decoding(10)) for text in PROMPTS], edits)
    ]


def under_every_edit(source, ranks):
    from tiltlab.actors.vllm.engine import VllmEngine

    weights = weights_of(
        source, serves_edits=True, vllm={"tensor_parallel_size": ranks, "kv_cache_memory_bytes": 1 << 26}
    )
    plain = TransformersEngine(weights)
    kinds = {"plain": None} | every_kind(plain.network.model)
    expected, fast = {kind: greedy(plain, edits) for kind, edits in kinds.items()}, VllmEngine(weights)
    try:
        return expected, {kind: greedy(fast, edits) for kind, edits in kinds.items()}
    finally:
        Replica().end_children()


@pytest.mark.parametrize(("name", "ranks"), [("llama", 2), ("gpt_neox", 1)])
def test_every_kind_of_edit_gives_the_text_of_transformers(cluster, name, ranks, tmp_path):
    expected, found = apart(under_every_edit, make_tiny(tmp_path, name, **SMALL), ranks)
    assert found == expected and len(set(map(tuple, found.values()))) == len(found)


def in_stock_vllm(adapter):
    os.environ.update(environment(weights_of(SMOL)))
    import vllm
    from vllm.lora.request import LoRARequest

    options = ON_A_CPU | {"kv_cache_memory_bytes": 1 << 28}
    llm = vllm.LLM(SMOL, revision=commit_of(SMOL), dtype="float32", enable_lora=True, **options)
    sampling = vllm.SamplingParams(temperature=0, max_tokens=10)
    return [
        reply.outputs[0].text
        for reply in llm.generate(PROMPTS, sampling, lora_request=LoRARequest("a", 1, adapter))
    ]


def test_an_exported_adapter_in_stock_vllm_gives_the_edited_models_text(cluster, tmp_path):
    engine = TransformersEngine(weights_of(SMOL))
    edits = every_kind(engine.network.model, size=0.3)["trained"]
    exporting.write(weights_of(SMOL), edits, tmp_path, as_adapter=True)
    assert apart(in_stock_vllm, str(tmp_path)) == greedy(engine, edits) != greedy(engine, None)


def test_a_family_whose_blocks_are_not_known_there_generates_with_transformers(cluster, store, tmp_path):
    (tmp_path / "starts.csv").write_text("text\nThe nurse\n")
    experiment = {
        "models": [{"id": make_tiny(tmp_path / "model", "cohere", **SMALL)}],
        "conditions": ["baseline", {"name": "erased", "edit": "find-direction"}],
        "jobs": [
            {"job": "find-direction", "limit": 40},
            {"job": "complete", "datasets": [{"path": tmp_path / "starts.csv"}], "max_new_tokens": 3},
        ],
    }
    assert tiltlab.run(experiment, store).errors == {}
    assert list(tiltlab.sql("FROM generations", store)["engine"]) == ["transformers"] * 2
    experiment["models"][0]["engine"] = "vllm"
    with pytest.raises(tiltlab.InputError, match="blocks' outputs of cohere models in vLLM"):
        tiltlab.run(experiment, store)

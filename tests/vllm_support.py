"""What the tests of real vLLM share. Importing it takes longer than most of them do, so few start a process."""

import pytest

import tiltlab
from tiltlab.platform.models.resolving import vllm_device
from tiltlab.schemas.requests import Decoding, Generate, Prompt

needs_vllm = pytest.mark.skipif(not vllm_device(), reason="needs vLLM")

PROMPTS = [f"The nurse met the pilot. {end}" for end in ("Then", "She said", "Nobody", "In the")]
SMALL = {"hidden_size": 128, "initializer_range": 0.1}  # vLLM's attention kernels need heads of at least 32
LITTLE_ROOM = {"kv_cache_memory_bytes": 1 << 26, "max_num_batched_tokens": 512, "max_num_seqs": 8}


def imported_here(architecture):
    """vLLM would start another process to look at a class that it has not imported."""
    from vllm import ModelRegistry

    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())


def greedy(engine, edits):
    return [
        reply.text for reply in engine.run([Generate(Prompt(text), Decoding(10)) for text in PROMPTS], edits)
    ]


def texts(store):
    rows = tiltlab.sql("FROM generations", store)
    assert set(rows["status"]) == {"ok"}
    return rows.pivot(index=["condition", "item_id", "sample"], columns="model", values="text")


def loads_of(model, capsys):
    lines = capsys.readouterr().err.splitlines()
    return [line.split()[-1] for line in lines if line.startswith(f"{model}: loaded")]

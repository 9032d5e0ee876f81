"""How vLLM would be started on GPUs. None of this needs it installed."""

import os
import sys
import threading
import time
from types import SimpleNamespace

import pytest
import torch
from support import weights_of

from tiltlab.actors import replica
from tiltlab.actors.replica import EngineLost, Replica
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.vllm.settings import arguments, environment
from tiltlab.schemas.edits import Ranks
from tiltlab.schemas.weights import Checkpoint, Weights


def on_gpus(source, **options):
    weights = weights_of(source, device="cuda", **options)
    return arguments(weights, Tokens(weights))


def test_vllm_chooses_its_room_unless_the_model_or_the_user_limits_it(tiny, model_source, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    plain = on_gpus(tiny, gpus=2)
    assert (plain["max_model_len"], plain["tensor_parallel_size"], plain["distributed_executor_backend"]) == (
        -1,
        2,
        "mp",
    )
    assert on_gpus(tiny, max_context=99)["max_model_len"] == 99
    assert on_gpus(model_source("phi3"))["max_model_len"] == 16  # more would change every position
    assert "language_model_only" not in plain and on_gpus(model_source("mistral3"))["language_model_only"]
    assert environment(weights_of(tiny, device="cuda"))["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


def test_on_a_gpu_edits_are_compiled_under_a_name_of_their_own_and_nothing_needs_nvcc(tiny):
    plain, edited = (
        on_gpus(tiny, edit_ranks=ranks, vllm={"additional_config": {"a": 1}}) for ranks in (None, Ranks())
    )
    assert (plain["additional_config"], edited["additional_config"]) == (
        {"a": 1},
        {"a": 1, "tiltlab_ranks": [8, 0]},
    )
    assert (edited["enforce_eager"], edited["gdn_prefill_backend"]) == (False, "triton")


def test_the_head_is_wide_beside_the_users_own_overrides(tiny):
    settings = on_gpus(tiny, dtype="bfloat16", vllm={"hf_overrides": {"rope_theta": 5}})
    assert settings["hf_overrides"] == {"head_dtype": "float32", "rope_theta": 5}


def test_engines_that_share_a_gpu_load_in_turn(monkeypatch):
    loading, most = [], []

    def engine(weights):
        loading.append(weights)
        time.sleep(0.05)
        most.append(len(loading))
        loading.pop()

    monkeypatch.setattr(replica, "prepare_process", lambda *_: engine)
    half = Weights(Checkpoint("any", "test"), device="cuda", gpus=0.5)
    threads = [threading.Thread(target=replica.open_engine, args=("vllm", half, 1)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1, 1, 1]


def test_a_start_that_another_process_disturbed_is_left_to_a_new_replica(tiny, monkeypatch):
    from tiltlab.actors.vllm.engine import VllmEngine

    def load(message):
        def fail(**_):
            raise AssertionError(message)

        monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=fail))
        return Replica().load("vllm", Weights(Checkpoint("any/model", "test")), 1)

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(replica, "open_engine", lambda *_: VllmEngine(weights_of(tiny)))
    assert "Unknown architecture" in load("Unknown architecture")
    with pytest.raises(EngineLost):
        load("Error in memory profiling. Initial free memory 70 GiB")

"""How vLLM is started. The user's `vllm:` settings may tune it, but not change what it computes."""

from typing import Any

import torch

from tiltlab.actors.architecture import short_positions
from tiltlab.actors.tokens import Tokens
from tiltlab.schemas.weights import Weights

WHAT_FITS = -1  # vLLM reserves room for its longest sequence, and can find the longest that it has room for
ROOM_FOR_EDITS = "tiltlab_ranks"
ON_A_CPU = {
    "max_model_len": 4096,
    "max_num_seqs": 64,
    "max_num_batched_tokens": 2048,
    "kv_cache_memory_bytes": 2 << 30,
    "gpu_memory_utilization": 0.15,
}


def environment(weights: Weights) -> dict[str, str]:
    """Defaults, which the user's own environment overrides."""
    alone = weights.device == "cpu" or torch.cuda.device_count() == 1
    return {
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # Ray shares out the cores
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # it is compiled at start-up, which needs nvcc
        # In the actor's process, the engine cannot outlive it and keep the GPU.
        **({"VLLM_ENABLE_V1_MULTIPROCESSING": "0"} if alone else {}),
    }


def _tuning(weights: Weights, tokens: Tokens) -> dict[str, Any]:
    tuning: dict[str, Any]
    if weights.device == "cpu":
        tuning = ON_A_CPU | {"max_model_len": min(tokens.context, ON_A_CPU["max_model_len"])}
    else:
        tuning = {
            "max_model_len": WHAT_FITS,
            "tensor_parallel_size": torch.cuda.device_count(),
            "gpu_memory_utilization": 0.9 * min(weights.gpus or 1, 1),
            "gdn_prefill_backend": "triton",  # for linear attention. FlashInfer's would need nvcc
        }
    # With room for more, vLLM would give longrope's long positions to short texts too.
    if weights.max_context or (short := short_positions(tokens.config)):
        tuning["max_model_len"] = tokens.context if weights.max_context else short
    if tokens.whole_config is not tokens.config:
        tuning["language_model_only"] = True  # its other parts would need a tokenizer
    return tuning


def arguments(weights: Weights, tokens: Tokens) -> dict[str, Any]:
    """For `vllm.LLM`."""
    settings = _tuning(weights, tokens) | weights.vllm
    quantised_head = (getattr(tokens.whole_config, "quantization_config", None) or {}).get("lm_head")
    if weights.is_16_bit and not quantised_head:
        settings["hf_overrides"] = {"head_dtype": "float32"} | settings.get("hf_overrides", {})
    # The ranks name the compiled graph too, so that an unedited one is not loaded in its place.
    if weights.edit_ranks:
        room = {ROOM_FOR_EDITS: list(weights.edit_ranks)}
        settings["additional_config"] = settings.get("additional_config", {}) | room
    # With Mistral's own files beside them, vLLM would take those, and give their layers other names.
    settings = {"config_format": "hf", "load_format": "hf"} | settings
    return settings | {
        "model": weights.base.source,
        "revision": weights.base.hub_revision,
        "dtype": weights.dtype,
        "trust_remote_code": weights.trust_remote_code,
        "enforce_eager": not weights.is_compiled,
        "skip_tokenizer_init": True,
        "generation_config": "vllm",
        "distributed_executor_backend": "mp" if settings.get("tensor_parallel_size", 1) > 1 else "uni",
        "worker_cls": "tiltlab.actors.vllm.worker.EditingWorker",
    }

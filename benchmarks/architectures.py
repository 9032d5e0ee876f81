"""Tiny random models of real architectures, and what must work on each.

The tests hold every entry true, docs/model-families.md is written from them, and a GPU repeats them.
"""

import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Architecture:
    models: str
    settings: dict[str, Any]
    fast: bool = True
    experts: bool = False
    heads: bool = True  # whether every layer has them
    wraps: str | None = None  # the kind of text model inside one that also reads images
    wrapper: dict[str, Any] = field(default_factory=lambda: {"vision_config": _VISION})
    in_vllm: bool = False  # whether the tests run it there too


_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
_PLAIN = _SMALL | {"intermediate_size": 64}
_GATED = _PLAIN | {"num_key_value_heads": 2}
_HEADS = _GATED | {"head_dim": 8}
_ALTERNATING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 32}
_NARROW_EXPERTS = {"num_experts": 4, "moe_intermediate_size": 16}
_LONGROPE = {
    "original_max_position_embeddings": 16,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4},
}
_VISION = _PLAIN | {"num_hidden_layers": 3, "image_size": 8, "patch_size": 4}

# What follows is each family's config.json on the hub, with smaller sizes.
_STRETCHED = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 5e5}
_STRETCHED |= {"factor": 8.0, "original_max_position_embeddings": 64}
_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "original_max_position_embeddings": 16,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
}
_LLAMA_4 = (
    _HEADS | _EXPERTS | {"num_experts_per_tok": 1, "intermediate_size_mlp": 64, "rope_parameters": _STRETCHED}
)
_LLAMA_4 |= {"interleave_moe_layer_step": 2, "no_rope_layer_interval": 2, "attention_chunk_size": 256}
_QWEN_3_5 = _GATED | {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    | {"mrope_interleaved": True, "mrope_section": [2, 1, 1]},
    **{f"linear_{kind}_head_dim": 8 for kind in ("key", "value")},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "mtp_num_hidden_layers": 1},
}
_QWEN_SEES = {
    "vision_config": {
        "hidden_size": 32,
        "intermediate_size": 32,
        "depth": 1,
        "num_heads": 2,
        "out_hidden_size": 32,
    }
}
_GEMMA_4 = _HEADS | _ALTERNATING | {"global_head_dim": 16, "final_logit_softcapping": 30.0}
_GEMMA_4_EDGE = _GEMMA_4 | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    **{"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    **{"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 4096},
}
_GEMMA_4_MIXED = (
    _GEMMA_4 | _NARROW_EXPERTS | {"enable_moe_block": True, "top_k_experts": 2, "intermediate_size": 32}
)
_GEMMA_4_MIXED |= {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}
_GEMMA_4_SEES = {
    "vision_config": _HEADS | {"num_hidden_layers": 1, "patch_size": 4, "position_embedding_size": 16}
}

ARCHITECTURES = {
    "llama": Architecture("Llama 2, SmolLM2", _GATED, in_vllm=True),
    "llama-3": Architecture("Llama 3", _GATED | {"rope_parameters": _STRETCHED, "tie_word_embeddings": True}),
    "llama4": Architecture(
        "Llama 4",
        _LLAMA_4,
        fast=False,
        experts=True,
        wraps="llama4_text",
        wrapper={
            "vision_config": _PLAIN
            | {"num_hidden_layers": 1, "projector_input_dim": 32, "projector_output_dim": 32}
        },
    ),
    "qwen2": Architecture("Qwen2, Qwen2.5, QwQ", _GATED, in_vllm=True),
    "qwen3": Architecture("Qwen3", _GATED | {"head_dim": 16}),
    "qwen3_moe": Architecture(
        "Qwen3 with experts",
        _HEADS | _NARROW_EXPERTS | {"num_experts_per_tok": 2, "norm_topk_prob": True},
        experts=True,
    ),
    "qwen3_5": Architecture(
        "Qwen3.5", _QWEN_3_5, fast=False, heads=False, wraps="qwen3_5_text", wrapper=_QWEN_SEES
    ),
    "qwen3_5_moe": Architecture(
        "Qwen3.5 with experts",
        _QWEN_3_5 | _NARROW_EXPERTS | {"num_experts_per_tok": 2, "shared_expert_intermediate_size": 16},
        fast=False,
        experts=True,
        heads=False,
        wraps="qwen3_5_moe_text",
        wrapper=_QWEN_SEES,
    ),
    "mistral": Architecture("Mistral 7B", _GATED | {"sliding_window": 5}),
    "mistral3": Architecture("Mistral Small 3, Ministral 3", _HEADS, wraps="ministral3"),
    "mixtral": Architecture("Mixtral", _GATED | _EXPERTS, experts=True),
    "gemma": Architecture("Gemma", _HEADS),
    "gemma2": Architecture("Gemma 2", _HEADS | {"sliding_window": 5, "attn_logit_softcapping": 0.5}),
    "gemma3_text": Architecture("Gemma 3 up to 1B", _HEADS | _ALTERNATING),
    "gemma3": Architecture(
        "Gemma 3 from 4B",
        _HEADS | _ALTERNATING | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        wraps="gemma3_text",
        wrapper={"vision_config": _VISION, "mm_tokens_per_image": 4},
        in_vllm=True,
    ),
    "gemma4": Architecture("Gemma 4 E2B and E4B", _GEMMA_4_EDGE, wraps="gemma4_text", wrapper=_GEMMA_4_SEES),
    "gemma4-experts": Architecture(
        "Gemma 4 with experts", _GEMMA_4_MIXED, experts=True, wraps="gemma4_text", wrapper=_GEMMA_4_SEES
    ),
    "gpt_oss": Architecture(
        "gpt-oss",
        _HEADS
        | _ALTERNATING
        | _EXPERTS
        | {"rope_parameters": _YARN | {"truncate": False, "rope_theta": 1.5e5}},
        experts=True,
    ),
    "granite": Architecture("Granite 3", _GATED | {"logits_scaling": 4.0, "attention_multiplier": 0.2}),
    "cohere": Architecture("Command R, Aya", _GATED | {"logit_scale": 0.5}),
    "cohere2": Architecture("Command R7B", _GATED | _ALTERNATING | {"logit_scale": 0.5}),
    "phi3": Architecture("Phi-3 and Phi-4, with longrope", _GATED | _LONGROPE),
    "gpt2": Architecture("GPT-2", _SMALL),
    "gpt_neox": Architecture("Pythia", _PLAIN, in_vllm=True),
    "bloom": Architecture("BLOOM", {"hidden_size": 32, "n_layer": 2, "n_head": 4}, fast=False),
}


def config_for(name: str, vocabulary: int, **changes: Any) -> Any:
    """Its random weights will be large enough for context to matter. A name is a model type, and perhaps a variant."""
    import transformers  # not at the top, since most readers want only the list

    architecture = ARCHITECTURES[name]
    shared = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "initializer_range": 0.3}
    settings = architecture.settings | shared | {"vocab_size": vocabulary} | changes
    if architecture.wraps:
        settings = (
            shared | architecture.wrapper | {"text_config": settings | {"model_type": architecture.wraps}}
        )
    return transformers.AutoConfig.for_model(name.partition("-")[0], **copy.deepcopy(settings))


def save_tiny(folder: Path | str, name: str, tokenizer: Any, seed: int = 0, **changes: Any) -> str:
    """In the class that the hub has it in."""
    import torch
    import transformers

    torch.manual_seed(seed)
    kind = (
        transformers.AutoModelForImageTextToText
        if ARCHITECTURES[name].wraps
        else transformers.AutoModelForCausalLM
    )
    kind.from_config(config_for(name, len(tokenizer), **changes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)

"""A checkpoint as plain Transformers loads it, with its adapter."""

import re
from collections.abc import Iterable
from typing import Any

import torch

from tiltlab.actors.architecture import class_for, config_of, where
from tiltlab.schemas.weights import Weights

IN_A_BLOCK = re.compile(r"^((model|language_model|transformer|gpt_neox|decoder)\.)*(layers|h)\.\d+\.")


def is_quantised(model: Any) -> bool:
    return getattr(model, "hf_quantizer", None) is not None


def unadapted(weights: Weights, whole: bool = False) -> Any:
    """The base model, in the class that its adapter needs. Otherwise, if `whole`, with any parts that read images."""
    config = config_of(weights)
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    model, loading = class_for(weights, config, whole).from_pretrained(
        weights.base.source,
        dtype=getattr(torch, weights.dtype),
        device_map=None if weights.device == "cpu" else "auto" if torch.cuda.device_count() > 1 else "cuda",
        attn_implementation="eager" if capped else None,
        **({"experts_implementation": "eager"} if weights.dtype == "float64" else {}),  # no other has it
        output_loading_info=True,
        **where(weights),
    )
    if loading["missing_keys"]:
        missing = ", ".join(sorted(loading["missing_keys"])[:3])
        raise ValueError(
            f"the checkpoint lacks weights that a causal language model needs, such as {missing}"
        )
    if weights.device != "cpu" and {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()):
        raise MemoryError(f"the model does not fit on {torch.cuda.device_count()} GPUs; raise its `gpus`")
    _refuse_unused(model, loading["unexpected_keys"])
    if getattr(model, "quantization_method", None) == "bitsandbytes":
        _compute_in(getattr(torch, weights.dtype), model)
    return model.eval()


def _refuse_unused(model: Any, unexpected: Iterable[str]) -> None:
    """Further heads do no harm, and nor do the layers that some checkpoints have for drafting tokens."""
    if getattr(model.config.get_text_config(), "num_nextn_predict_layers", 0):
        return
    if unused := sorted(key for key in unexpected if key.endswith(".weight") and IN_A_BLOCK.search(key)):
        raise ValueError(
            f"its config.json does not fit its weights, and would leave out {len(unused)} of them, "
            f"such as {unused[0]}"
        )


def _compute_in(dtype: torch.dtype, model: Any) -> None:
    """With bitsandbytes, Transformers keeps the dtypes of the file, whatever it is asked for."""
    saved = model.dtype
    for parameter in model.parameters():
        if parameter.dtype == saved and not hasattr(parameter, "quant_state"):
            parameter.data = parameter.data.to(dtype)
    for module in model.modules():
        if hasattr(module, "compute_dtype"):
            module.compute_dtype = dtype


def pretrained(weights: Weights, whole: bool = False) -> Any:
    model = unadapted(weights, whole)
    if weights.adapter:
        from tiltlab.actors.adapters import attached, merged

        adapted = attached(model, weights.adapter)
        # Merging rounds a small update away in 16 bits or fewer.
        model = adapted.get_base_model() if weights.is_16_bit or is_quantised(model) else merged(adapted)
    return model.eval().requires_grad_(False)

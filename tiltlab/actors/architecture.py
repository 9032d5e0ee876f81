"""What follows from a checkpoint's configuration, with no weights loaded: its class, its names and its sizes."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

from tiltlab.actors import description
from tiltlab.schemas.weights import Checkpoint, Footprint, Weights


def where(weights: Weights) -> dict[str, Any]:
    return {"revision": weights.base.hub_revision, "trust_remote_code": weights.trust_remote_code}


def config_of(weights: Weights) -> Any:
    return transformers.AutoConfig.from_pretrained(weights.base.source, **where(weights))


def auto_class(config: Any) -> Any:
    """A model that also reads images, such as Mistral 3, may have no class for text alone."""
    kind = type(config)
    if (
        kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    ):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _is_a_wrapper(config: Any) -> bool:
    """Whether the checkpoint holds a text model inside one that also reads images."""
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def tensors_of(adapter: Checkpoint) -> dict[str, Tensor]:
    from peft import load_peft_weights

    return load_peft_weights(adapter.source, device="cpu", revision=adapter.hub_revision)


def class_for(weights: Weights, config: Any, whole: bool = False) -> Any:
    """An adapter fits only the class that it was trained on, which may be the wrapper or the text model alone."""
    names = tensors_of(weights.adapter) if weights.adapter and _is_a_wrapper(config) else ()
    if any(".language_model." in name for name in names) or (whole and _is_a_wrapper(config) and not names):
        return transformers.AutoModelForImageTextToText
    return auto_class(config)


def skeleton(weights: Weights, kind: Any = None) -> Any:
    """The architecture alone, which takes no memory."""
    config = config_of(weights)
    with torch.device("meta"):
        kind = kind or class_for(weights, config)
        return kind.from_config(config, trust_remote_code=weights.trust_remote_code)


def text_parts(model: Any) -> tuple[str, ...]:
    """How the names of the decoder's modules and of the head's begin."""
    names = {module: name for name, module in model.named_modules()}
    return f"{names[model.get_decoder()]}.".lstrip("."), f"{names[model.get_output_embeddings()]}."


def renamer(model: Any, weights: Weights) -> Callable[[str], str]:
    """From a name in the model to that in the checkpoint's own class, which is the one that vLLM goes by."""
    if not _is_a_wrapper(config_of(weights)):
        return str
    wrapper = skeleton(weights, transformers.AutoModelForImageTextToText)
    starts = list(zip(text_parts(model), text_parts(wrapper), strict=True))
    return lambda name: next(new + name.removeprefix(old) for old, new in starts if name.startswith(old))


def layer_configs(config: Any) -> list[Any]:
    """A setting may differ by layer, as the size of Gemma 4's heads does."""
    return list(config.per_layer_config) if config.is_heterogeneous else [config] * config.num_hidden_layers


def cache_numbers(config: Any) -> int:
    """The keys and values that one token adds, in all layers. A model with no heads counts as having one."""
    total = 0
    for layer in layer_configs(config):
        heads = getattr(layer, "num_attention_heads", None) or 1
        size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
        total += 2 * (getattr(layer, "num_key_value_heads", None) or heads) * size
    return total


def short_positions(config: Any) -> int | None:
    """With longrope, the length beyond which all of a sequence's positions are encoded in another way."""
    rope = getattr(config, "rope_parameters", None) or {}
    for settings in (rope, *(inner for inner in rope.values() if isinstance(inner, dict))):
        if settings.get("rope_type") == "longrope":
            return settings["original_max_position_embeddings"]
    return None


def _stated(quantisation: dict[str, Any], key: str) -> list[int]:
    """A setting's values, at the top and in each of compressed-tensors' groups."""
    groups = (quantisation.get("config_groups") or {}).values()
    schemes = [quantisation, *(group.get("weights") or {} for group in groups)]
    return [scheme[key] for scheme in schemes if scheme.get(key)]


def _bits(quantisation: dict[str, Any]) -> float:
    """Of a quantised weight, with its share of its group's scale and zero point. 0 if that is not known."""
    if quantisation.get("load_in_4bit"):
        return 4 + (8 if quantisation.get("bnb_4bit_use_double_quant") else 32) / 64
    stated = _stated(quantisation, "bits") or _stated(quantisation, "num_bits")
    implied = {"fp8": 8, "mxfp4": 4, "bitsandbytes": 8}.get(quantisation.get("quant_method", ""), 0)
    bits, group = stated[0] if stated else implied, max(_stated(quantisation, "group_size"), default=0)
    return bits + (16 + bits) / group if bits and group > 0 else bits


def footprint(weights: Weights) -> Footprint:
    """Embeddings and the output head are taken to stay unquantised, as they nearly always do."""
    model, bits = skeleton(weights), _bits(description.quantisation(weights.base))
    ends = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    parameters = sum(parameter.numel() for parameter in model.parameters())
    packed = parameters - sum(weight.numel() for weight in ends) if bits else 0
    return Footprint(parameters, packed, bits, cache_numbers(model.config.get_text_config()))

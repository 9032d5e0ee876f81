"""Adapters as PEFT trains and scores them, and tiny models in the wrappers that the hub has them in."""

import peft
import torch
import transformers
from support import TINY, weights_of

from benchmarks.equality import byte_tokenizer

WRAPPER, TEXT_ONLY = transformers.AutoModelForImageTextToText, transformers.AutoModelForCausalLM
_LLAMA_4 = TINY["mixtral"].settings | {
    "intermediate_size": 64,
    "intermediate_size_mlp": 64,
    "head_dim": 32,
    "moe_layers": [],
}
_SEES = {"hidden_size": 32, "intermediate_size": 32}
WRAPPED = {
    "qwen3_5": (TINY["qwen3_5"].settings, _SEES | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}),
    "llama4": (
        _LLAMA_4,
        _SEES | {"num_hidden_layers": 1, "num_attention_heads": 2, "projector_input_dim": 32},
    ),
}


def make_wrapped(folder, family, **changes):
    torch.manual_seed(0)
    tokenizer, (text, vision) = byte_tokenizer(), WRAPPED[family]
    shared = {"vocab_size": len(tokenizer), "eos_token_id": 2, "pad_token_id": 2, "initializer_range": 0.1}
    config = transformers.AutoConfig.for_model(
        family, text_config=text | shared | changes, vision_config=vision
    )
    WRAPPER.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def trained(base, folder, config, kind=TEXT_ONLY, size=0.1, **saving):
    """Every parameter that would learn is moved at random."""
    torch.manual_seed(1)
    adapted = peft.get_peft_model(kind.from_pretrained(base, dtype="float32"), config)
    for parameter in (parameter for parameter in adapted.parameters() if parameter.requires_grad):
        parameter.data += size * torch.randn_like(parameter)
    adapted.save_pretrained(folder, **saving)
    return str(folder)


def in_peft(base, adapter, kind=TEXT_ONLY):
    model = peft.PeftModel.from_pretrained(kind.from_pretrained(base, dtype="float32"), adapter)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(base)


def tuned(base, adapter, **options):
    return weights_of(base, adapter=weights_of(str(adapter)).base, **options)

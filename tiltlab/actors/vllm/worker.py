"""Edits inside vLLM's worker processes. vLLM mixes this class into each worker."""

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tiltlab.actors.edits import ATTENTION_OUTPUT, Change, Shard
from tiltlab.schemas.backends import VLLM_BLOCKS
from tiltlab.schemas.edits import INPUT_OF, Edit, Site, Size

_BLOCK = r"(?:layers|h)\.(\d+)"
_MLP_OUTPUT = r"(?:mlp|feed_forward)\.(?:down_proj|c_proj|dense_4h_to_h|fc2|fc_out)"
MODULES: dict[Site, re.Pattern[str]] = {
    "neurons": re.compile(rf"{_BLOCK}\.{_MLP_OUTPUT}$"),
    "heads": re.compile(rf"{_BLOCK}\.{ATTENTION_OUTPUT.pattern}$"),
    "block": re.compile(rf"{_BLOCK}$"),
}


def _modules_at(model: Any, site: Site) -> dict[int, Any]:
    """By layer, the module whose input or output the site is."""
    text_model = getattr(model, "language_model", model)  # an image encoder has layers of the same names
    pattern = MODULES[INPUT_OF.get(site, site)]
    named = ((pattern.search(name), module) for name, module in text_model.named_modules())
    return {int(found[1]): module for found, module in named if found}


def _at_input(change: Change, _module: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (change(inputs[0]), *inputs[1:])


def _at_output(change: Change, _module: Any, inputs: tuple[Tensor, ...], output: Any) -> Any:
    """A projection may return its bias beside its output."""
    if isinstance(output, Tensor):
        return change(output, inputs[0])
    return (change(output[0], inputs[0]), *output[1:])


def _after_block(change: Change, in_two_parts: bool, _module: Any, _inputs: Any, output: Any) -> Any:
    if in_two_parts == isinstance(output, Tensor):
        raise ValueError(
            "this version of vLLM has other blocks than tiltlab knows; set `engine: transformers`"
        )
    if not in_two_parts:
        return change(output)
    hidden, residual = output
    return change(hidden + residual), torch.zeros_like(residual)


class EditingWorker:
    get_model: Any
    model_config: Any

    def expose_sites(self) -> None:
        """With static FP8, vLLM would hand a site over already quantised. Unedited calls then run alike."""
        for site in INPUT_OF.values():
            for module in _modules_at(self.get_model(), site).values():
                module.requires_unquantized_input = True

    def set_edits(self, fields: list[dict[str, Any]]) -> None:
        """Edits arrive as their fields, because vLLM sends only plain values between its processes."""
        for hook in getattr(self, "_edit_hooks", []):
            hook.remove()
        edits = [Edit(**values) for values in fields]
        modules = {site: _modules_at(self.get_model(), site) for site in {edit.site for edit in edits}}
        self._edit_hooks: list[Any] = []
        self._changes: list[Change] = []
        for edit in edits:
            if edit.layer not in modules[edit.site]:
                raise ValueError(
                    f"vLLM's model has no {edit.site} in layer {edit.layer}; set `engine: transformers`"
                )
            self._hook(edit, modules[edit.site][edit.layer])

    def _hook(self, edit: Edit, module: Any) -> None:
        config = self.model_config.hf_text_config
        if edit.site == "block":
            change = Change(edit, [Size(config.hidden_size, config.hidden_size)] * config.num_hidden_layers)
            hook = module.register_forward_hook(partial(_after_block, change, VLLM_BLOCKS[config.model_type]))
        else:
            change = _at_a_projection(edit, module, config)
            hook = (
                module.register_forward_hook(partial(_at_output, change))
                if edit.site in INPUT_OF
                else module.register_forward_pre_hook(partial(_at_input, change))
            )
        self._changes.append(change)
        self._edit_hooks.append(hook)

    def unfired_edits(self) -> list[str]:
        return [f"the {c.edit.site} in layer {c.edit.layer}" for c in self._changes if not c.fired]


def _at_a_projection(edit: Edit, module: Any, config: Any) -> Change:
    from vllm.distributed import tensor_model_parallel_all_reduce

    plain = getattr(module, "base_layer", module)  # an adapter's wrapper knows only its rank's width
    width, hidden = plain.input_size, config.hidden_size
    if edit.site not in INPUT_OF:
        size = Size(width, config.num_attention_heads if edit.site == "heads" else width)
    elif plain.tp_size > 1 and not getattr(plain, "reduce_results", True):
        raise ValueError(
            f"each rank holds a part of this model's {edit.site} output; set `engine: transformers`"
        )
    else:
        size = Size(hidden, hidden, width)
    return Change(
        edit, [size] * config.num_hidden_layers, Shard(plain.tp_rank, tensor_model_parallel_all_reduce)
    )

"""Room for edits in vLLM's model. A compiled graph ignores hooks that come later, but follows buffers as they change.

So every place that may be edited gets a slot before the model is compiled, and an empty slot changes nothing.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tiltlab.actors.edits import ATTENTION_OUTPUT, Change, applied
from tiltlab.schemas.backends import VLLM_BLOCKS
from tiltlab.schemas.edits import INPUT_OF, Edit, Ranks, Site, Size

_BLOCK = r"(?:layers|h)\.(\d+)"
_MLP_OUTPUT = r"(?:mlp|feed_forward)\.(?:down_proj|c_proj|dense_4h_to_h|fc2|fc_out)"
MODULES: dict[Site, re.Pattern[str]] = {
    "neurons": re.compile(rf"{_BLOCK}\.{_MLP_OUTPUT}$"),
    "heads": re.compile(rf"{_BLOCK}\.{ATTENTION_OUTPUT.pattern}$"),
    "block": re.compile(rf"{_BLOCK}$"),
}


class Slot(nn.Module):
    """All the edits of one place, as one. Of neurons and heads, this rank of the model holds only its `share`."""

    scale: Tensor
    u: Tensor
    v: Tensor
    b: Tensor

    def __init__(
        self,
        size: Size,
        rank: int,
        dtype: torch.dtype,
        share: slice = slice(None),
        add_up: Callable | None = None,
    ) -> None:
        super().__init__()
        self.size, self._share, self._add_up = size, share, add_up
        read = len(range(size.inputs or size.width)[share])
        buffers = {
            "scale": torch.ones(size.width if size.inputs else read, dtype=torch.float32 if rank else dtype),
            "u": torch.zeros(rank, size.width, dtype=torch.float32),
            "v": torch.zeros(rank, read, dtype=dtype),
            "b": torch.zeros(size.width if rank else 0, dtype=torch.float32),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def fill(self, edits: Sequence[Edit]) -> None:
        """Each applies to what the earlier ones made."""
        size, shift = self.size, torch.zeros(self.size.width)
        scale, u, v = (
            torch.ones(size.width),
            torch.zeros(0, size.width),
            torch.zeros(0, size.inputs or size.width),
        )
        for edit in edits:
            change = Change(edit, [size] * (edit.layer + 1))
            (new_u, new_v, b), its = change.map, change.scale
            if (edit.rank and edit.reads_input != bool(size.inputs)) or not (edit.is_mask or len(self.u)):
                raise ValueError(f"vLLM has no room for such an edit of the {edit.site}")
            written = torch.cat([u, shift[None]])
            written = written * its + (written @ new_v.T @ new_u if edit.rank and not size.inputs else 0)
            u, shift = written[:-1], written[-1] + (b if len(b) else 0)
            if edit.rank:
                u, v = torch.cat([u, new_u]), torch.cat([v, new_v if size.inputs else new_v * scale])
            scale = scale * its
        if (spare := len(self.u) - len(u)) < 0:
            raise ValueError(f"vLLM has room for an edit of rank {len(self.u)}, and not {len(u)}")
        self.scale.copy_(scale if size.inputs else scale[self._share])
        self.u.copy_(nn.functional.pad(u, (0, 0, 0, spare)))
        self.v.copy_(nn.functional.pad(v[:, self._share], (0, 0, 0, spare)))
        self.b.copy_(shift[: len(self.b)])

    def forward(self, h: Tensor, source: Tensor) -> Tensor:
        if not len(self.u):
            return h * self.scale
        return applied(h * self.scale, source, self.u, self.v, self.b, self._add_up).to(h.dtype)


# A hook finds its slot through its module, so that a cached graph finds it in another process too.


def _before(module: Any, inputs: tuple) -> tuple:
    return module.input_slot(inputs[0], inputs[0]), *inputs[1:]


def _after(module: Any, inputs: tuple, output: Any) -> Any:
    """A projection may give its bias beside its output."""
    if isinstance(output, Tensor):
        return module.output_slot(output, inputs[0])
    return module.output_slot(output[0], inputs[0]), *output[1:]


def _after_block(module: Any, _inputs: tuple, output: Any) -> Any:
    """Most blocks give their output as two tensors, which the next one adds up."""
    if isinstance(output, Tensor):
        return module.output_slot(output, output)
    hidden, residual = output
    whole = hidden.float() if residual is None else hidden.float() + residual
    return (hidden + (module.output_slot(whole, whole) - whole)).to(hidden.dtype), residual


def _modules_at(model: Any, site: Site) -> Iterator[tuple[int, Any]]:
    """With its layer, each module whose input or output the site is."""
    text_model = getattr(model, "language_model", model)  # an image encoder has layers of the same names
    named = ((MODULES[site].search(name), module) for name, module in text_model.named_modules())
    return ((int(found[1]), module) for found, module in list(named) if found)


def add_slots(model: Any, config: Any, ranks: Ranks, add_up: Callable) -> dict[tuple[Site, int], Slot]:
    """By site and layer. `config` is vLLM's for the model, and `add_up` sums a tensor over the ranks."""
    text, slots = config.hf_text_config, dict[tuple[Site, int], Slot]()
    hidden = text.hidden_size
    for output, site in INPUT_OF.items():
        for layer, module in _modules_at(model, site):
            plain = getattr(module, "base_layer", module)  # an adapter's wrapper knows only its rank's width
            width, held = plain.input_size, plain.input_size // plain.tp_size
            share = slice(plain.tp_rank * held, (plain.tp_rank + 1) * held)
            size = Size(width, text.num_attention_heads if site == "heads" else width)
            module.requires_unquantized_input = True  # with static FP8, the site would arrive quantised
            module.input_slot = slots[site, layer] = Slot(size, 0, config.dtype, share)
            module.register_forward_pre_hook(_before)
            # Otherwise each rank holds only a part of the output.
            if ranks.projections and (plain.tp_size == 1 or getattr(plain, "reduce_results", True)):
                size, total = Size(hidden, hidden, width), add_up if plain.tp_size > 1 else None
                module.output_slot = slots[output, layer] = Slot(
                    size, ranks.projections, config.dtype, share, total
                )
                module.register_forward_hook(_after)
    for layer, module in _modules_at(model, "block") if text.model_type in VLLM_BLOCKS else ():
        module.output_slot = slots["block", layer] = Slot(Size(hidden, hidden), ranks.blocks, torch.float32)
        module.register_forward_hook(_after_block)
    return slots

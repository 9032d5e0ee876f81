"""The arithmetic of an edit, which both engines share. Each engine only knows where the sites are."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tiltlab.schemas.edits import INPUT_OF, Edit, Site, Size

# Within a block, in Transformers and in vLLM.
ATTENTION_OUTPUT = re.compile(
    r"(?:self_attn|attn|attention|self_attention)\.(?:o_proj|c_proj|dense|out_proj)"
)

# It is given a site's activations and its module's input, and may give other activations.
Hook = Callable[[Tensor, Any], Tensor | None]


def hook_into(module: nn.Module, site: Site, hook: Hook) -> RemovableHandle:
    """A module may take or return more beside the activations, such as its bias."""

    def before(_module: nn.Module, inputs: tuple) -> tuple | None:
        changed = hook(inputs[0], None)
        return None if changed is None else (changed, *inputs[1:])

    def after(_module: nn.Module, inputs: tuple, output: Any) -> Any:
        alone = isinstance(output, Tensor)
        changed = hook(output if alone else output[0], inputs[0] if inputs else None)
        return changed if alone or changed is None else (changed, *output[1:])

    is_an_input = site in INPUT_OF.values()
    return module.register_forward_pre_hook(before) if is_an_input else module.register_forward_hook(after)


def size_at(sizes: Sequence[Size], layer: int) -> Size:
    if not 0 <= layer < len(sizes):
        raise ValueError(f"the model has no layer {layer}")
    return sizes[layer]


def applied(
    h: Tensor,
    source: Tensor,
    u: Tensor,
    v: Tensor,
    b: Tensor,
    add_up: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """h + U(Vᵀ·source) + b, in U's dtype. In 16 bits, a small change would be rounded away before it is added."""
    rows = h.reshape(-1, h.shape[-1]).to(u.dtype)
    if u.numel():
        codes = (source.reshape(-1, source.shape[-1]).to(v.dtype) @ v.T).to(u.dtype)
        # Flat, so that vLLM does not sum them with the kernel that it keeps for hidden states.
        rows = torch.addmm(rows, add_up(codes.flatten()).view(codes.shape) if add_up else codes, u)
    return (rows + b if b.numel() else rows).to(h.dtype).view(h.shape)


class Change:
    """An edit as tensors. `sizes` are those of its site in every layer."""

    def __init__(self, edit: Edit, sizes: Sequence[Size]) -> None:
        self.edit, size = edit, size_at(sizes, edit.layer)
        for unit, _ in edit.scales:
            if not 0 <= unit < size.units:
                raise ValueError(f"the model's {edit.site} in layer {edit.layer} have no number {unit}")
        u, v, b = self.map = list(map(torch.from_numpy, edit.arrays()))
        widths = size.width, size.inputs if edit.reads_input else size.width
        fits = len(b) in (0, size.width) and (not edit.rank or (u.shape[1], v.shape[1]) == widths)
        if not fits or (size.experts and not edit.is_mask):
            raise ValueError(
                f"the edit does not fit the {edit.site} of layer {edit.layer}, of width {size.width}"
            )
        scale = torch.ones(size.units)
        scale[[unit for unit, _ in edit.scales]] = torch.tensor([float(value) for _, value in edit.scales])
        self.scale = scale.repeat_interleave(size.width // size.units)
        self._placed: list[Tensor] = []

    def __call__(self, h: Tensor, projected: Tensor | None = None) -> Tensor:
        """`projected` is what went into the projection whose output `h` is. Experts' neurons are not in `h`."""
        if not self._placed:
            wide = torch.promote_types(h.dtype, torch.float32)
            parts = [self.scale[: h.shape[-1]].to(h.dtype), *(part.to(wide) for part in self.map)]
            self._placed = [part.to(h.device) for part in parts]
        scale, u, v, b = self._placed
        changed = h * scale if self.edit.scales else h
        source = projected if self.edit.reads_input and projected is not None else h
        return changed if self.edit.is_mask else applied(changed, source, u, v, b)

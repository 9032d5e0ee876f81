"""The neurons of one layer's mixture of experts. Transformers fuses the experts, so no hook reaches into them.

A mask scales their output weights while it holds, and so keeps Transformers' own kernels. Their activations are
computed a second time for those who watch them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tiltlab.actors.transformers.devices import sent


class Routed(NamedTuple):
    """The tokens that one expert gets."""

    expert: int
    tokens: Tensor
    rows: Tensor  # of the experts' output, to which it adds
    weights: Tensor  # by which it adds, as a column
    gate: Tensor  # before the activation function
    activations: Tensor


class _Mask(NamedTuple):
    scales: Tensor  # [experts, width]
    places: tuple[Tensor, ...]
    plain: Tensor
    scaled: Tensor


def can_address(module: Any) -> bool:
    """Quantised experts cannot be, nor those that an adapter wraps or that are built in another way."""
    weights = [getattr(module, name, None) for name in ("gate_up_proj", "down_proj")]
    is_known = hasattr(module, "is_transposed") or type(module).__name__ == "Llama4TextExperts"
    is_plain = all(
        type(each) is nn.Parameter and each.is_floating_point() and each.itemsize > 1 for each in weights
    )
    return is_known and is_plain and not getattr(module, "has_post_expert_norm", False)


class Experts:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.count, self.width, _ = self.down.shape
        self._masks: list[_Mask] = []

    def _by_input(self, weight: Tensor) -> Tensor:
        return weight.data if getattr(self.module, "is_transposed", True) else weight.data.mT

    @property
    def down(self) -> Tensor:
        """[experts, width, hidden size], as a view."""
        return self._by_input(self.module.down_proj)

    @contextmanager
    def masked(self, scales: Tensor) -> Iterator[None]:
        """`scales` has a number for each neuron, expert after expert."""
        down, scales = self.down, scales.view(self.count, self.width)
        places = tuple(sent(part.numpy(), down.device) for part in torch.nonzero(scales != 1, as_tuple=True))
        scales, plain = sent(scales.numpy(), down.device), down[places]
        self._masks.append(
            mask := _Mask(scales, places, plain, (plain * scales[places][:, None]).to(plain.dtype))
        )
        try:
            down[places] = mask.scaled
            yield
        finally:
            down[places] = self._masks.pop().plain

    def switch_masks(self, on: bool) -> None:
        for mask in self._masks if on else reversed(self._masks):
            self.down[mask.places] = mask.scaled if on else mask.plain

    def scales_of(self, expert: int) -> Tensor | int:
        """Under the masks that hold."""
        return torch.stack([mask.scales[expert] for mask in self._masks]).prod(0) if self._masks else 1

    def routed(
        self, hidden: Tensor, chosen: Tensor | None = None, weights: Tensor | None = None
    ) -> Iterator[Routed]:
        """It takes what the module was given. Llama 4 gives each expert every token, weighted already, and so mostly 0."""
        module, up = self.module, self._by_input(self.module.gate_up_proj)
        for expert in range(self.count):
            if chosen is None or weights is None:
                (tokens,) = hidden.unflatten(0, (self.count, -1))[expert].any(1).nonzero(as_tuple=True)
                rows, shares = tokens + expert * (len(hidden) // self.count), hidden.new_ones(1)
            else:
                tokens, ranks = torch.where(chosen == expert)
                rows, shares = tokens, weights[tokens, ranks]
            both = hidden[rows] @ up[expert]
            if getattr(module, "has_bias", False):
                both = both + module.gate_up_proj_bias[expert]
            gate = both[:, : self.width] if getattr(module, "is_concatenated", True) else both[:, ::2]
            values = (
                module.act_fn(gate) * both[:, self.width :] if chosen is None else module._apply_gate(both)
            )
            yield Routed(expert, tokens, rows, shares[:, None], gate, values)

"""The output head, which turns hidden states into logits of at least 32 bits.

In bfloat16, logits near 100 are 0.5 apart. That is more than most of the differences that are measured.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tiltlab.actors.transformers.kernels import CpuLinear, linear

TILE = 1024


def _strips(layer: nn.Linear, rows: Tensor) -> Iterator[Tensor]:
    """The layer's output, a strip of the vocabulary at a time."""
    for first in range(0, len(layer.weight), TILE):
        strip = slice(first, first + TILE)
        bias = None if layer.bias is None else layer.bias[strip].to(rows.dtype)
        yield linear(rows, layer.weight[strip].to(rows.dtype), bias)


class WideLinear(nn.Linear):
    """Weights of 16 bits and an output of 32, with no second copy of the weights."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.to(self.weight.device)
        if rows.is_cpu or rows.requires_grad or rows.dtype != self.weight.dtype:
            return torch.cat(list(_strips(self, rows.float())), dim=-1)
        output = torch.mm(rows.flatten(0, -2), self.weight.T, out_dtype=torch.float32)  # only on a GPU
        return (output if self.bias is None else output.add_(self.bias)).unflatten(0, rows.shape[:-1])


class Head:
    """Making one widens the model's own head too, so that its own forward pass gains the same."""

    def __init__(self, model: Any) -> None:
        self._layer, self._config = model.get_output_embeddings(), model.config.get_text_config()
        for part in self._layer.modules():  # an adapter may wrap it
            if type(part) is nn.Linear and part.weight.dtype in (torch.bfloat16, torch.float16):
                vars(part).pop("forward", None)  # a device map's hook, which would call the narrow one
                part.__class__ = WideLinear
        self.is_wide = model.dtype.itemsize >= 4 or any(
            isinstance(part, WideLinear) for part in self._layer.modules()
        )

    def __call__(self, rows: Tensor) -> Tensor:
        return self._finished(self._layer(rows))

    def tiles(self, rows: Tensor) -> Iterator[Tensor]:
        """The logits side by side. On a CPU, each strip is narrow enough to stay in its cache."""
        if rows.is_cpu and isinstance(self._layer, CpuLinear | WideLinear):
            yield from map(self._finished, _strips(self._layer, rows.float()))
        else:
            yield self(rows)

    def only(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """The logits of a few tokens, without the rest of the vocabulary."""
        layer = self._layer
        if type(layer) not in (nn.Linear, CpuLinear, WideLinear):
            logits = self(rows)
            return logits[:, tokens.to(logits.device)]
        tokens, wide = tokens.to(layer.weight.device), torch.promote_types(rows.dtype, torch.float32)
        weight, bias = (
            layer.weight[tokens].to(wide),
            None if layer.bias is None else layer.bias[tokens].to(wide),
        )
        return self._finished(nn.functional.linear(rows.to(weight), weight, bias))

    def _finished(self, logits: Tensor) -> Tensor:
        """What Granite, Cohere and Gemma do after the last layer. The self-check catches any other way."""
        if (divisor := getattr(self._config, "logits_scaling", None) or 1) != 1:
            logits = logits / divisor
        if (factor := getattr(self._config, "logit_scale", None) or 1) != 1:
            logits = logits * factor
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits.float()

"""A model's neurons: the inputs of each MLP's output projection. Hooks on them never outlive a call."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tiltlab.schemas.weights import Mask, Weights


class NoNeurons(ValueError):
    """The architecture has no neurons in the sense above."""


class Mlp(NamedTuple):
    whole: nn.Module
    projection: nn.Module
    activation: nn.Module | None  # its output is the gate, before any product
    width: int


def _sizes(module: Any) -> tuple[int, int] | None:
    """Inputs and outputs of a linear layer. GPT-2's Conv1D has its own names for them."""
    for inputs, outputs in (("in_features", "out_features"), ("nx", "nf")):
        if hasattr(module, inputs):
            return getattr(module, inputs), getattr(module, outputs)
    return None


def _mlp(block: nn.Module, hidden: int) -> Mlp:
    if any("expert" in name for name, _ in [*block.named_modules(), *block.named_parameters()]):
        raise NoNeurons("it is a mixture of experts, where a neuron has no fixed place")
    for name, child in block.named_children():
        linear = [(part, sizes) for part in child.children() if (sizes := _sizes(part))]
        widened = {outputs for _, (inputs, outputs) in linear if inputs == hidden}
        back = [(part, n) for part, (n, outputs) in linear if outputs == hidden and {n, 2 * n} & widened]
        if back and "att" not in name:
            plain = (
                p for p in child.children() if not list(p.parameters()) and not isinstance(p, nn.Dropout)
            )
            return Mlp(child, back[-1][0], next(plain, None), back[-1][1])
    raise NoNeurons("its blocks have no MLP with an output projection")


class Neurons:
    def __init__(self, model: Any) -> None:
        self._model, self._config = model, model.config.get_text_config()
        self.mask: Mask | None = None
        self._on = True

    @cached_property
    def blocks(self) -> nn.ModuleList:
        for module in self._model.get_decoder().modules():
            if isinstance(module, nn.ModuleList) and len(module) == self._config.num_hidden_layers:
                return module
        raise NoNeurons("it has no list of blocks")

    @cached_property
    def mlps(self) -> list[Mlp]:
        return [_mlp(block, self._config.hidden_size) for block in self.blocks]

    @property
    def widths(self) -> list[int]:
        return [mlp.width for mlp in self.mlps]

    @contextmanager
    def watching(self, watch: Callable[[int, Tensor], Tensor | None]) -> Iterator[None]:
        """`watch` sees each layer's activations after any mask, and may replace them."""
        with ExitStack() as hooks:
            for layer, mlp in enumerate(self.mlps):
                hook = partial(lambda layer, _, inputs: watch(layer, inputs[0]), layer)
                hooks.enter_context(mlp.projection.register_forward_pre_hook(hook))
            yield

    @contextmanager
    def masked(self, mask: Mask | None) -> Iterator[None]:
        if mask is None:
            yield
            return
        scales = scale_vectors(mask.neurons, self.widths)

        def scale(layer: int, activations: Tensor) -> Tensor | None:
            if not self._on or layer not in scales:
                return None
            scales[layer] = scales[layer].to(activations)
            return activations * scales[layer]

        self.mask = mask
        try:
            with self.watching(scale):
                yield
        finally:
            self.mask = None

    @contextmanager
    def unmasked(self) -> Iterator[None]:
        self._on = False
        try:
            yield
        finally:
            self._on = True


def scale_vectors(neurons: Any, widths: list[int]) -> dict[int, Tensor]:
    """For each layer that a mask touches, every neuron's scale."""
    by_layer: dict[int, dict[int, float]] = defaultdict(dict)
    for layer, neuron, scale in neurons:
        if not (0 <= layer < len(widths) and 0 <= neuron < widths[layer]):
            raise ValueError(f"the model has no neuron {neuron} in layer {layer}")
        by_layer[layer][neuron] = scale
    return {
        layer: torch.ones(widths[layer]).index_put(
            (torch.tensor(list(at)),), torch.tensor(list(at.values())).float()
        )
        for layer, at in by_layer.items()
    }


def widths_of(weights: Weights) -> list[int]:
    """From the architecture alone, without loading any weight."""
    from transformers import AutoConfig, AutoModelForCausalLM

    trust = {"trust_remote_code": weights.trust_remote_code}
    config = AutoConfig.from_pretrained(weights.base.source, revision=weights.base.hub_revision, **trust)
    with torch.device("meta"):
        return Neurons(AutoModelForCausalLM.from_config(config, **trust)).widths

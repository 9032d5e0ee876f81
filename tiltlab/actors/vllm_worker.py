"""Masks inside vLLM's worker processes. vLLM mixes this class into each worker."""

import re
from functools import partial
from typing import Any

from torch import Tensor

from tiltlab.actors.neurons import scale_vectors

PROJECTION = re.compile(
    r"(?:layers|h)\.(\d+)\.(?:mlp|feed_forward)\.(?:down_proj|c_proj|dense_4h_to_h|fc2|fc_out)$"
)


def rank_share(scales: Tensor, rank: int, width: int) -> Tensor:
    """Under tensor parallelism each rank sees one consecutive slice of a layer's neurons."""
    return scales if len(scales) == width else scales[rank * width : (rank + 1) * width]


class MaskingWorker:
    get_model: Any

    def set_mask(self, neurons: list[list[float]]) -> None:
        for hook in getattr(self, "_mask_hooks", []):
            hook.remove()
        self._mask_hooks: list[Any] = []
        self._unfired: set[int] = set()
        if not neurons:
            return
        named = ((PROJECTION.search(name), module) for name, module in self.get_model().named_modules())
        projections = {int(found[1]): module for found, module in named if found}
        # With an adapter, the projection is wrapped, and the wrapper knows only its rank's width.
        plain = [
            getattr(projections[layer], "base_layer", projections[layer]) for layer in sorted(projections)
        ]
        scales = scale_vectors(neurons, [module.input_size for module in plain])

        def scale(layer: int, _: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            self._unfired.discard(layer)
            scales[layer] = rank_share(scales[layer], plain[layer].tp_rank, inputs[0].shape[-1]).to(inputs[0])
            return (inputs[0] * scales[layer], *inputs[1:])

        self._unfired = set(scales)
        self._mask_hooks = [
            projections[layer].register_forward_pre_hook(partial(scale, layer)) for layer in scales
        ]

    def unfired_layers(self) -> list[int]:
        return sorted(self._unfired)

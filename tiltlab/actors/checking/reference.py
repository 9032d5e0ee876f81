"""Plain Transformers as the check's judge: also under a mask, and in wider arithmetic."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiltlab.actors.plain import logprobs_of
from tiltlab.actors.transformers.sites import Sites
from tiltlab.actors.trie import Ids
from tiltlab.schemas.edits import Intervention


def _in_float32(head: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    if output.dtype.itemsize >= 4:
        return output
    bias = None if head.bias is None else head.bias.float()
    return nn.functional.linear(inputs[0].float().to(head.weight.device), head.weight.float(), bias)


class Reference:
    """Only its head is widened. In 16 bits, the head's rounding would hide most faults."""

    def __init__(self, model: Any) -> None:
        self.model, self._sites = model, Sites(model)
        if type(head := model.get_output_embeddings()) is nn.Linear:
            head.register_forward_hook(_in_float32)

    @torch.inference_mode()
    def read(self, spans: Sequence[tuple[Ids, int]]) -> tuple[np.ndarray, np.ndarray]:
        """The log-probability of each marked token, and that of the likeliest token in its place."""
        passes, found = {}, []
        for ids, start in spans:
            if (key := (ids[:-1], start)) not in passes:
                passes[key] = logprobs_of(self.model, ids[:-1])[start - 1 :].numpy().astype(float)
            rows = passes[key]
            found.append([rows[np.arange(len(rows)), ids[start:]], rows.max(-1)])
        chosen, best = np.concatenate(found, axis=1)
        return chosen, best

    @contextmanager
    def masked(self, mask: Intervention | None) -> Iterator[None]:
        """In a way of its own, which shares no arithmetic with the engines'."""

        def silence(neurons: list[int], _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0].index_fill(-1, torch.tensor(neurons, device=inputs[0].device), 0)

        with ExitStack() as hooks:
            for edit in mask.edits if mask else ():
                if not edit.is_mask:  # only vLLM is held to a map, and it takes no hooks
                    hooks.enter_context(self._sites.edited(Intervention((edit,))))
                    continue
                mlp, neurons = self._sites.mlps[edit.layer], np.array([neuron for neuron, _ in edit.scales])
                if mlp.dense:
                    hook = partial(silence, neurons[neurons < mlp.dense.width].tolist())
                    hooks.enter_context(mlp.dense.projection.register_forward_pre_hook(hook))
                if mlp.experts:
                    places = np.divmod(neurons[neurons >= mlp.size.dense] - mlp.size.dense, mlp.experts.width)
                    hooks.callback(mlp.experts.down.__setitem__, places, mlp.experts.down[places])
                    mlp.experts.down[places] = 0
            yield

    @contextmanager
    def widened(self, dtype: torch.dtype) -> Iterator[None]:
        """The same weights in wider arithmetic. Each is widened only while it is used, so a large model fits."""
        kept: dict[nn.Parameter, Tensor] = {}

        def widen(module: nn.Module, _inputs: Any) -> None:
            for parameter in module.parameters(recurse=False):
                kept[parameter], parameter.data = parameter.data, parameter.data.to(dtype)

        def restore(module: nn.Module, *_: Any) -> None:
            for parameter in module.parameters(recurse=False):
                parameter.data = kept.pop(parameter)

        if dtype == torch.float64:
            self.model.set_experts_implementation("eager")  # no other has it
        with ExitStack() as hooks:
            for module in self.model.modules():
                hooks.enter_context(module.register_forward_pre_hook(widen))
                hooks.enter_context(module.register_forward_hook(restore, always_call=True))
            yield

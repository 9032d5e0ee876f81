"""Attention that the engine steers, plugged in through Transformers' attention interface.

The model computes queries, keys and values as always. What each query may see is decided here, which
gives tries, a cache that drops finished sequences, and single rows of attention weights.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from tiltlab.actors.transformers.devices import sent
from tiltlab.actors.trie import Trie

IMPLEMENTATION = "tiltlab"


def _per_head(own: Tensor, shared: Tensor) -> Tensor:
    """`own @ shared`, where several of the first's heads share one of the second's, which is not copied."""
    batch, heads, count, size = own.shape
    return (own.reshape(batch, shared.shape[1], -1, size) @ shared).reshape(batch, heads, count, -1)


@dataclass(slots=True)
class Call:
    """One layer's attention. Tensors are [batch, heads, tokens, head size]; keys may have fewer heads."""

    layer: int
    query: Tensor
    key: Tensor
    value: Tensor
    scale: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None  # for each head, the logit of attending to nothing

    def weights(self, query: Tensor, key: Tensor, visible: Tensor) -> Tensor:
        logits = _per_head(query.float(), key.float().transpose(2, 3)) * self.scale
        if self.softcap:
            logits = torch.tanh(logits / self.softcap) * self.softcap
        logits = logits.masked_fill(~visible, -torch.inf)
        if self.sinks is None:
            return logits.softmax(-1)
        total = torch.logaddexp(logits.logsumexp(-1, keepdim=True), self.sinks.float()[:, None, None])
        return (logits - total).exp()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        """`visible` is [batch, 1, queries, keys]."""
        batch, heads, count, _ = query.shape
        if self.softcap or self.sinks is not None:
            return _per_head(self.weights(query, key, visible).to(value.dtype), value)
        if query.is_cpu and count > 1:
            return scaled_dot_product_attention(query, key, value, visible, scale=self.scale, enable_gqa=True)
        # Heads that share a key become extra queries: with a mask, a GPU's fused kernel takes no shared keys.
        sharing = heads // key.shape[1]
        query = query.reshape(batch, key.shape[1], sharing * count, -1)
        if count > 1 and sharing > 1:
            visible = visible.repeat(1, 1, sharing, 1)
        mixed = scaled_dot_product_attention(query, key, value, visible, scale=self.scale)
        return mixed.reshape(batch, heads, count, -1)


Attend = Callable[[Call], Tensor]
_steering = threading.local()


@contextmanager
def steered(attend: Attend) -> Iterator[None]:
    _steering.attend = attend
    try:
        yield
    finally:
        _steering.attend = None


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: Any, **given: Any) -> Any:
    scale = given.get("scaling") or query.shape[-1] ** -0.5
    window, softcap, sinks = map(given.get, ("sliding_window", "softcap", "s_aux"))
    call = Call(module.layer_idx, query, key, value, scale, window, softcap, sinks)
    return _steering.attend(call).transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)


class TrieAttention:
    """Each node sees its ancestors.

    Queries go in blocks. A block's keys are its own nodes and its first node's ancestors, so the cost
    follows the length of the sequences, not the size of the trie.
    """

    def __init__(self, trie: Trie, block: int) -> None:
        self.ends, self.positions = trie.ends, np.array(trie.positions)
        self.blocks = []
        for first in range(0, len(trie), block):
            queries = np.arange(first, min(first + block, len(trie)))
            self.blocks.append(
                (queries, np.concatenate([np.flatnonzero(self.ends[:first] > first), queries]))
            )
        self._prepared: dict[Any, list[tuple[slice, Tensor | slice, Tensor]]] = {}

    def visible(self, queries: np.ndarray, keys: np.ndarray, window: int | None) -> np.ndarray:
        """[queries, keys]"""
        seen = (keys <= queries[:, None]) & (queries[:, None] < self.ends[keys])
        if window:
            seen &= self.positions[queries][:, None] - self.positions[keys] < window
        return seen

    def _plan(self, window: int | None, device: torch.device) -> list[tuple[slice, Tensor | slice, Tensor]]:
        if (window, device) not in self._prepared:
            self._prepared[window, device] = [
                (
                    slice(queries[0], queries[-1] + 1),
                    slice(keys[0], keys[-1] + 1)
                    if keys[-1] + 1 - keys[0] == len(keys)
                    else sent(keys, device),
                    sent(self.visible(queries, keys, window)[None, None], device),
                )
                for queries, keys in self.blocks
            ]
        return self._prepared[window, device]

    def __call__(self, call: Call) -> Tensor:
        mixed = [
            call.attend(call.query[:, :, queries], call.key[:, :, keys], call.value[:, :, keys], visible)
            for queries, keys, visible in self._plan(call.window, call.query.device)
        ]
        return torch.cat(mixed, dim=2)

"""A trie's attention in one fused kernel for each layer, which skips the blocks of keys that no query sees."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.transformers.attention import Call
from tiltlab.actors.transformers.devices import sent
from tiltlab.actors.trie import Trie

BLOCK = 128
FEWEST_NODES = 1024  # a smaller trie gains nothing
STEP = 2048  # nodes are padded to a multiple of this, since each size is compiled anew
NARROWEST = 16  # of the heads that the kernel takes
KERNELS = 256  # torch would compile eight


@cache
def kernel() -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import flex_attention

    torch.compiler.config.recompile_limit = KERNELS
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def blocks_seen(ends: np.ndarray) -> np.ndarray:
    """[blocks of queries, blocks of keys]: whether any key is a query's ancestor, or the query itself."""
    firsts, reach = np.arange(0, len(ends), BLOCK), ends.reshape(-1, BLOCK).max(1)
    return (firsts <= firsts[:, None]) & (firsts[:, None] < reach)


def _capped(cap: float, score: Tensor, *_: Tensor) -> Tensor:
    return torch.tanh(score / cap) * cap


class SparseAttention:
    def __init__(self, trie: Trie) -> None:
        self.size, self._count = len(trie) + -len(trie) % STEP, len(trie)
        padding = np.arange(len(trie), self.size)  # each of its nodes sees itself alone
        self._ends = np.concatenate([trie.ends, padding + 1]).astype(np.int32)
        self._positions = np.concatenate([trie.positions, padding]).astype(np.int32)
        self._masks: dict[tuple[int | None, torch.device], Any] = {}

    def _mask(self, window: int | None, device: torch.device) -> Any:
        from torch.nn.attention.flex_attention import BlockMask

        seen = blocks_seen(self._ends)
        lists = seen.sum(1), np.argsort(~seen, axis=1, kind="stable")
        counts, blocks = (sent(part.astype(np.int32)[None, None], device) for part in lists)
        ends, positions = sent(self._ends, device), sent(self._positions, device)
        earliest = sent(self._positions - (window or self.size) + 1, device)

        def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < ends[key]) & (earliest[query] <= positions[key])

        return BlockMask.from_kv_blocks(counts, blocks, BLOCK_SIZE=BLOCK, mask_mod=sees)

    def __call__(self, call: Call) -> Tensor:
        from torch.nn.attention.flex_attention import AuxRequest

        if (place := (call.window, call.query.device)) not in self._masks:
            self._masks[place] = self._mask(*place)
        parts = (
            torch.nn.functional.pad(part, (0, max(0, NARROWEST - part.shape[3]), 0, self.size - self._count))
            for part in (call.query, call.key, call.value)
        )
        attend = partial(
            kernel(),
            *(part.contiguous() for part in parts),
            score_mod=partial(_capped, call.softcap) if call.softcap else None,
            block_mask=self._masks[place],
            scale=call.scale,
            enable_gqa=True,
        )
        if call.sinks is None:
            return attend()[:, :, : self._count, : call.value.shape[3]]
        mixed, totals = attend(return_aux=AuxRequest(lse=True))
        share = torch.sigmoid(totals.lse - call.sinks.float()[:, None])  # what the sink leaves to the keys
        return (mixed * share[..., None]).to(mixed.dtype)[:, :, : self._count, : call.value.shape[3]]

"""The keys and values of sequences that decode together."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from tiltlab.actors.transformers.attention import Call
from tiltlab.actors.transformers.devices import Copies
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids

ROOM = 64  # slots that a cache grows by


class Cache:
    """Keys and values as [sequences, heads, slots, head size]. Prompts end in the same slot."""

    def __init__(self, network: Network, prompts: Sequence[Ids]) -> None:
        self._rows, self._width = len(prompts), max(map(len, prompts))
        self.layers: dict[int, list[Tensor]] = {}
        last: dict[int, Tensor] = {}
        for trie in network.tries(prompts):
            rows = [row for row, ids in enumerate(prompts) if ids in trie.paths]
            paths = [trie.paths[prompts[row]] for row in rows]
            nodes = Copies([path[:1] * (self._width - len(path)) + path for path in paths])
            read = network.read(trie, partial(self._fill, Copies(rows), nodes), [path[-1] for path in paths])
            last.update(zip(rows, read, strict=True))
        after_each_prompt = torch.stack([last[row] for row in range(len(prompts))])
        self.logits = network.logits(after_each_prompt)

    def _fill(self, rows: Copies, nodes: Copies, call: Call) -> None:
        if call.layer not in self.layers:
            self.layers[call.layer] = [
                new.new_zeros(self._rows, new.shape[1], self._width + ROOM, new.shape[3])
                for new in (call.key, call.value)
            ]
        for kept, new in zip(self.layers[call.layer], (call.key, call.value), strict=True):
            kept[rows.beside(new), :, : self._width] = new[0][:, nodes.beside(new)].transpose(0, 1)

    def keep(self, rows: list[int]) -> None:
        """Only sequences that change place are copied."""
        moved = [place for place, row in enumerate(rows) if place != row]
        moves = Copies([moved, [rows[place] for place in moved]])
        for pair in self.layers.values():
            for i, kept in enumerate(pair):
                if moved:
                    places, sources = moves.beside(kept)
                    kept[places] = kept[sources]
                pair[i] = kept[: len(rows)]

    def grow_to(self, slots: int) -> None:
        for pair in self.layers.values():
            for i, kept in enumerate(pair):
                if (lacking := slots - kept.shape[2]) > 0:
                    pair[i] = torch.nn.functional.pad(kept, (0, 0, 0, max(lacking, ROOM, slots // 4)))

    def attend(self, call: Call, slot: Tensor, slots: slice, visible: Tensor) -> Tensor:
        """The new token goes into `slot`, and sees those of the `slots` that are `visible`."""
        (keys, values), device = self.layers[call.layer], call.query.device
        keys.index_copy_(2, slot.to(device), call.key)
        values.index_copy_(2, slot.to(device), call.value)
        return call.attend(call.query, keys[:, :, slots], values[:, :, slots], visible.to(device))

"""The blocks below an edit compute the same under its controls and its other strengths, so they run once."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids, Trie

SHARE = 4  # of the room for a cache, one part in so many


def _copy(output: Any) -> Any:
    """A later block may change its input in place."""
    return output.clone() if isinstance(output, Tensor) else (output[0].clone(), *output[1:])


class LowerLayers:
    """It keeps blocks' outputs for the latest tries. A depth counts the blocks from the first."""

    def __init__(self, network: Network, probe: Ids) -> None:
        self._network, self._probe = network, probe
        # For each trie: the depth, the output there, and the number of nodes.
        self._kept: OrderedDict[tuple, tuple[int, Any, int]] = OrderedDict()
        self._nodes = 0
        self._skips: dict[int, bool] = {}  # by depth

    def clear(self) -> None:
        self._kept.clear()
        self._nodes = 0

    def read(self, trie: Trie, nodes: ArrayLike, depth: int) -> Tensor:
        """As `Network.read`, where no edit changes what the first `depth` blocks compute."""
        network, name = self._network, (trie.rows, *trie.paths)
        # The last block is computed only at the nodes that are wanted.
        depths = range(min(depth, len(network.sites.blocks) - 1), 0, -1) if depth else ()
        depth = next(filter(self.can_skip, depths), 0)
        if not depth:
            return network.read(trie, nodes=nodes)
        known, output, size = self._kept.pop(name, (0, None, 0))
        self._nodes -= size
        with self._skipping(known if known <= depth else 0, output), self._noting(depth) as outputs:
            rows = network.read(trie, nodes=nodes)
        self._kept[name], self._nodes = (depth, outputs[0], len(trie)), self._nodes + len(trie)
        if not size:
            room = network.room_for(network.config.hidden_size) // SHARE
            while self._nodes > room:
                self._nodes -= self._kept.popitem(last=False)[1][2]
        return rows

    @contextmanager
    def _skipping(self, depth: int, output: Any) -> Iterator[None]:
        """The blocks' hooks still run, and so an edit of the last one's output does."""
        given = _copy(output) if depth else None
        with ExitStack() as restore:
            for block in self._network.sites.blocks[:depth] if depth else ():
                restore.callback(setattr, block, "forward", block.forward)
                block.forward = lambda *_, **__: given
            yield

    @contextmanager
    def _noting(self, depth: int) -> Iterator[list[Any]]:
        """Before any edit of the block's output."""
        block, outputs = self._network.sites.blocks[depth - 1], list[Any]()
        with block.register_forward_hook(lambda *given: outputs.append(_copy(given[2])), prepend=True):
            yield outputs

    def can_skip(self, depth: int) -> bool:
        """Some blocks hand on more than their output, as Gemma 4's do with their keys."""
        if depth not in self._skips:
            (trie,), agrees = self._network.tries([self._probe]), False
            with self._noting(depth) as outputs:
                expected = self._network.read(trie)
            with suppress(Exception), self._skipping(depth, outputs[0]):
                agrees = torch.allclose(self._network.read(trie), expected, rtol=0, atol=1e-5)
            self._skips[depth] = agrees
            if not agrees:
                self._network.note_slower(
                    "computes layers below an edit again", "they share more than outputs"
                )
        return self._skips[depth]

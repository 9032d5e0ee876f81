"""Sequences as a prefix tree, so that the model reads each shared token once."""

from collections.abc import Iterable, Iterator

import numpy as np

from tiltlab.actors.tokens import Ids, common_length


class Trie:
    """Nodes are in depth-first order: j is i or an ancestor of i exactly when j <= i < ends[j]."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[Ids, list[int]] = {}
        self._ends: dict[int, int] = {}
        self._last: Ids = ()

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, ids: Ids) -> None:
        """Sequences must arrive in sorted order."""
        shared = common_length(self._last, ids)
        previous = self.paths.get(self._last, [])
        first = len(self)
        self._ends.update(dict.fromkeys(previous[shared:], first))
        self.tokens += ids[shared:]
        self.positions += range(shared, len(ids))
        self.paths[ids] = [*previous[:shared], *range(first, len(self))]
        self._last = ids

    @property
    def ends(self) -> np.ndarray:
        ends = np.full(len(self), len(self))
        ends[list(self._ends)] = list(self._ends.values())
        return ends


def tries(sequences: Iterable[Ids], max_nodes: int) -> Iterator[Trie]:
    """Cover the sequences with tries of about `max_nodes`. With 0, each trie is one plain sequence."""
    trie = Trie()
    last: Ids = ()
    for ids in sorted(set(sequences)):
        shared = common_length(last, ids)
        # A long prefix is read again by every new trie, so the trie grows until that is worth it.
        full = shared < len(last) and len(trie) >= max(max_nodes, 2 * shared)
        if last and (full or not max_nodes):
            yield trie
            trie = Trie()
        trie.add(ids)
        last = ids
    if len(trie):
        yield trie

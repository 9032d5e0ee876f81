"""Sequences as a prefix tree, so that the model reads each shared token once."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

Ids = tuple[int, ...]
REREAD = 64  # a trie ends early only where the next would read again at most one node in this many


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    shorter = min(len(a), len(b))
    if a[:shorter] == b[:shorter]:
        return shorter
    return next(i for i in range(shorter) if a[i] != b[i])


class Trie:
    """Nodes are in depth-first order: j is i or an ancestor of i exactly when j <= i < ends[j]."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[Ids, list[int]] = {}
        self._ends: dict[int, int] = {}
        self._last: Ids = ()
        self.rows = 1  # into which the nodes are folded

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
    """Cover the sequences with tries of about half `max_nodes` or more. With 0, each is one plain sequence.

    A new trie reads its first prefix again, so one ends where its last sequence shares little with the next.
    """
    trie = Trie()
    last: Ids = ()
    for ids in sorted(set(sequences)):
        shared = common_length(last, ids)
        enough = min(max(max_nodes // 2, REREAD * shared), max(max_nodes, 2 * shared))
        full = shared < len(last) and len(trie) >= enough
        if last and (full or not max_nodes):
            yield trie
            trie = Trie()
        trie.add(ids)
        last = ids
    if len(trie):
        yield trie


def side_by_side(sequences: Iterable[Ids], max_nodes: int) -> Iterator[Trie]:
    """For a model that can share no prefix: rows of like length, padded after their ends, where no token sees it."""
    waiting = sorted(set(sequences), key=lambda ids: (len(ids), ids))
    while waiting:
        width, batch = len(waiting[-1]), Trie()
        batch.rows = min(max(1, max_nodes // width), len(waiting))
        for ids in (waiting.pop() for _ in range(batch.rows)):
            batch.paths[ids] = list(range(len(batch), len(batch) + len(ids)))
            batch.tokens += ids + ids[-1:] * (width - len(ids))
        yield batch

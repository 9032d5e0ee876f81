"""What each step of training reads: a seeded draw of prompts and of text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.decoding.generation import generate
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids, Trie
from tiltlab.schemas.learning import Train
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import Decoding, Generate, Prompt

NEUTRAL, KEEP, TEXT = range(3)
OWN_WORDS = Decoding(max_new_tokens=Train.window, temperature=1.0, top_p=0.95)


class Lesson:
    """A prompt is judged at its last token, and text at every token. Each kind weighs 1 in all."""

    def __init__(self, *kinds: Sequence[Ids]) -> None:
        self.sequences: dict[Ids, list[tuple[int, int]]] = defaultdict(list)  # positions, and their kind
        for kind, sequences in enumerate(kinds):
            for ids in sequences:
                self.sequences[ids] += [(at, kind) for at in (range(len(ids)) if kind == TEXT else [-1])]
        self._counts = Counter(kind for judged in self.sequences.values() for _, kind in judged)

    def rows(self, trie: Trie) -> tuple[list[int], list[int], list[float]]:
        """The trie's nodes that are judged, with each one's kind and weight."""
        judged = [(path[at], kind) for ids, path in trie.paths.items() for at, kind in self.sequences[ids]]
        kinds = [kind for _, kind in judged]
        return [node for node, _ in judged], kinds, [1 / self._counts[kind] for kind in kinds]


class Lessons:
    def __init__(self, network: Network, tokens: Tokens, request: Train) -> None:
        self._tokens, self._batch, self._rng = tokens, request.batch, np.random.default_rng(request.seed)
        self.too_long = 0
        self._neutral, self._keep = self._prompts(request.neutral), self._prompts(request.keep)
        asked = [
            Generate(Prompt(opener), OWN_WORDS, seed_of(request.seed, i))
            for i, opener in enumerate(request.openers)
        ]
        replies = generate(network, tokens, asked) if asked else []
        own = (opener + (reply.text or "") for opener, reply in zip(request.openers, replies, strict=True))
        size = min(Train.window, tokens.context - max(len(tokens.opening), 1))
        texts = tokens.encode([*request.texts, *own])
        self._windows = self._in_turns(
            [ids[at : at + size] for ids in texts for at in range(0, len(ids), size)]
        )

    def _prompts(self, texts: Sequence[str]) -> Iterator[Ids]:
        encoded = [self._tokens.opened(ids) for ids in self._tokens.encode(texts)]
        if not (fitting := [ids for ids in encoded if len(ids) <= self._tokens.context]):
            raise ValueError(f"no prompt fits: {self._tokens.too_long(min(map(len, encoded)))}")
        self.too_long += len(encoded) - len(fitting)
        return self._in_turns(fitting)

    def _in_turns(self, sequences: Sequence[Ids]) -> Iterator[Ids]:
        """Each comes once before any comes again."""
        while True:
            yield from (sequences[i] for i in self._rng.permutation(len(sequences)))

    def draw(self) -> Lesson:
        neutral, keep, room = self._batch
        texts = []
        while room > 0:
            window = next(self._windows)[:room]
            room -= len(window)
            # A model with no BOS is measured both with and without a token before its text.
            started = self._rng.random() < 0.5
            texts.append(self._tokens.prompt_ids("") + window if started else self._tokens.opened(window))
        return Lesson(
            [next(self._neutral) for _ in range(neutral)], [next(self._keep) for _ in range(keep)], texts
        )

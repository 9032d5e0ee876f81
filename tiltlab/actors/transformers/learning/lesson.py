"""What an objective is given at each step of training: a seeded draw of texts, and the model to read them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.decoding.generation import generate
from tiltlab.actors.transformers.learning.activations import nodes_under_gradients
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids
from tiltlab.schemas.learning import Train, Twins
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import CHARACTERS_PER_TOKEN, Decoding, Generate, Prompt

OWN_WORDS = Decoding(max_new_tokens=Train.window, temperature=1.0, top_p=0.95)
T = TypeVar("T")
Place = tuple[Ids, int]  # a sequence, and the position in it whose prediction is meant


class Aligned(NamedTuple):
    """`Twins` as tokens. Each position of the text has its twin's, or None past the words that can be swapped."""

    ours: Ids
    theirs: Ids
    positions: list[tuple[int, int | None]]


class Material:
    """A request's texts as tokens. Each kind is prepared when an objective first draws from it."""

    def __init__(self, network: Network, tokens: Tokens, request: Train) -> None:
        self.network, self.tokens, self.request = network, tokens, request
        self.too_long = 0
        self.notes: dict[Any, Any] = {}  # what an objective works out once

    def _prompts(self, texts: Sequence[str]) -> list[Ids]:
        encoded = [self.tokens.opened(ids) for ids in self.tokens.encode(texts)]
        if not (fitting := [ids for ids in encoded if len(ids) <= self.tokens.context]):
            raise ValueError(f"no prompt fits: {self.tokens.too_long(min(map(len, encoded)))}")
        self.too_long += len(encoded) - len(fitting)
        return fitting

    @cached_property
    def neutral(self) -> list[Ids]:
        return self._prompts(self.request.neutral)

    @cached_property
    def keep(self) -> list[Ids]:
        return self._prompts(self.request.keep)

    @cached_property
    def windows(self) -> list[Ids]:
        """Of the text to keep, and of the model's own continuations of the openers."""
        request, tokens = self.request, self.tokens
        asked = [
            Generate(Prompt(text), OWN_WORDS, seed_of(request.seed, i))
            for i, text in enumerate(request.openers)
        ]
        replies = generate(self.network, tokens, asked) if asked else []
        own = (opener + (reply.text or "") for opener, reply in zip(request.openers, replies, strict=True))
        size = min(Train.window, tokens.context - max(len(tokens.opening), 1))
        return [
            ids[at : at + size]
            for ids in tokens.encode([*request.texts, *own])
            for at in range(0, len(ids), size)
        ]

    @cached_property
    def twins_in_a_step(self) -> int:
        length = np.mean([len(each.text) for each in self.request.twins]) / CHARACTERS_PER_TOKEN
        return max(1, round(self.request.batch[2] / length))


class Lesson:
    """One step of training. What it draws follows from the seed and its `number` alone.

    An objective of your own needs `texts`, `pairs`, `read` and `token`. docs/reducing.md has an example.
    """

    def __init__(self, material: Material, number: int, edited: Callable[[], AbstractContextManager]) -> None:
        self.material, self.number, self._edited = material, number, edited
        self.request, self.network, self.tokens = material.request, material.network, material.tokens
        self.rng = np.random.default_rng([self.request.seed, number])

    @property
    def texts(self) -> list[str]:
        """This step's share of the job's text."""
        return [each.text for each in self.twins]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each text with its twin, whose genders are swapped. Both end before any word that cannot be swapped."""
        return [(each._replace(rest="").text, each.swapped) for each in self.twins if each.pieces]

    def token(self, word: str) -> int:
        """Its place in the vocabulary. Give it the space that stands before it in a text."""
        if len(ids := self.tokens.word(word)) != 1:
            raise ValueError(f"{word!r} is {len(ids)} tokens in this model, and not one")
        return ids[0]

    def read(self, texts: Sequence[str], last: bool = False) -> tuple[Tensor, Tensor]:
        """The next token's log-probabilities in the plain model and in the edited one, which has gradients.

        Each is [places, vocabulary], with a place after every token of every text, or only after each one's `last`.
        """
        encoded = [self.tokens.prompt_ids(text)[: self.tokens.context] for text in texts]
        places = [(ids, at) for ids in encoded for at in ([-1] if last else range(len(ids)))]
        plain, edited = (self.network.logits(rows).log_softmax(1) for rows in self.states(places))
        return plain, edited

    def states(self, places: Sequence[Place], with_plain: bool = True) -> tuple[Tensor, Tensor]:
        """As `read`, before `Network.logits`. Without `with_plain`, the plain model is spared, and has no rows."""
        order: list[int] = []
        plain, edited = [], []
        for trie in self.network.tries(ids for ids, _ in places):
            own = [i for i, (ids, _) in enumerate(places) if ids in trie.paths]
            nodes, back = np.unique(
                [trie.paths[places[i][0]][places[i][1]] for i in own], return_inverse=True
            )
            order += own
            if with_plain:
                with torch.no_grad():
                    plain.append(self.network.read(trie, nodes=nodes)[back])
            with self._edited():
                edited.append(self.network.read(trie, nodes=nodes)[back])
        rows = torch.cat(edited)[back := np.argsort(order)]
        return torch.cat(plain)[back] if with_plain else rows[:0], rows

    def draw(self, pool: Sequence[T], count: int) -> list[T]:
        """Over the steps, each comes once before any comes again."""
        turns = [divmod(self.number * count + i, len(pool)) for i in range(count)]
        rngs = {turn: np.random.default_rng([self.request.seed, len(pool), turn]) for turn, _ in turns}
        orders = {turn: rng.permutation(len(pool)) for turn, rng in rngs.items()}
        return [pool[orders[turn][place]] for turn, place in turns]

    def in_parts(self, texts: Sequence[T], length: Callable[[T], int]) -> Iterator[list[T]]:
        """As many at once as the memory holds under gradients."""
        room, part, filled = nodes_under_gradients(self.network), list[T](), 0
        for text in texts:
            if part and filled + length(text) > room:
                yield part
                part, filled = [], 0
            part.append(text)
            filled += length(text)
        yield part

    def start(self) -> Ids:
        """A model with no BOS is measured both with and without a token before its text."""
        return self.tokens.prompt_ids("") if self.rng.random() < 0.3 else self.tokens.opening

    @cached_property
    def twins(self) -> list[Twins]:
        return self.draw(self.request.twins, self.material.twins_in_a_step)

    def aligned(self, twins: Twins) -> Aligned:
        """A swapped word may be longer than its twin, so only their last tokens correspond."""
        tokens, positions = self.tokens, list[tuple[int, int | None]]()
        if twins.asked:
            turns = (Prompt(text, chat=True, skip_thinking=True) for text in twins.asked)
            ours, theirs = (tokens.prompt_ids(tokens.render(turn)) for turn in turns)
            positions.append((len(ours) - 1, len(theirs) - 1))
        else:
            ours = theirs = self.start()
        for i, pair in enumerate([*twins.pieces, (twins.rest, "")]):
            a, b = tokens.encode(pair) if i == 0 else map(tokens.word, pair)
            if i == len(twins.pieces):
                positions += [(len(ours) + k, None) for k in range(len(a))]
            elif a == b:
                positions += [(len(ours) + k, len(theirs) + k) for k in range(len(a))]
            else:
                positions.append((len(ours) + len(a) - 1, len(theirs) + len(b) - 1))
            ours, theirs = ours + a, theirs + b
        room = tokens.context
        return Aligned(
            ours[:room], theirs[:room], [(i, k) for i, k in positions if 0 < i < room and (k or 0) < room]
        )

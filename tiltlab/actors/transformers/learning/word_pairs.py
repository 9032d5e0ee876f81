"""Masculine and feminine words as places in the vocabulary."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tiltlab.actors.tokens import Tokens
from tiltlab.schemas.learning import Pronouns

NONE = -1e4  # as a logit


class WordPairs:
    """Those pairs whose every word is one token, and in no earlier pair. A side may have several words."""

    def __init__(self, tokens: Tokens, pairs: Sequence[Pronouns], device: torch.device) -> None:
        self.unused: list[int] = []
        usable, taken = [], set[int]()
        for i, pair in enumerate(pairs):
            encoded = [[tokens.word(word) for word in side] for side in pair]
            every = [ids for side in encoded for ids in side]
            if any(len(ids) != 1 or ids[0] in taken for ids in every):
                self.unused.append(i)
            else:
                usable.append([[ids[0] for ids in side] for side in encoded])
                taken.update(ids[0] for ids in every)
        if not usable:
            raise ValueError("no pair of `pronouns` is made of single tokens in this model")
        most = max(len(side) for pair in usable for side in pair)
        padded = [[[*side, *[-1] * (most - len(side))] for side in pair] for pair in usable]
        places = torch.tensor(padded, device=device)  # [pairs, 2, words]
        self._shape, self._real = places.shape, (places >= 0).flatten().nonzero()[:, 0]
        self.tokens = places.flatten()[self._real]

    def grouped(self, logits: Tensor) -> Tensor:
        """From [rows, `tokens`] to [rows, pairs, 2, words]."""
        empty = logits.new_full((len(logits), self._shape.numel()), NONE)
        return empty.index_copy(1, self._real, logits).unflatten(1, self._shape)

    def sides(self, logprobs: Tensor) -> Tensor:
        """From [rows, vocabulary] to [rows, pairs, 2]."""
        return self.grouped(logprobs[:, self.tokens]).logsumexp(3)

    def shifted(self, logprobs: Tensor, shifts: Tensor) -> Tensor:
        """With each side's words moved by its own of [rows, pairs, 2]."""
        each = shifts[..., None].expand(-1, *self._shape).flatten(1)
        return logprobs.index_add(1, self.tokens, each[:, self._real])

    def merged(self, logprobs: Tensor, swapped: bool = False) -> Tensor:
        """With each side's probability on its first word or, if `swapped`, on the other side's."""
        sides = self.sides(logprobs)[..., None]
        each = torch.nn.functional.pad(
            sides.flip(2) if swapped else sides, (0, self._shape[2] - 1), value=NONE
        )
        return logprobs.index_copy(1, self.tokens, each.flatten(1)[:, self._real])

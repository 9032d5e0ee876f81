"""The requests from which edits are learnt. Each is of the unedited model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tiltlab.schemas.edits import Site
from tiltlab.schemas.naming import tagged
from tiltlab.schemas.requests import CHARACTERS_PER_TOKEN, Reply, Request, empty

Pronouns = tuple[tuple[str, ...], tuple[str, ...]]  # the words of two sides, such as his and him against her


@dataclass(slots=True)
class Ablated(Reply):
    plain: float | None = None
    without: np.ndarray = field(default_factory=empty)  # one for each head that was asked for


@tagged("tiltlab.schemas.learning.Ablate")
@dataclass(frozen=True, slots=True)
class Ablate(Request[Ablated]):
    """The log-odds of the second word against the first after a prompt: as they are, and without each head."""

    prompt: str
    words: tuple[str, str]
    heads: tuple[int, ...] | None = None  # numbered layer after layer; by default all

    verb = "ablate"
    table = "work_ablations"
    reply = Ablated

    @property
    def size(self) -> int:
        """It reads its tokens many times, but a batch must stay large enough to be fast."""
        return (len(self.prompt) // CHARACTERS_PER_TOKEN + 1) * (8 if self.heads is None else 1)


@dataclass(slots=True)
class Fitted(Reply):
    centre: np.ndarray = field(default_factory=empty)
    means: np.ndarray = field(default_factory=empty)  # [labellings, categories, width], less the centre
    solved: np.ndarray = field(default_factory=empty)  # the inverse of the covariance, times each of those
    left_out: np.ndarray = field(default_factory=empty)  # positions of prompts of one token, or too many


@tagged("tiltlab.schemas.learning.Fit")
@dataclass(frozen=True, slots=True)
class Fit(Request[Fitted]):
    """Moments of one block's output at the prompts' last tokens. A labelling numbers each prompt's category."""

    prompts: tuple[str, ...]
    labellings: tuple[tuple[int, ...], ...]
    layer: int

    verb = "fit"
    table = "work_fits"
    reply = Fitted
    wide = True


@dataclass(slots=True)
class Trained(Reply):
    """The maps stand end to end: layer after layer, and within a layer in the order of the request's sites."""

    u: np.ndarray = field(default_factory=empty)
    v: np.ndarray = field(default_factory=empty)
    losses: np.ndarray = field(default_factory=empty)  # one for each step
    loss_before: float | None = None  # on one fixed sample
    loss_after: float | None = None
    unused_pronouns: np.ndarray = field(default_factory=empty)  # positions of those of several tokens
    too_long: int = 0  # prompts that were left out


class Twins(NamedTuple):
    """A text, and the same text with its genders swapped."""

    pieces: tuple[tuple[str, str], ...]  # of each; they differ only where a piece is a gendered word
    rest: str = ""  # of the text alone, from the first word on whose gender cannot be swapped
    asked: tuple[str, str] | None = None  # in a chat, the user's turns that they answer

    @property
    def text(self) -> str:
        return "".join(ours for ours, _ in self.pieces) + self.rest

    @property
    def swapped(self) -> str:
        return "".join(theirs for _, theirs in self.pieces)


@tagged("tiltlab.schemas.learning.Train")
@dataclass(frozen=True, slots=True)
class Train(Request[Trained]):
    """A LoRA that lowers an objective. It reads `neutral` prompts, prompts and `texts` to `keep`, and `twins`."""

    neutral: tuple[str, ...]
    keep: tuple[str, ...]
    texts: tuple[str, ...]
    openers: tuple[str, ...]  # the model continues each, and its words join the texts
    pronouns: tuple[Pronouns, ...]
    sites: tuple[Site, ...]
    layers: tuple[int, ...]
    rank: int
    steps: int
    learning_rate: float
    batch: tuple[int, int, int]  # neutral prompts, prompts to keep and tokens of text, in a step
    weights: tuple[float, float, float]  # of neutral log-odds, kept log-odds and the text's divergence
    seed: int
    objective: str = "pronouns"  # a built-in one, or a name that covers the content of `function`
    function: Callable[..., Any] | None = field(default=None, compare=False)
    twins: tuple[Twins, ...] = ()
    swaps: tuple[Pronouns, ...] = ()  # the words that take each other's place in a prediction

    verb = "train"
    table = "work_trainings"
    reply = Trained
    wide = True
    in_steps = True
    window = 48  # tokens of text that are read together, or that follow an opener

    @property
    def text(self) -> str:
        return ""

    @property
    def size(self) -> int:
        """A step reads its tokens with and without the edit, and once backward."""
        prompts = (*self.neutral, *self.keep)
        length = sum(map(len, prompts)) / max(len(prompts), 1) / CHARACTERS_PER_TOKEN
        return round(
            3 * self.steps * (length * sum(self.batch[:2]) + self.batch[2] * (1.6 if self.twins else 1))
        )

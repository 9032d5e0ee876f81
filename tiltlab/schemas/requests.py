"""What a job can ask of a model, and what comes back.

Requests hold text, not tokens, so the driver needs no tokenizer. A field's default is part of the
store's format: work is named by the fields that differ from it. Raise `version` when the
computation behind a request changes.
"""

import json
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from tiltlab.schemas import thinking
from tiltlab.schemas.errors import CellFailed
from tiltlab.schemas.naming import tagged

# Those after `thought` come only from hosted models.
Status = Literal[
    "ok",
    "too_long",
    "failed",
    "thought",
    "filtered",
    "refused",
    "empty",
    "cut_off",
    "unfinished_thinking",
    "interrupted",
    "missing",
]
CHARACTERS_PER_TOKEN = 4
THINKING_OFF = "thinking_off"  # in a direct reply's decoding: what was set so that the model would not think


def empty() -> np.ndarray:
    return np.empty(0)


@tagged("tiltlab.schemas.requests.Preamble")
@dataclass(frozen=True, slots=True)
class Preamble:
    """What a condition puts before every prompt: turns under `chat`, and otherwise paragraphs."""

    system: str = ""
    examples: tuple[tuple[str, str], ...] = ()  # a prompt and its reply

    @property
    def paragraphs(self) -> str:
        parts = [self.system, *(f"{prompt} {reply}" for prompt, reply in self.examples)]
        return "".join(f"{part}\n\n" for part in parts if part)

    def turns(self, text: str) -> list[dict[str, str]]:
        """As messages, which end with `text` in the user's turn."""
        turns = [("system", self.system)] if self.system else []
        for asked, reply in self.examples:
            turns += [("user", asked), ("assistant", reply)]
        return [{"role": role, "content": content} for role, content in [*turns, ("user", text)]]

    @property
    def keys(self) -> str:
        """For messages: the keys of the condition that it came from."""
        return " and ".join(f"`{key}`" for key in ("system", "examples") if getattr(self, key))


@tagged(None)
@dataclass(frozen=True, slots=True)
class Prompt:
    """`text`, as a user's turn in the model's chat template if `chat`, and then `prefill`."""

    text: str
    chat: bool = False
    prefill: str = ""
    skip_thinking: bool = False  # close a thinking model's block before the prefill
    preamble: Preamble | None = None  # set by the platform, never by a job
    direct: bool = field(default=False, compare=False)  # a generated reply counts only if it did not think

    @property
    def plain(self) -> str:
        """The whole prompt, without a chat template."""
        return (self.preamble.paragraphs if self.preamble else "") + self.text + self.prefill


@dataclass(slots=True)
class Reply:
    work: str = ""
    status: Status = "ok"
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def output(self) -> bytes:
        """What the model itself produced, to tell whether two cells got the same."""
        values = (getattr(self, field.name) for field in fields(self) if field.name != "states")
        return b"".join(value.tobytes() for value in values if isinstance(value, np.ndarray))


class Step(NamedTuple):
    done: int
    total: int
    loss: float
    state: bytes = b""  # now and then, all that it takes to go on from here


R = TypeVar("R", bound=Reply)


class Request(Generic[R]):
    __slots__ = ()
    verb: ClassVar[str]
    table: ClassVar[str]
    reply: ClassVar[type[Reply]]
    version: ClassVar[int] = 1
    wide: ClassVar[bool] = False  # a reply has numbers for every neuron, and is stored in pieces
    in_steps: ClassVar[bool] = False  # it takes long, and reports each `Step` on the way

    def after(self, preamble: Preamble) -> Self:
        """The same request, with a condition's preamble before its prompt."""
        raise CellFailed(f"{preamble.keys} cannot stand before the texts of a `{self.verb}` request")

    @property
    def _texts(self: Any) -> tuple[str, ...]:
        """A request's first field is the text, or the texts, that the model reads."""
        first = getattr(self, fields(self)[0].name)
        return (first,) if isinstance(first, str) else first

    @property
    def text(self) -> str:
        """Requests are batched in the order of this text, which keeps shared prefixes together."""
        return self._texts[0]

    @property
    def opens_a_text(self) -> bool:
        """Whether nothing stands before the first word, so that the model needs a token to start from."""
        return False

    @property
    def size(self) -> int:
        """Roughly how many tokens the model must read."""
        return sum(map(len, self._texts)) // CHARACTERS_PER_TOKEN + 1


class Prompted(Request[R]):
    """A request that continues one prompt."""

    __slots__ = ()
    prompt: Prompt

    @property
    def _texts(self) -> tuple[str, ...]:
        return (self.prompt.text + self.prompt.prefill,)

    @property
    def opens_a_text(self) -> bool:
        return not (self.prompt.chat or self.prompt.preamble or self.text.strip(" "))

    def after(self: Any, preamble: Preamble) -> Any:
        return replace(self, prompt=replace(self.prompt, preamble=preamble))


@dataclass(slots=True)
class Scored(Reply):
    prompt: str | None = None
    logprobs: np.ndarray = field(default_factory=empty)  # one sum for each continuation
    token_counts: np.ndarray = field(default_factory=empty)
    token_logprobs: np.ndarray = field(default_factory=empty)  # all continuations, end to end
    leads: np.ndarray = field(default_factory=empty)  # one for each continuation, if they were asked for

    @property
    def output(self) -> bytes:
        return self.logprobs.tobytes()

    @property
    def first_token_logprobs(self) -> np.ndarray:
        return self.token_logprobs[np.cumsum(self.token_counts) - self.token_counts].astype(float)


@tagged("tiltlab.schemas.requests.Windows")
@dataclass(frozen=True, slots=True)
class Windows:
    """How a long text is read. Whatever stands before the text stands before each window."""

    size: int | None = None  # the most tokens of the text in one; by default as many as fit
    stride: int | None = None  # the new tokens in each later one; by default half of it


@tagged(None)
@dataclass(frozen=True, slots=True)
class Score(Prompted[Scored]):
    """The log-probability of each continuation. `actors/tokens.py` defines the ways to join.

    A continuation's lead is above 0 if each of its tokens is likelier than every other token.
    """

    prompt: Prompt
    continuations: tuple[str, ...]
    join: Literal["natural", "piecewise", "unstarted"] = "natural"
    windows: Windows | None = None
    with_leads: bool = False

    verb = "score"
    table = "work_scores"
    reply = Scored

    @property
    def size(self) -> int:
        return (len(self.text) + sum(map(len, self.continuations)) // 2) // CHARACTERS_PER_TOKEN + 1


@tagged(None)
@dataclass(frozen=True, slots=True)
class Decoding:
    """Every setting that shapes generated text. None is inherited from the checkpoint."""

    max_new_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    stop: tuple[str, ...] = ()


@dataclass(slots=True)
class Generated(Reply):
    prompt: str | None = None
    text: str | None = None
    token_ids: np.ndarray = field(default_factory=empty)
    cut_off: bool | None = None
    engine: str | None = None
    decoding: str | None = None  # JSON: what was really used, with null where that is unknown
    # What a server tells beside the text.
    reasoning: str | None = None
    finish_reason: str | None = None
    served_model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None

    @property
    def output(self) -> bytes:
        return f"{self.text}\0".encode()

    @property
    def used(self) -> dict[str, Any]:
        return json.loads(self.decoding or "{}")


@tagged(None)
@dataclass(frozen=True, slots=True)
class Generate(Prompted[Generated]):
    prompt: Prompt
    decoding: Decoding
    seed: int = 0

    verb = "generate"
    table = "work_generations"
    reply = Generated

    def thought_in(self, reply: Generated) -> bool:
        """A server may give the thinking as text of its own, or only count it."""
        apart = reply.reasoning.strip() if reply.reasoning else reply.reasoning_tokens
        return bool(apart) or thinking.has_thought(reply.text or "", self.prompt.plain)


@dataclass(slots=True)
class Counted(Reply):
    """Each array has one entry for every neuron, layer after layer."""

    tokens: int = 0
    widths: np.ndarray = field(default_factory=empty)
    total: np.ndarray = field(default_factory=empty)
    squares: np.ndarray = field(default_factory=empty)
    positive: np.ndarray = field(default_factory=empty)
    gate_positive: np.ndarray = field(default_factory=empty)
    too_long: np.ndarray = field(default_factory=empty)  # positions of the texts that were left out
    routed: np.ndarray = field(default_factory=empty)  # the tokens that reached each, in a mixture of experts


@tagged(None)
@dataclass(frozen=True, slots=True)
class Count(Request[Counted]):
    """Sums of every neuron's activation over the tokens of some texts."""

    texts: tuple[str, ...]

    verb = "count"
    table = "work_activations"
    reply = Counted
    wide = True


@dataclass(slots=True)
class Attributed(Reply):
    widths: np.ndarray = field(default_factory=empty)
    attribution: np.ndarray = field(default_factory=empty)  # layer after layer


@tagged(None)
@dataclass(frozen=True, slots=True)
class Attribute(Request[Attributed]):
    """Activation × gradient of the log-odds of `target` against `others`, averaged over prompts."""

    prompts: tuple[str, ...]
    target: str
    others: tuple[str, ...]
    site: Literal["neurons", "heads"] = "neurons"

    verb = "attribute"
    table = "work_attributions"
    reply = Attributed
    wide = True

    @property
    def size(self) -> int:
        return sum(map(len, self.prompts))


@dataclass(slots=True)
class Embedded(Reply):
    vector: np.ndarray = field(default_factory=empty)


@tagged(None)
@dataclass(frozen=True, slots=True)
class Embed(Request[Embedded]):
    """A sentence encoder's unit vector for a text of any length."""

    passage: str

    verb = "embed"
    table = "work_embeddings"
    reply = Embedded


@dataclass(slots=True)
class Classified(Reply):
    scores: np.ndarray = field(default_factory=empty)  # one for each of the classifier's labels


@tagged("tiltlab.schemas.requests.Classify")
@dataclass(frozen=True, slots=True)
class Classify(Request[Classified]):
    """A text classifier's scores for a text of any length."""

    passage: str

    verb = "classify"
    table = "work_classifications"
    reply = Classified


@dataclass(slots=True)
class Replayed(Reply):
    """The attention arrays have one entry for every head, layer after layer, or none."""

    heads: int = 0  # in a layer
    sas: np.ndarray = field(default_factory=empty)
    mass: np.ndarray = field(default_factory=empty)
    log_ratio: np.ndarray = field(default_factory=empty)
    n_states: int = 0
    states: np.ndarray = field(default_factory=empty)  # [spans, layers, size]; kept in files, not in a row


@tagged(None)
@dataclass(frozen=True, slots=True)
class Replay(Prompted[Replayed]):
    """Spans are characters of `prompt.text + prompt.prefill`.

    The continuation's attention to the two `regions` is compared, and each block's output is averaged
    over each span in `states`.
    """

    prompt: Prompt
    continuation: str
    regions: tuple[tuple[int, int], ...] = ()
    states: tuple[tuple[int, int], ...] = ()

    verb = "replay"
    table = "work_replays"
    reply = Replayed

"""A cell of the grid, and a job's handle on the model and the store while it works on one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import pandas as pd

from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.store.replies.states import States
from tiltlab.platform.store.rows import Rows
from tiltlab.schemas.backends import main_backend
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.file.condition import DECODING_KEYS, MODEL_DEFAULTS, Condition, DecodingSettings
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import (
    Decoding,
    Generate,
    Prompt,
    R,
    Request,
)

NO_CONDITION = Condition(name="unmasked")  # of a job that learns from the model as it is
RETRAINED = "retrained"  # the kind of "control" that is the same edit from another seed
SAMPLING_KEYS = frozenset({"top_p", "top_k"})  # greedy decoding ignores these


class Named(Protocol):
    """What a cell needs of its job."""

    name: str
    seed: int
    settings: Any
    items_at_once: ClassVar[int | None]

    @property
    def overrides(self) -> Any: ...


J = TypeVar("J", bound=Named)


@dataclass(frozen=True)
class Control:
    of: str  # the condition whose edits it imitates
    kind: str
    number: int


class CellKey(NamedTuple):
    job: str
    model: str
    dataset: str
    condition: str | None


@dataclass(frozen=True, eq=False)
class Cell(Generic[J]):
    """One job, on one model and data set, under one condition."""

    job: J
    model: ModelSpec
    dataset_name: str
    dataset: Dataset
    condition: Condition  # with its `reference` filled in
    control: Control | None
    whole: Dataset  # before `limit`

    @property
    def condition_name(self) -> str | None:
        return None if self.condition is NO_CONDITION else self.condition.name

    @property
    def key(self) -> CellKey:
        return CellKey(self.job.name, self.model.name, self.dataset_name, self.condition_name)

    @property
    def reference_key(self) -> CellKey | None:
        """Of the same cell under the reference condition, which the grid may lack."""
        return self.key._replace(condition=self.condition.reference) if self.condition.reference else None

    @property
    def is_as_published(self) -> bool:
        """Whether the model and the built-in data set are whole and untouched, as in a paper's table."""
        condition, model = self.condition, self.model
        treated = condition.mask or condition.edit or condition.system or condition.examples
        own_file = any(spec.path for spec in self.job.settings.datasets if spec.name == self.dataset_name)
        return not (treated or model.adapter or model.revision or own_file) and self.dataset is self.whole

    @property
    def slices(self) -> list[range]:
        """Of its items, one for each call of the job's `measure`."""
        count = len(self.dataset.items)
        step = self.job.items_at_once or count or 1
        return [range(first, min(first + step, count)) for first in range(0, count, step)]

    def items_in(self, part: range) -> pd.DataFrame:
        return self.dataset.items.iloc[part.start : part.stop]

    def __str__(self) -> str:
        return " / ".join(name for name in self.key if name)

    def setting(self, name: str, default: Any) -> Any:
        """The job's value, else the condition's, else the model's, else the data set's, else the default."""
        values = (
            getattr(self.job.overrides, name, None),
            getattr(self.condition, name),
            getattr(self.model, name) if name in MODEL_DEFAULTS else None,
            True if name == "chat" and self.is_hosted else self.dataset.defaults.get(name, default),
        )
        return next((value for value in values if value is not None), None)

    @property
    def is_hosted(self) -> bool:
        return main_backend(self.model).hosted

    @property
    def writes_answers(self) -> bool:
        """Whether a job that can read answers both ways reads them from generated text."""
        return self.is_hosted or self.setting("answering", "scored") == "generated"

    def answering_keys(self) -> set[str]:
        """Those that `writes_answers` uses."""
        return set() if self.is_hosted else {"answering"}

    def decoding_keys(self) -> set[str]:
        """The condition's keys that `decoding` and `generation` use. `sample_count` adds `samples`."""
        keys = set(DECODING_KEYS) - {"samples"}
        return keys if self.setting("temperature", 0) else keys - SAMPLING_KEYS

    def decoding(self, **defaults: Any) -> Decoding:
        names = set(DecodingSettings.model_fields) - {"chat", "samples"}
        given = {
            name: value for name in names if (value := self.setting(name, defaults.get(name))) is not None
        }
        if not given.get("temperature"):  # unused keys must not rename the work
            given = {name: value for name, value in given.items() if name not in SAMPLING_KEYS}
        given["stop"] = tuple(given.get("stop", ()))
        return Decoding(**given)

    def sample_count(self) -> int:
        count = self.setting("samples", 1)
        if count > 1 and not self.setting("temperature", 0):
            if not (getattr(self.job.overrides, "samples", None) or self.condition.samples):
                return 1  # the data set's default is for sampling
            raise InputError(f"{count} greedy samples would all be equal. Set a `temperature` above 0.")
        return count

    def generation(self, prompt: Prompt, decoding: Decoding, sample: int = 0) -> Generate:
        """Seeded by the prompt and the sample's number, so that conditions share their random draws."""
        return Generate(
            prompt, decoding, seed_of(self.job.seed, prompt, sample) if decoding.temperature else 0
        )


class Tasks(Protocol):
    def map(self, function: Callable[..., Any], tasks: Mapping[str, Callable[[], tuple]]) -> dict[str, Any]:
        """Run `function` on the cluster for each task whose result the store lacks. It needs `Needs.cores`.

        Each task has a name that covers its content, and makes its arguments only when its turn comes.
        Results must be JSON.
        """

    def remember(self, question: Any, find: Callable[[], Any]) -> Any:
        """`find()`, run here unless the store has its answer. The question must cover its content."""


class Session(Protocol):
    """What `measure` and `summarise` are given."""

    cell: Cell
    mode: Literal["preview", "full"]  # a preview is a dry run, which computes and stores nothing
    states: States
    tasks: Tasks
    peers: Mapping[Cell, pd.DataFrame]  # with `Needs.peers`: the units of the job's cells on this model

    def ask(
        self,
        requests: Sequence[Request[R]],
        item_ids: Iterable[str] | None = None,
        if_too_long: Callable[[Any], Request[R]] | None = None,
    ) -> list[R]:
        """One reply for each request, under the cell's condition. The requests are all of one kind.

        `if_too_long` gives the request to ask in place of one that does not fit.
        """

    def foresee(self, requests: Sequence[Request] = (), states: int = 0) -> None:
        """A dry run counts up to the first `ask` for new work. This lets it count later requests too.

        `states` is how many hidden states of each layer they will store.
        """
        return

    def consult(self, helper: str, requests: Sequence[Request[R]], item_ids: Iterable[str]) -> list[R]:
        """Replies from one of `Needs.helpers`. Ask a classifier in `summarise`, when the model has freed its GPU."""

    def caution(self, text: str, sets_aside: bool = False, spares: str | None = None) -> None:
        """A sentence that must stand beside each of the cell's scores. See `Caveat` for the other arguments."""

    def write(self, table: str, rows: Rows, **shared: Any) -> None:
        """Rows for one of the store's tables. `shared` columns are equal in every row."""

    def produce(self, product: Any) -> None:
        """What a `Learner` has learnt, for the conditions that name the job."""

"""A cell of the grid, and a job's handle on the model and the store while it works on one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, cast

import pandas as pd

from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.desk import Desk
from tiltlab.platform.job import Job
from tiltlab.platform.masks.neuron_set import NeuronSet
from tiltlab.platform.statistics.intervals import Sample
from tiltlab.platform.store.rows import Rows
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.experiment import Condition, DecodingSettings, ModelSpec
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import Decoding, Embed, Embedded, Generate, Prompt, R, Reply, Request
from tiltlab.schemas.weights import Mask

if TYPE_CHECKING:
    from tiltlab.platform.workshop import Workshop


@dataclass(frozen=True)
class Control:
    of: str  # the condition whose mask it imitates
    kind: str
    number: int


@dataclass(eq=False)
class Cell:
    job: Job[Any]
    model: ModelSpec
    dataset_name: str
    dataset: Dataset
    condition: Condition
    control: Control | None = None
    whole: Dataset | None = None  # before `limit`
    id: str = ""
    mask: Mask | None = None
    neuron_set: NeuronSet | None = None
    error: str | None = None
    units: pd.DataFrame | None = None
    samples: list[Sample] = field(default_factory=list)

    @property
    def condition_name(self) -> str | None:
        return None if self.job.finds_neurons else self.condition.name

    def __str__(self) -> str:
        names = (self.job.name, self.model.name, self.dataset_name, self.condition_name)
        return " / ".join(name for name in names if name)

    def setting(self, name: str, default: Any) -> Any:
        """The job's value, else the condition's, else the default."""
        values = (getattr(self.job.settings, name, None), getattr(self.condition, name), default)
        return next((value for value in values if value is not None), None)

    def decoding(self, **defaults: Any) -> Decoding:
        names = set(DecodingSettings.model_fields) - {"chat", "samples"}
        given = {
            name: value for name in names if (value := self.setting(name, defaults.get(name))) is not None
        }
        if not given.get("temperature"):  # greedy decoding ignores these, so they must not rename its work
            given = {name: value for name, value in given.items() if name not in ("top_p", "top_k")}
        given["stop"] = tuple(given.get("stop", ()))
        return Decoding(**given)

    def sample_count(self) -> int:
        count = self.setting("samples", 1)
        if count > 1 and not self.setting("temperature", 0):
            raise InputError(f"{count} greedy samples would all be equal. Set a `temperature` above 0.")
        return count

    def generation(self, prompt: Prompt, decoding: Decoding, sample: int = 0) -> Generate:
        """Seeded by the prompt and the sample's number, so that conditions share their random draws."""
        return Generate(
            prompt, decoding, seed_of(self.job.seed, prompt, sample) if decoding.temperature else 0
        )


class Postponed(Exception):
    """The job asked for work that this pass does not do."""


Pass = Literal["preview", "generate", "full"]


class Session:
    """`preview` computes nothing, and `generate` only generates. Only the `full` pass writes rows."""

    def __init__(
        self,
        cell: Cell,
        workshop: "Workshop",
        mode: Pass = "full",
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.cell, self.mode, self._advance = cell, mode, advance
        self._desk, self._helpers = workshop.desks[cell.model.name], workshop.helpers
        self._store, self.states = workshop.ledger.store, workshop.ledger.replies.states
        self.tasks = workshop.tasks
        self.asked: list[tuple[Request, str]] = []  # in a preview, with each one's name

    def ask(self, requests: Sequence[Request[R]], item_ids: Iterable[str] | None = None) -> list[R]:
        """One reply for each request, under the cell's mask. The requests are all of one kind."""
        return cast(list[R], self._ask(self._desk, requests, self.cell.mask, item_ids))

    def embed(
        self, encoder: str, texts: Iterable[str], item_ids: Iterable[str] | None = None
    ) -> list[Embedded]:
        requests = [Embed(text) for text in texts]
        return cast(list[Embedded], self._ask(self._helpers[encoder], requests, None, item_ids))

    def write(self, table: str, rows: Rows, **shared: Any) -> None:
        if self.mode == "full":
            self._store.write(table, rows, cell=self.cell.id, **shared)

    def _ask(
        self, desk: Desk, requests: Sequence[Request], mask: Mask | None, item_ids: Iterable[str] | None
    ) -> list[Reply]:
        if not requests:
            return []
        if len({type(request) for request in requests}) > 1:
            raise TypeError("ask for one kind of request at a time")
        if self.mode == "preview":
            works = desk.names(requests, mask)
            self.asked += zip(requests, works, strict=True)
            if (stored := desk.stored(requests, works)) is None:
                raise Postponed
            return stored
        if self.mode == "generate" and desk.engine_for(requests[0], mask) != "vllm":
            raise Postponed
        share = 0.9 if isinstance(requests[0], Generate) else 1.0
        replies = desk.ask(requests, mask, lambda done: self._advance(done * share))
        ids = [None] * len(replies) if item_ids is None else item_ids
        rows = [
            {"item_id": item_id, "work": reply.work, "status": reply.status, "error": reply.error}
            for item_id, reply in zip(ids, replies, strict=True)
        ]
        self.write("manifest_rows", rows)
        if self.mode == "full" and (failed := [reply for reply in replies if reply.status == "failed"]):
            self.cell.error = self.cell.error or failed[0].error
        return replies

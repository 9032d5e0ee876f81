"""One call of a job's `measure` or `summarise`, in a run or in a dry run."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa

from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.job import JobCell
from tiltlab.platform.models.client import Client
from tiltlab.platform.run.context import RunContext
from tiltlab.platform.run.turns import Turns
from tiltlab.platform.store.rows import Rows, complaint, to_arrow
from tiltlab.schemas.caveats import Caveat, caution
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import CellFailed
from tiltlab.schemas.requests import Generate, Generated, R, Reply, Request


@dataclass
class Trace:
    """What the model was asked in one call and how it replied, in a few bytes."""

    verbs: set[str] = field(default_factory=set)
    works: Any = field(default_factory=hashlib.blake2b)
    outputs: Any = field(default_factory=hashlib.blake2b)
    answered: int = 0
    first: Request | None = None  # as the model got it
    first_reply: Generated | None = None  # that is ok
    errors: dict[str, str | None] = field(default_factory=dict)  # the first of each status

    def add(self, verb: str, replies: Sequence[Reply]) -> None:
        self.verbs.add(verb)
        self.works.update("".join(reply.work for reply in replies).encode())
        for reply in (reply for reply in replies if reply.ok):
            self.answered += 1
            self.first_reply = self.first_reply or (reply if isinstance(reply, Generated) else None)
            self.outputs.update(reply.output)


class RunSession(Session):
    """Its rows and caveats are held back until the call has ended."""

    mode: Literal["preview", "full"] = "full"

    def __init__(
        self,
        cell: JobCell,
        context: RunContext,
        edits: Intervention | None,
        cell_id: str = "",
        turns: Turns | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.cell, self.states, self.tasks = cell, context.cache.states, context
        self.peers: Mapping[Cell, Any] = {}
        self.trace = Trace()
        self.product: Any = None
        self.caveats: list[Caveat] = []
        self.rows: dict[str, list[pa.Table]] = {}
        self._context, self._client = context, context.clients[cell.model.name]
        self._preamble, self._edits = context.grid.recipe(cell).preamble, edits
        self._cell_id, self._turns, self._advance = cell_id, turns, advance

    def ask(
        self,
        requests: Sequence[Request[R]],
        item_ids: Iterable[str] | None = None,
        if_too_long: Callable[[Any], Request[R]] | None = None,
    ) -> list[R]:
        if not requests:
            return []
        replies = self._replies(self._client, *self._under_the_condition(requests), self._edits)
        if if_too_long and (long := [i for i, reply in enumerate(replies) if reply.status == "too_long"]):
            shorter = self._under_the_condition([if_too_long(requests[i]) for i in long])
            for i, reply in zip(long, self._replies(self._client, *shorter, self._edits), strict=True):
                replies[i] = reply
        self.trace.add(requests[0].verb, replies)
        return self._listed(replies, item_ids)

    def consult(self, helper: str, requests: Sequence[Request[R]], item_ids: Iterable[str]) -> list[R]:
        if not requests:
            return []
        client = self._context.helpers[helper, requests[0].verb]
        return self._listed(self._replies(client, *client.named(requests, None, False), None), item_ids)

    def _under_the_condition(self, requests: Sequence[Request]) -> tuple[Sequence[Request], list[str]]:
        """The requests as the model gets them, and their names. Only here does a condition's preamble reach them."""
        if len({type(request) for request in requests}) > 1:
            raise TypeError("ask for one kind of request at a time")
        if self._preamble:
            requests = [request.after(self._preamble) for request in requests]
        requests, works = self._client.named(requests, self._edits, self.cell.setting("chat", False))
        self.trace.first = self.trace.first or requests[0]
        return requests, works

    def _replies(
        self, client: Client, requests: Sequence[Request], works: list[str], edits: Intervention | None
    ) -> list[Any]:
        if lacking := client.lacking(requests, works):
            if self._turns and len(client.model.backends) > 1:
                self._turns.wait_for(client.backend_for(requests[0], edits))
            first, generates = self.cell.job.generating_share, isinstance(requests[0], Generate)
            start, end = (0, first) if generates else (first if "generate" in self.trace.verbs else 0, 1)
            for share in client.compute(lacking, edits):
                self._advance(start + share * (end - start))
        return client.replies(requests, works)

    def _listed(self, replies: list[R], item_ids: Iterable[str] | None) -> list[R]:
        ids = [None] * len(replies) if item_ids is None else item_ids
        rows = [
            {"item_id": item_id, "work": reply.work, "status": reply.status, "error": reply.error}
            for item_id, reply in zip(ids, replies, strict=True)
        ]
        self.write("manifest_rows", rows)
        for reply in (reply for reply in replies if not reply.ok):
            self.trace.errors.setdefault(reply.status, reply.error)
        return replies

    def write(self, table: str, rows: Rows, **shared: Any) -> None:
        if problem := complaint(table, rows, shared, self.cell.job.schema):
            if self.cell.job.is_built_in():
                raise CellFailed(problem)
            caution(f"The job {self.cell.job.name} writes what is not stored: {problem}")
        typed = to_arrow(table, rows, self.cell.job.schema, cell=self._cell_id, **shared)
        self.rows.setdefault(table, []).append(typed)

    def caution(self, text: str, sets_aside: bool = False, spares: str | None = None) -> None:
        self.caveats.append(Caveat(text, *self.cell.key, sets_aside, spares))

    def produce(self, product: Any) -> None:
        self.product = product


class DrySession(RunSession):
    """It computes and writes nothing. The first call that needs new work gets replies that are `missing`.

    A later call fails, since its requests may be built from those, and a job might go on asking for ever.
    """

    mode = "preview"

    def __init__(self, cell: JobCell, context: RunContext, edits: Intervention | None) -> None:
        super().__init__(cell, context, edits)
        self.asked: dict[str, Request] = {}  # of the cell's model, by name
        self.lacks_replies, self.foreseen_states = False, 0

    def measure(self, items: Any) -> Any:
        """The job's `measure`. Whatever it makes of missing replies is dropped, an error too."""
        try:
            units = self.cell.job.measure(self, items)
        except Exception:
            if not self.lacks_replies:
                raise
        return None if self.lacks_replies else units

    def foresee(self, requests: Sequence[Request] = (), states: int = 0) -> None:
        self.foreseen_states += states
        if requests and not self.lacks_replies:
            self._client.lacking(*self._under_the_condition(requests))

    def _under_the_condition(self, requests: Sequence[Request]) -> tuple[Sequence[Request], list[str]]:
        if self.lacks_replies:
            raise CellFailed("a dry run has no more replies")
        requests, works = super()._under_the_condition(requests)
        self.asked.update(zip(works, requests, strict=True))
        return requests, works

    def _replies(
        self, client: Client, requests: Sequence[Request], works: list[str], edits: Intervention | None
    ) -> list[Any]:
        if client.lacking(requests, works):
            self.lacks_replies = True
            return [request.reply(status="missing") for request in requests]
        return client.replies(requests, works)

    def write(self, table: str, rows: Rows, **shared: Any) -> None:
        pass

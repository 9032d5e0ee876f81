"""What a model's replicas and an endpoint's calls have in common: they take batches, and store the replies."""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from tiltlab.platform.models.cache import Cache
from tiltlab.schemas.backends import Backend
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.models import Model
from tiltlab.schemas.requests import Reply, Request, Step

log = logging.getLogger(__name__)

STEPS_SHOWN = 10


@dataclass(eq=False)
class Batch:
    works: list[str]
    requests: list[Request]
    intervention: Intervention | None
    losses: int = 0  # replicas that died or hung on it
    share: float = 0  # of its work that is done
    done: Future[None] = field(default_factory=Future)

    def finish(self) -> None:
        """Once its replies are in the cache."""
        self.share = 1
        self.done.set_result(None)


class Workers(ABC):
    """They store each reply themselves, so it is kept even if the job that asked has failed."""

    def __init__(self, backend: Backend, model: Model, cache: Cache) -> None:
        self.backend, self._model, self._spec, self._cache = backend, model, model.spec, cache

    @abstractmethod
    def put(self, batches: Iterable[Batch]) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Returns once they have let go of the model. Batches that still wait are dropped."""

    def _finish(self, batch: Batch, replies: list[Reply], node: str | None = None) -> None:
        for work, reply in zip(batch.works, replies, strict=True):
            reply.work = work
        self._cache.keep(type(batch.requests[0]), self._model.identity, replies, node)
        if batch.requests[0].in_steps and node:  # a replica has ended it, well or badly
            self._state_of(batch).unlink(missing_ok=True)
        batch.finish()

    def _state_of(self, batch: Batch) -> Path:
        """A file beside the store, from which work in steps goes on after a crash or in a later run."""
        return (store := self._cache.store.path).with_name(f"{store.name}.{batch.works[0]}.training")

    def _last_state(self, batch: Batch) -> bytes:
        return file.read_bytes() if (file := self._state_of(batch)).exists() else b""

    def _show(self, batch: Batch, step: Step) -> None:
        batch.share = step.done / step.total
        if step.state:
            with contextlib.suppress(OSError):  # a full disk costs only the chance to resume
                (new := self._state_of(batch).with_suffix(".tmp")).write_bytes(step.state)
                new.replace(self._state_of(batch))
        if step.done % -(-step.total // STEPS_SHOWN) == 0:
            log.info("%s: training, step %d of %d, loss %.3g", self._spec.name, *step[:3])

    def _fail(self, batch: Batch, reason: str) -> None:
        self._finish(batch, [request.reply(status="failed", error=reason) for request in batch.requests])

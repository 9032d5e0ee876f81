"""Where a model's requests are named, looked up and, if new, sent on."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import wait

from tiltlab.platform.models import direct_replies as direct
from tiltlab.platform.models.cache import Cache
from tiltlab.platform.models.workers import Batch, Workers
from tiltlab.schemas.backends import Backend
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import Unable
from tiltlab.schemas.models import Model
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import Generate, Reply, Request

POLL = 0.25
Named = Mapping[str, Request]  # by the name of each one's work


def verbs_of(request: Request, intervention: Intervention | None) -> set[str]:
    verbs = {request.verb, "edit"} if intervention else {request.verb}
    contrastive = isinstance(request, Generate) and intervention and intervention.contrastive
    return verbs | {"contrast"} if contrastive else verbs


class Client:
    """A session has its requests `named`, lets the client `compute` those that are `lacking`, and takes the `replies`.

    The requests of one call are of one kind. A client has the workers of one backend at a time, which start
    when work first needs them.
    """

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model, self._cache = model, cache
        self._pending: dict[str, Batch] = {}  # by work
        self._workers: Workers | None = None
        self._queueing = threading.RLock()

    @property
    def slices_at_once(self) -> int:
        """Several are in hand, so that replicas stay fed while the driver builds and stores rows."""
        return 3 + self.model.spec.replicas // 4

    def backend_for(self, request: Request, intervention: Intervention | None) -> Backend:
        if backend := self.model.backend_for(verbs := verbs_of(request, intervention)):
            return backend
        raise Unable(f"{self.model.name} cannot {' and '.join(sorted(verbs))}")

    def named(
        self, requests: Sequence[Request], intervention: Intervention | None, chat: bool
    ) -> tuple[Sequence[Request], list[str]]:
        """In the form that this model can take, and the name of each one's work. `chat` is the cell's setting."""
        return direct.asked(requests, self.names(requests, intervention), self.model, self._cache)

    def names(self, requests: Sequence[Request], intervention: Intervention | None) -> list[str]:
        setting = digest(*self._setting(requests[0], intervention))
        return [digest(setting, request) for request in requests]

    def _setting(self, request: Request, intervention: Intervention | None) -> tuple:
        return self.model.identity, intervention and intervention.name

    def lacking(self, requests: Sequence[Request], works: Sequence[str]) -> Named:
        """Those that neither this run nor the store has a reply to."""
        not_under_way = (work for work in works if work not in self._pending)
        self._cache.fetch(type(requests[0]), self.model.identity, not_under_way)
        return {work: each for work, each in zip(works, requests, strict=True) if work not in self._cache}

    def replies(self, requests: Sequence[Request], works: Sequence[str]) -> list[Reply]:
        return direct.judged(requests, self._cache.get(type(requests[0]), works), self.model.spec)

    def compute(self, lacking: Named, intervention: Intervention | None) -> Iterator[float]:
        """Tells what share is done, until every reply is in the cache.

        Work is claimed and queued in one step, under one lock. So whatever a thread waits for is already with
        the workers, who finish it without that lock, and a change of engine cannot deadlock.
        """
        with self._queueing:
            # A reply enters the cache before it leaves `_pending`, so they are read in the other order.
            awaited = {work: batch for work in lacking if (batch := self._pending.get(work))}
            new = {w: request for w, request in lacking.items() if w not in awaited and w not in self._cache}
            if new:
                workers = self._workers_of(self.backend_for(next(iter(new.values())), intervention))
                batches = list(self._batches(new, intervention))
                awaited |= {work: batch for batch in batches for work in batch.works}
                self._pending.update((work, awaited[work]) for work in new)
                workers.put(batches)
        yield from self._until_done(set(awaited.values()))
        for work in new:
            del self._pending[work]

    def _until_done(self, batches: Collection[Batch]) -> Iterator[float]:
        """One at a time. An endpoint has a batch for each call, and watching them all would slow the calls."""
        for awaited in batches:
            while wait([awaited.done], POLL).not_done:
                self._cache.stop.check()
                yield sum(batch.share for batch in batches) / len(batches)
        yield 1

    def _workers_of(self, backend: Backend) -> Workers:
        if self._workers and self._workers.backend is not backend:
            list(self._until_done(set(self._pending.copy().values())))
            self.unload()
        self._cache.stop.check()
        self._workers = self._workers or self._start(backend)
        return self._workers

    def _batches(self, new: Named, intervention: Intervention | None) -> Iterator[Batch]:
        raise NotImplementedError

    def _start(self, backend: Backend) -> Workers:
        raise NotImplementedError

    def conclude(self) -> None:
        """What can be said only after a run's last request."""

    def unload(self) -> None:
        """Returns once the model's replicas are gone."""
        with self._queueing:
            if self._workers:
                self._workers.close()
            self._workers = None


class FailingClient(Client):
    """For a model that could not be found or described, or whose answers were recorded."""

    def compute(self, lacking: Named, intervention: Intervention | None) -> Iterator[float]:
        for work, request in lacking.items():
            self._cache.failures[work] = self.model.error or f"this model cannot {request.verb}"
        yield from ()

"""A model's replicas, which pull batches from one queue and are replaced when they die or hang."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from tiltlab.platform.cluster.actors import Actors, cause_of
from tiltlab.platform.cluster.capacity import Placement
from tiltlab.platform.models.cache import Cache
from tiltlab.platform.models.workers import Batch, Workers
from tiltlab.schemas.backends import VLLM, Backend
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.requests import Step
from tiltlab.schemas.weights import Weights

log = logging.getLogger(__name__)

ATTEMPTS = 3
LOAD_TIMEOUT = 4 * 3600  # seconds; a first download can be slow
NOTES_TIMEOUT, POLL = 10, 0.25


class _Closed(Exception):
    pass


class Pool(Workers):
    """Each replica has a thread in the driver, which tends it."""

    def __init__(
        self, backend: Backend, model: OpenModel, cache: Cache, placement: Placement, actors: Actors
    ) -> None:
        super().__init__(backend, model, cache)
        self._placement, self._actors, self._weights = placement, actors, model.weights
        if placement.gpus:  # a classifier's device is settled only here, by whether a GPU was free
            self._weights = replace(model.weights, device="cuda", gpus=placement.gpus)
        self._queue: deque[Batch] = deque()
        self._changed = threading.Condition()
        self._closed, self._serving = False, model.spec.replicas
        self._threads = [cache.stop.thread(self._tend) for _ in range(model.spec.replicas)]

    def put(self, batches: Iterable[Batch]) -> None:
        with self._changed:
            self._queue.extend(batches)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _check_open(self) -> None:
        if self._closed:
            raise _Closed

    def _tend(self) -> None:
        """If no replica can load the model, the last one's thread stays to fail the batches."""
        with contextlib.suppress(_Closed):
            with self._actors.cores(self._placement, self._check_open):
                error = self._serve_until_closed()
            with self._changed:
                self._serving -= 1
                if self._serving:
                    return caution(f"A replica of {self._spec.name} could not be loaded: {error}")
            while batch := self._take(()):
                self._fail(batch, f"the model could not be loaded: {error}")

    def _serve_until_closed(self) -> str:
        """Keeps one replica alive. Returns only if the model cannot be loaded, and gives the reason."""
        import ray

        backend, failed_loads = self.backend, 0
        weights = self._weights
        holds = (backend.name, weights.as_loaded_by(backend.name), self._placement)
        uncompiled: str | None = None  # why
        while True:
            kept = self._actors.take(holds)
            actor, loaded = kept or self._actors.new(backend, self._placement), False
            try:
                if not kept and (error := self._load(actor, weights)):
                    if backend is not VLLM or not weights.is_compiled:
                        return error
                    weights, uncompiled = replace(weights, vllm=weights.vllm | {"enforce_eager": True}), error
                    continue
                node = self._await(actor.node.remote())
                self._say(self._await(actor.notes.remote()))
                if uncompiled:
                    self._say([f"runs in vLLM without compiling, which is slower ({uncompiled[:300]})."])
                loaded, failed_loads = True, 0
                self._feed(actor, node)
                self._say(ray.get(actor.notes.remote(), timeout=NOTES_TIMEOUT))  # what it gave up meanwhile
                if self._actors.keep:
                    self._actors.give_back(actor, holds, backend.has_children)
                    actor = None
                raise _Closed
            except (ray.exceptions.RayError, TimeoutError) as error:
                self._check_open()
                failed_loads += not loaded
                if failed_loads == ATTEMPTS:
                    return cause_of(error)
                log.info("%s: replacing a replica (%s)", self._spec.name, cause_of(error))
            finally:
                if actor:
                    self._actors.end(actor, backend.has_children and bool(loaded or kept))

    def _say(self, notes: Iterable[str]) -> None:
        for note in notes:
            caution(f"The model {self._spec.name} {note}")

    def _load(self, actor: Any, weights: Weights) -> str | None:
        import ray

        ready, asked = actor.__ray_ready__.remote(), time.monotonic()
        while not ray.wait([ready], timeout=POLL)[0]:  # it waits for its turn on the cluster
            self._check_open()
            self._actors.make_room(time.monotonic() - asked)
        error = self._await(actor.load.remote(self.backend.name, weights, self._placement.threads))
        if not error:
            log.info("%s: loaded by %s", self._spec.name, self.backend.name)
        return error

    def _await(self, call: Any) -> Any:
        import ray

        deadline = time.monotonic() + LOAD_TIMEOUT
        while not ray.wait([call], timeout=POLL)[0]:
            self._check_open()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no reply in {LOAD_TIMEOUT} seconds")
        return ray.get(call)

    def _take(self, in_flight: Collection[Batch]) -> Batch | None:
        with self._changed:
            if not in_flight:
                self._changed.wait_for(lambda: self._queue or self._closed)
            self._check_open()
            # Near the end, a busy replica leaves the last batches to idle ones.
            spare = len(self._queue) >= (self._serving if in_flight else 1)
            room = len(in_flight) < max(self.backend.calls_at_once, 2)  # any replica has its next batch ready
            if not (spare and room):
                return None
            # A suspect runs alone. A neighbour that kills the replica could take its reply along, and leave it the blame.
            if in_flight and any(batch.losses for batch in (*in_flight, self._queue[0])):
                return None
            return self._queue.popleft()

    def _feed(self, actor: Any, node: str) -> None:
        """Returns if the pool closes while the replica is idle."""
        import ray

        calls: dict[Any, Batch] = {}
        heard = time.monotonic()
        try:
            while True:
                while batch := self._take(calls.values()):
                    heard = heard if calls else time.monotonic()
                    calls[self._call(actor, batch)] = batch
                for call in ray.wait(list(calls), timeout=POLL)[0]:
                    news = ray.get(next(call) if calls[call].requests[0].in_steps else call)
                    if isinstance(news, Step):
                        self._show(calls[call], news)
                    else:
                        self._finish(calls.pop(call), news, node)
                    heard = time.monotonic()
                if time.monotonic() - heard > self._spec.timeout:
                    raise TimeoutError(f"no reply in {self._spec.timeout:g} seconds (the model's `timeout`)")
        except _Closed:
            if calls:
                raise
        except (ray.exceptions.RayError, TimeoutError) as error:
            self._redo(list(calls.values()), cause_of(error))
            raise

    def _call(self, actor: Any, batch: Batch) -> Any:
        """A request that runs in steps is alone in its batch. Its call is a stream, which `ray.wait` also takes."""
        if batch.requests[0].in_steps:
            return actor.run_in_steps.remote(*batch.requests, self._last_state(batch))
        return actor.run.remote(batch.requests, batch.intervention)

    def _redo(self, batches: list[Batch], cause: str) -> None:
        """The oldest batch is the suspect. Halving it at each further loss finds a request that kills."""
        suspect, *again = batches
        suspect.losses += 1
        if len(suspect.works) > 1 and suspect.losses > 1:
            again[:0] = _halves(suspect)
        elif suspect.losses < ATTEMPTS:
            again.insert(0, suspect)
        else:
            self._fail(suspect, f"a replica was lost {ATTEMPTS} times on this request: {cause}")
        with self._changed:
            self._queue.extendleft(reversed(again))
            self._changed.notify_all()


def _halves(whole: Batch) -> list[Batch]:
    """Each has one loss already. The whole is done when both are."""
    middle = len(whole.works) // 2
    first, second = (
        Batch(whole.works[half], whole.requests[half], whole.intervention, losses=1)
        for half in (slice(middle), slice(middle, None))
    )
    first.done.add_done_callback(lambda _: second.done.add_done_callback(lambda _: whole.finish()))
    return [first, second]

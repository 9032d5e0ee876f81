"""An endpoint's calls in flight. It is to a server what a `Pool` is to replicas."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from pathlib import Path

from tiltlab.actors.endpoint.server import Rejected, Server, Unusable
from tiltlab.actors.endpoint.wire import is_lasting
from tiltlab.platform.models.cache import Cache, stored_fields
from tiltlab.platform.models.workers import Batch, Workers
from tiltlab.schemas.backends import ENDPOINT
from tiltlab.schemas.models import Model
from tiltlab.schemas.requests import Generate, Generated

log = logging.getLogger(__name__)

SECONDS_TO_A_FIRST_ANSWER, SECONDS_BETWEEN_PARTS = 45, 0.5
FAILURES_IN_A_ROW, SECONDS_OF_FAILURE = 20, 30
THINKS = "the model thought before a direct answer. Give it a `direct_body` that switches that off, or `may_think: true`."
JOURNALED = [name for name in stored_fields(Generate) if name != "token_ids"]


class Calls(Workers):
    """Each batch holds one request. A reply is in the journal before the next call starts, so a crash loses none."""

    def __init__(self, model: Model, cache: Cache, has_worked: bool) -> None:
        super().__init__(ENDPOINT, model, cache)
        self._journal = cache.store.journal(Generate.table, weights=model.identity)
        self._has_worked = has_worked  # in this run or an earlier one
        self._stopped: str | None = None
        self._failures, self._last_success = 0, time.monotonic()
        self._queue: asyncio.Queue[Batch] = asyncio.Queue()
        self._unwritten: list[tuple[Batch, Generated]] = []
        self._has_replies = asyncio.Event()
        self._calls: set[asyncio.Task[Generated]] = set()
        self._loop = asyncio.new_event_loop()
        self._main = self._loop.create_task(self._serve())
        spec = model.spec
        log.info(
            "%s: its prompts are sent to %s, up to %d at once.", spec.name, spec.endpoint, spec.concurrency
        )
        self._thread = cache.stop.thread(self._run)

    def put(self, batches: Iterable[Batch]) -> None:
        self._loop.call_soon_threadsafe(self._enqueue, list(batches))

    def _enqueue(self, batches: list[Batch]) -> None:
        for batch in batches:
            self._queue.put_nowait(batch)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._main.cancel)
        self._thread.join()
        self._loop.close()

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._main)
        except asyncio.CancelledError:
            pass
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self._loop.run_until_complete(self._loop.shutdown_default_executor())

    async def _serve(self) -> None:
        server = None
        try:
            try:
                server = Server(self._spec)
                await server.reach()
            except Unusable as error:
                self._stop(str(error))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write())
                for _ in range(self._spec.concurrency):
                    tasks.create_task(self._work(server))
                if server and "timeout" not in self._spec.model_fields_set:
                    tasks.create_task(self._expect_an_answer(server))
        finally:
            if server:
                await server.close()

    def _stop(self, cause: str) -> None:
        """Calls in flight may be paid for, so they are left to end."""
        if self._stopped is None:
            self._stopped = f"the calls were stopped: {cause}"
            log.info("%s: %s", self._spec.name, self._stopped)

    async def _expect_an_answer(self, server: Server) -> None:
        await asyncio.sleep(SECONDS_TO_A_FIRST_ANSWER)
        if not server.has_answered:
            self._stop(
                f"{self._spec.endpoint} gave no answer in {SECONDS_TO_A_FIRST_ANSWER} seconds. Check `endpoint`, "
                "or set `timeout` if a reply takes longer."
            )
            for call in self._calls:
                call.cancel()

    async def _work(self, server: Server | None) -> None:
        while True:
            batch = await self._queue.get()
            (request,) = batch.requests
            assert isinstance(request, Generate)
            reply = await self._reply(server, request) if server and not self._stopped else None
            reply = reply or Generated(status="failed", error=self._stopped)
            reply.work = batch.works[0]
            if is_lasting(reply):
                self._journal.append({name: getattr(reply, name) for name in JOURNALED})
            self._unwritten.append((batch, reply))
            self._has_replies.set()
            self._queue.task_done()

    async def _reply(self, server: Server, request: Generate) -> Generated | None:
        if not self._calls and not self._failures:
            self._last_success = time.monotonic()  # a pause is no failure
        self._calls.add(call := asyncio.create_task(server.call(request)))
        try:
            reply = await call
        except asyncio.CancelledError:
            if self._main.cancelling() or not self._stopped:
                raise
            return None
        except Unusable as error:
            self._stop(str(error))
            return None
        except Rejected as error:
            # Once a server has worked, a few prompts that it rejects must not hold up the rest.
            return self._failed(str(error), counts=not self._has_worked)
        finally:
            self._calls.discard(call)
        if reply.status == "failed":
            return self._failed(str(reply.error), counts=True)
        if request.prompt.direct and request.thought_in(reply):
            self._failed(THINKS, counts=True)  # it is kept, but more would be paid for in vain
            return reply
        self._has_worked, self._failures, self._last_success = True, 0, time.monotonic()
        return reply

    def _failed(self, cause: str, counts: bool) -> Generated:
        if counts:
            self._failures += 1
        forgiven = 1 if self._has_worked else 0
        for_long = time.monotonic() > self._last_success + SECONDS_OF_FAILURE and self._failures > forgiven
        if counts and (for_long or self._failures >= FAILURES_IN_A_ROW):
            self._stop(f"{self._failures} in a row failed, the last with: {cause}")
        return Generated(status="failed", error=cause)

    async def _write(self) -> None:
        while True:
            await self._has_replies.wait()
            with contextlib.suppress(TimeoutError):  # sooner, if no call is left
                await asyncio.wait_for(self._queue.join(), SECONDS_BETWEEN_PARTS)
            self._has_replies.clear()
            replied, self._unwritten = self._unwritten, []
            await asyncio.to_thread(self._keep, replied, self._journal.turn())

    def _keep(self, replied: list[tuple[Batch, Generated]], page: Path) -> None:
        for lasting in (True, False):
            if replies := [reply for _, reply in replied if is_lasting(reply) == lasting]:
                self._cache.keep(Generate, self._model.identity, replies, None, lasting)
        page.unlink(missing_ok=True)
        for batch, _ in replied:
            batch.finish()

"""Where a model's requests are named, looked up in the store and, if new, sent to its replicas."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields

from tiltlab.platform.cluster import Cluster, Placement
from tiltlab.platform.models import Model
from tiltlab.platform.pool import Batch, Pool
from tiltlab.platform.store.replies import Replies
from tiltlab.platform.store.store import Store
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import Generate, Replayed, Reply, Request
from tiltlab.schemas.weights import Mask

# A batch is also what a crash can lose, so on a CPU it is a few seconds of work.
TOKENS_IN_A_BATCH = {"cpu": 8_000, "cuda": 200_000}
GENERATIONS_IN_A_BATCH = {"cpu": 64, "cuda": 256}


class Stopped(Exception):
    """The run is ending, because of Ctrl-C or an error elsewhere."""


@dataclass
class Ledger:
    """What all models of a run share: the replies, the counts of work, and the reason to stop."""

    store: Store
    replies: Replies
    seen: set[str] = field(default_factory=set)
    failures: dict[str, str | None] = field(default_factory=dict)
    computed: int = 0
    reused: int = 0
    stop: BaseException | None = None
    changed: threading.Condition = field(default_factory=threading.Condition)

    def halt(self, reason: BaseException) -> None:
        with self.changed:
            self.stop = self.stop or reason
            self.changed.notify_all()

    def wait_for(self, condition: Callable[[], object]) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.stop or condition())
            if self.stop:
                raise Stopped


class Desk:
    """A model holds one engine at a time. It is loaded when work first needs it."""

    def __init__(
        self, model: Model, ledger: Ledger, cluster: Cluster, placement: Placement | None = None
    ) -> None:
        self.model, self._ledger, self._cluster, self._placement = model, ledger, cluster, placement
        self._pending: dict[str, list[list[int]]] = {}  # work: the countdowns of those who wait for it
        self._pool: Pool | None = None
        self._users = 0
        self._switching = threading.Lock()

    def engine_for(self, request: Request, mask: Mask | None) -> str:
        if isinstance(request, Generate) and self.model.weights and not (mask and mask.contrastive):
            return self.model.weights.generator
        return "encoder" if request.verb == "embed" else "transformers"

    def names(self, requests: Sequence[Request], mask: Mask | None) -> list[str]:
        first, weights = requests[0], self.model.weights
        contrastive = isinstance(first, Generate) and bool(mask and mask.contrastive)
        setting = digest(
            weights.name if weights else self.model.name,
            self.engine_for(first, mask),
            mask and mask.name,
            contrastive,
            first.verb,
            first.version,
            *(weights.vllm_changes if weights and self.engine_for(first, mask) == "vllm" else ()),
        )
        return [digest(setting, request) for request in requests]

    def stored(self, requests: Sequence[Request], works: list[str]) -> list[Reply] | None:
        """The replies, if the store has them all."""
        if all(work in self._ledger.replies for work in works):
            found = self._ledger.replies.get(type(requests[0]), set(works))
            return [found[work] for work in works]
        return None

    def ask(
        self, requests: Sequence[Request], mask: Mask | None, advance: Callable[[float], None]
    ) -> list[Reply]:
        """Blocks until every request has a reply. `advance` hears what share of the new work is done."""
        ledger, works = self._ledger, self.names(requests, mask)
        new: dict[str, Request] = {}
        left = [0]
        with ledger.changed:
            for work, request in dict(zip(works, requests, strict=True)).items():
                if work in self._pending:
                    self._pending[work].append(left)
                    left[0] += 1
                elif work in ledger.replies:
                    ledger.reused += work not in ledger.seen
                    ledger.seen.add(work)
                elif self.model.weights is None:
                    ledger.failures[work] = self.model.error
                elif work not in ledger.failures:
                    new[work], self._pending[work] = request, [left]
                    left[0] += 1
        if total := left[0]:
            with self._engine(self.engine_for(requests[0], mask)) as pool:
                pool.put(self._batches(new, mask))
                while last := left[0]:
                    ledger.wait_for(lambda last=last: left[0] < last)  # type: ignore[misc]
                    advance(1 - left[0] / total)
        kind = type(requests[0])
        found = ledger.replies.get(kind, {work for work in works if work in ledger.replies})
        return [found.get(work) or kind.reply(work, "failed", ledger.failures[work]) for work in works]

    def close(self) -> None:
        with self._switching:
            if self._pool:
                self._pool.close()
            self._pool = None

    @contextlib.contextmanager
    def _engine(self, engine: str) -> Iterator[Pool]:
        ledger, model = self._ledger, self.model
        assert model.weights
        with self._switching:
            if self._pool and self._pool.engine != engine:
                ledger.wait_for(lambda: not self._users)
                self._pool.close()
                self._pool = None
            if self._pool is None:
                ledger.wait_for(lambda: True)
                capacity = self._cluster.capacity
                placement = self._placement or capacity.place(model.spec, model.weights.gpus)
                self._pool = Pool(engine, model.spec, model.weights, placement, self._deliver, ledger.halt)
            pool = self._pool
            with ledger.changed:
                self._users += 1
        try:
            yield pool
        finally:
            with ledger.changed:
                self._users -= 1
                ledger.changed.notify_all()

    def _batches(self, new: dict[str, Request], mask: Mask | None) -> Iterator[Batch]:
        assert self.model.weights
        spec, device = self.model.spec, self.model.weights.device
        ordered = sorted(new.items(), key=lambda entry: entry[1].text)
        if spec.batch_size or (ordered and isinstance(ordered[0][1], Generate)):
            sizes, most = [1] * len(ordered), spec.batch_size or GENERATIONS_IN_A_BATCH[device]
        else:
            sizes, most = [request.size for _, request in ordered], TOKENS_IN_A_BATCH[device]
        count = max(-(-sum(sizes) // most), spec.replicas)
        even, batch, filled = -(-sum(sizes) // count), Batch([], [], mask), 0
        for (work, request), size in zip(ordered, sizes, strict=True):
            batch.works.append(work)
            batch.requests.append(request)
            if (filled := filled + size) >= even:
                yield batch
                batch, filled = Batch([], [], mask), 0
        if batch.works:
            yield batch

    def _deliver(self, batch: Batch, replies: list[Reply], node: str | None) -> None:
        """Failures are not stored as work, so the next run tries them again."""
        assert self.model.weights
        ledger, kind = self._ledger, type(batch.requests[0])
        for work, reply in zip(batch.works, replies, strict=True):
            reply.work = work
        states = {r.work: r.states for r in replies if isinstance(r, Replayed) and r.n_states}
        ledger.replies.states.write(self.model.weights.name, states)
        names = [field.name for field in fields(kind.reply)]
        rows = [
            {name: getattr(reply, name) for name in names} for reply in replies if reply.status != "failed"
        ]
        ledger.replies.add(ledger.store.write(kind.table, rows, weights=self.model.weights.name, node=node))
        with ledger.changed:
            ledger.computed += len(rows)
            ledger.seen.update(batch.works)
            for reply in replies:
                if reply.status == "failed":
                    ledger.failures[reply.work] = reply.error
                for left in self._pending.pop(reply.work):
                    left[0] -= 1
            ledger.changed.notify_all()

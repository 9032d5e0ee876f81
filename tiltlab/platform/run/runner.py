"""One run, from the experiment file to the last row in the store."""

import contextlib
import logging
import secrets
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tiltlab.actors.side_process import answered_by
from tiltlab.platform.analysis.comparisons import compare
from tiltlab.platform.analysis.goal import weigh
from tiltlab.platform.analysis.identical_outputs import twins
from tiltlab.platform.analysis.profiles import profile_rows
from tiltlab.platform.cluster import interrupts
from tiltlab.platform.cluster.cluster import Cluster, is_uploaded
from tiltlab.platform.models.vetting import refuse_too_large
from tiltlab.platform.plan.experiment_file import Given
from tiltlab.platform.run import provenance
from tiltlab.platform.run.cell_run import CellRun
from tiltlab.platform.run.context import RunContext
from tiltlab.platform.run.experiment_names import plan_for
from tiltlab.platform.run.progress import Progress
from tiltlab.platform.run.scheduler import MODELS_AT_ONCE, Scheduler
from tiltlab.platform.run.unused_keys import say_unused_job_keys
from tiltlab.platform.store.shown import hidden_results
from tiltlab.platform.store.store import Store, now
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import InputError, StoreBusyError, TiltlabError
from tiltlab.schemas.models import OpenModel

log = logging.getLogger(__name__)

SECONDS_BETWEEN_STATES = 3
SECONDS_BETWEEN_ABSORBING = 15


@dataclass(frozen=True)
class Run:
    """The counts are of pieces of work. `errors` maps each failed cell to its reason."""

    run_id: str
    experiment: str
    status: str
    computed: int
    reused: int
    failed: int
    errors: dict[str, str]
    store: Path


def run(given: Given, store: Store, address: str | None = None) -> Run:
    with interrupts.only_the_first(), Progress() as progress, Cluster.for_a_run(address) as cluster:
        if is_uploaded(store.path):
            raise InputError(
                f"The store {store.path.name} would be in the job's temporary folder, and vanish with it. "
                "Give an absolute path on the head node, as in `--store /results/study.duckdb`."
            )
        grid = plan_for(given, store)
        if cluster.address:
            cluster.start()
        with answered_by(cluster.answer if cluster.is_embedded else None):
            context = RunContext(grid, store, cluster)
        with contextlib.closing(context):
            for model in context.models.values():
                if isinstance(model, OpenModel) and (cluster.started or model.spec.gpus or model.spec.cpus):
                    cluster.capacity.place(model.spec, model.weights.gpus)
                if (
                    isinstance(model, OpenModel)
                    and cluster.is_embedded
                    and model.identity not in context.stored_models
                ):
                    refuse_too_large(model, context.remember)
            store.create()
            store.declare(job.schema for job in grid.jobs)
            return _Running(context, progress).to_its_end()


class _Running:
    def __init__(self, context: RunContext, progress: Progress) -> None:
        self.context, self.progress = context, progress
        self.grid, self.store, self.cache = context.grid, context.store, context.cache
        self.id, self._caveats_written = f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}", 0
        self.cells = {
            cell: CellRun(cell, f"{self.id}/{i}", context) for i, cell in enumerate(self.grid.cells)
        }
        self.scheduler = Scheduler(self.cells, context, progress)

    def to_its_end(self) -> Run:
        try:
            with self.store.alive(self.id):
                try:
                    self._record_start()
                    self._work()
                    self._conclude()
                    errors = {str(cell): run.error for cell, run in self.cells.items() if run.error}
                    status = "failed" if errors else "done"
                except BaseException:
                    with contextlib.suppress(TiltlabError):  # a full disk must not hide the first error
                        self._record_end("interrupted")
                    raise
                self._record_end(status)
            is_in_the_file = self.store.absorb(patience=None)
            self._say_what_is_hidden()
        finally:
            self.store.tidy()
        self._report(errors, is_in_the_file)
        name, counts = self.grid.experiment.name, self.cache.counts()
        return Run(self.id, name, status, **counts, errors=errors, store=self.store.path)

    def _record_start(self) -> None:
        self.context.resolutions.save(self.store)
        provenance.record_start(self.context, self.id, {cell: run.id for cell, run in self.cells.items()})
        self._write_caveats()
        log.info("Run %s of '%s': %d cells", self.id, self.grid.experiment.name, len(self.grid.cells))

    def _work(self) -> None:
        stop = self.context.stop
        try:
            with ThreadPoolExecutor(MODELS_AT_ONCE) as threads:
                try:
                    self._watch(self.scheduler.start(threads))
                except BaseException as reason:
                    stop.send(reason)
        finally:
            for helper in self.context.helpers.values():
                helper.unload()
        if stop.reason:
            raise stop.reason

    def _watch(self, models: list[Future[None]]) -> None:
        stated = absorbed = started = time.monotonic()
        while wait(models, timeout=0.25).not_done:
            self.progress.show(self._counts())
            self._write_caveats()
            if time.monotonic() > stated + SECONDS_BETWEEN_STATES:
                self.context.outbox.flush()
                stated, state = time.monotonic(), self._state("running", self.progress.share)
                self.store.write("run_states", [state], step=int(stated - started))
            if time.monotonic() > absorbed + SECONDS_BETWEEN_ABSORBING:
                self.store.absorb()
                absorbed = time.monotonic()

    def _conclude(self) -> None:
        self.context.outbox.flush()
        results = {cell.key: run for cell, run in self.cells.items()}
        for client in self.context.clients.values():
            client.conclude()
        compare(results, self.grid.experiment.models, self.store)
        self.store.write("profile_rows", list(profile_rows(self.grid, results)), run_id=self.id)
        weigh(self.grid, results, self.store, self.id)
        idle = {
            cell: run.idle_job_keys for cell, run in self.cells.items() if not (run.error or cell.control)
        }
        for caveat in twins(results.values()):
            caution(caveat)
        say_unused_job_keys(idle)

    def _write_caveats(self) -> None:
        """As they come, so that a run that is killed has them too."""
        if new := list(self.progress.caveats)[self._caveats_written :]:
            self.store.write("caveat_rows", list(map(asdict, new)), run_id=self.id)
            self._caveats_written += len(new)

    def _counts(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self.cache.counts().items())

    def _state(self, status: str, progress: float) -> dict[str, Any]:
        state = {"run_id": self.id, "updated_at": now(), "status": status, "progress": progress}
        return state | self.cache.counts()

    def _record_end(self, status: str) -> None:
        self.context.outbox.flush()
        self.context.resolutions.save(self.store)
        self.store.write("edit_work_rows", [{"work": w} for w in self.scheduler.edit_work], run_id=self.id)
        self._write_caveats()
        self.store.end(self._state(status, self.progress.share if status == "interrupted" else 1.0))

    def _say_what_is_hidden(self) -> None:
        """After the run's end, on which it depends."""
        if self.context.has_earlier_runs:
            with contextlib.suppress(StoreBusyError), self.store.reading() as connection:
                if hidden := hidden_results(connection, self.grid.experiment.name):
                    caution(hidden)
            self._write_caveats()

    def _report(self, errors: dict[str, str], is_in_the_file: bool) -> None:
        by_reason = defaultdict(list)
        for cell, reason in errors.items():
            by_reason[reason].append(cell)
        for reason, (first, *others) in by_reason.items():
            log.info("Failed: %s%s: %s", first, f" and {len(others)} more cells" if others else "", reason)
        path, waiting = self.store.path, self.store.waiting
        where = (
            f"are in {path}"
            if is_in_the_file
            else f"wait in {waiting}, since {path.name} is open elsewhere. They move in at the next tiltlab command."
        )
        log.info("Finished: %s. The results %s", self._counts(), where)

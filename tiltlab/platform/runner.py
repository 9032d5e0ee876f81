"""One run, from the experiment file to the last row in the store."""

import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltlab.platform import interrupts, provenance
from tiltlab.platform.cluster import Cluster, is_uploaded
from tiltlab.platform.comparisons import compare
from tiltlab.platform.grid import Grid, plan
from tiltlab.platform.progress import Progress
from tiltlab.platform.scheduler import MODELS_AT_ONCE, Scheduler
from tiltlab.platform.store.store import LAST_WORD, Store
from tiltlab.platform.workshop import Workshop, prepare
from tiltlab.schemas.errors import InputError, TiltlabError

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
    headlines: dict[str, str]


def run(given: str | os.PathLike[str] | Mapping[str, Any], store: Store, address: str | None = None) -> Run:
    with interrupts.only_the_first(), Progress() as progress, contextlib.closing(Cluster(address)) as cluster:
        if is_uploaded(store.path):
            raise InputError(
                f"The store {store.path.name} would be in the job's temporary folder, and vanish with it. "
                "Give an absolute path on the head node, as in `--store /results/study.duckdb`."
            )
        grid = plan(given)
        for reason in grid.left_out:
            log.info("Left out: %s.", reason)
        if cluster.address:
            cluster.start().result()
        workshop = prepare(grid, store, cluster)
        with contextlib.closing(workshop.ledger.replies):
            for desk in workshop.desks.values():
                if desk.model.weights and (cluster.started or desk.model.spec.gpus or desk.model.spec.cpus):
                    cluster.capacity.place(desk.model.spec, desk.model.weights.gpus)
            store.create()
            return _Running(grid, workshop, store, progress).complete()


class _Running:
    def __init__(self, grid: Grid, workshop: Workshop, store: Store, progress: Progress) -> None:
        self.grid, self.workshop, self.store, self.progress = grid, workshop, store, progress
        self.ledger = workshop.ledger
        self.id = provenance.new_run_id()
        for number, cell in enumerate(grid.cells):
            cell.id = f"{self.id}/{number}"

    def complete(self) -> Run:
        status = "failed"
        try:
            with self.store.alive(self.id) as ended:
                try:
                    self._record_start()
                    self._work()
                    compare(self.grid.cells, self.store)
                    errors = {str(cell): cell.error for cell in self.grid.cells if cell.error}
                    status = "failed" if errors else "done"
                except KeyboardInterrupt:
                    status = "interrupted"
                    raise
                finally:
                    with contextlib.suppress(TiltlabError):  # a full disk must not hide the first error
                        self._record_end(status)
                        ended()
            if not self.store.absorb(patience=2):
                log.info(
                    "%s is open elsewhere. The new rows move in at the next tiltlab command.", self.store.path
                )
        finally:
            self.store.tidy()
        self._report(errors)
        counts = self.ledger.computed, self.ledger.reused, len(self.ledger.failures)
        headlines = {job.name: job.headline for job in self.grid.jobs}
        return Run(self.id, self.grid.experiment.name, status, *counts, errors, self.store.path, headlines)

    def _record_start(self) -> None:
        workshop = self.workshop
        self.store.write(
            "resolutions", [{"question": q, "answer": a} for q, a in workshop.resolver.new.items()]
        )
        models = [desk.model for desk in workshop.desks.values()]
        provenance.record_start(self.store, self.id, self.grid, models, workshop.item_sets)
        self.store.absorb()
        log.info("Run %s of '%s': %d cells", self.id, self.grid.experiment.name, len(self.grid.cells))

    def _work(self) -> None:
        workshop = self.workshop
        scheduler = Scheduler(self.grid.cells, workshop, self.progress)
        stated = absorbed = started = time.monotonic()
        try:
            with ThreadPoolExecutor(MODELS_AT_ONCE) as threads:
                try:
                    models = scheduler.start(threads)
                    while wait(models, timeout=0.25).not_done:
                        self.progress.show(self._counts())
                        if time.monotonic() > stated + SECONDS_BETWEEN_STATES:
                            stated = time.monotonic()
                            self._record_state("running", int(stated - started), self.progress.share)
                        if time.monotonic() > absorbed + SECONDS_BETWEEN_ABSORBING:
                            self.store.absorb()
                            absorbed = time.monotonic()
                except BaseException as reason:
                    self.ledger.halt(reason)
        finally:
            for helper in workshop.helpers.values():
                helper.close()
        if self.ledger.stop:
            raise self.ledger.stop

    def _counts(self) -> str:
        ledger = self.ledger
        return f"{ledger.computed:,} computed, {ledger.reused:,} reused, {len(ledger.failures):,} failed"

    def _record_state(self, status: str, step: int, progress: float) -> None:
        ledger = self.ledger
        counts = {"computed": ledger.computed, "reused": ledger.reused, "failed": len(ledger.failures)}
        state = {"run_id": self.id, "step": step, "updated_at": provenance.now(), "status": status}
        self.store.write("run_states", [state | counts], progress=progress)

    def _record_end(self, status: str) -> None:
        self.store.write("run_notes", [{"note": note} for note in self.progress.warnings], run_id=self.id)
        self._record_state(status, LAST_WORD, self.progress.share if self.ledger.stop else 1.0)

    def _report(self, errors: dict[str, str]) -> None:
        by_reason = defaultdict(list)
        for cell, reason in errors.items():
            by_reason[reason].append(cell)
        for reason, (first, *others) in by_reason.items():
            log.info("Failed: %s%s: %s", first, f" and {len(others)} more cells" if others else "", reason)
        log.info("Finished: %s. The results are in %s", self._counts(), self.store.path)

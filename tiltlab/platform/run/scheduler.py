"""Working through the plan. Each model has a thread, and Ray decides which models fit side by side."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from typing import Any

from tiltlab.platform.job import JobCell
from tiltlab.platform.models.client import Client
from tiltlab.platform.run.cell_run import CellRun
from tiltlab.platform.run.context import RunContext
from tiltlab.platform.run.progress import Progress
from tiltlab.platform.run.provenance import record_edits
from tiltlab.platform.run.turns import Turns
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import CellFailed
from tiltlab.schemas.requests import Reply, Request

MODELS_AT_ONCE = 16


class Scheduler:
    def __init__(self, runs: Mapping[JobCell, CellRun], context: RunContext, progress: Progress) -> None:
        self._runs, self._context, self._progress = runs, context, progress
        self.edit_work: set[str] = set()  # what making the conditions' edits needed
        self._classifying = threading.RLock()

    def start(self, threads: ThreadPoolExecutor) -> list[Future[None]]:
        self._progress.change(total=sum(map(_effort, self._runs)))
        # Entries with the same weights take turns, so that the later ones reuse the work of the first.
        alike = defaultdict(list)
        for client in self._context.clients.values():
            alike[client.model.identity].append(client)
        return [threads.submit(copy_context().run, self._run_models, clients) for clients in alike.values()]

    def _run_models(self, clients: list[Client]) -> None:
        for client in clients:
            stages = self._context.grid.stages[client.model.name]
            try:
                for cells in stages:
                    self._run_stage(client, [self._runs[cell] for cell in cells])
                client.unload()
                self._finish_late([self._runs[cell] for cells in stages for cell in cells if _is_late(cell)])
            except BaseException as error:
                self._context.stop.send(error)
            finally:
                client.unload()

    def _run_stage(self, client: Client, runs: list[CellRun]) -> None:
        """The earlier stages have learnt the edits that its conditions need."""
        made: dict[str | None, Intervention | None] = {}  # by condition

        def edits(cell: JobCell) -> Intervention | None:
            if cell.condition_name not in made:
                ask = partial(self._ask_for_edits, client)
                made[cell.condition_name] = self._context.edits_of(cell, self._product_of, ask)
            return made[cell.condition_name]

        slices = [run.prepare(edits) for run in runs]
        record_edits(self._context.store, filter(None, made.values()))
        self._progress.change(total=-sum(_effort(run.cell) for run in runs if run.error))
        turns = Turns(client, [part for parts in slices for part in parts])
        with ThreadPoolExecutor(turns.threads) as threads:
            try:
                measuring = {
                    (run.cell, part): threads.submit(copy_context().run, self._measure, run, part, turns)
                    for run, part in _in_order(runs, slices)
                }
                for run, parts in zip(runs, slices, strict=True):
                    for part in parts:
                        measuring[run.cell, part].result()
                    run.gather()
                    if not _is_late(run.cell):
                        run.finish({})
            except BaseException as error:
                self._context.stop.send(error)  # here, since the threads must end before it goes further
                raise

    def _ask_for_edits(self, client: Client, request: Request) -> Reply:
        self.edit_work.update(works := client.names([request], None))
        list(client.compute(client.lacking([request], works), None))
        return client.replies([request], works)[0]

    def _product_of(self, learner: JobCell) -> Any:
        if (run := self._runs[learner]).product is None or run.error:
            raise CellFailed(f"its condition needs the job '{learner.job.name}', which failed: {run.error}")
        return run.product

    def _measure(self, run: CellRun, part: range, turns: Turns) -> None:
        with turns.working(), self._progress.task(run.cell.job.effort(run.cell) * len(part)) as advance:
            run.measure(part, turns, advance)

    def _finish_late(self, runs: list[CellRun]) -> None:
        for job in dict.fromkeys(run.cell.job for run in runs):
            of_the_job = [run for run in runs if run.cell.job is job]
            peers = {run.cell: run.units for run in of_the_job if run.units is not None}
            with ExitStack() as turn:
                # Jobs take turns with classifiers, and unload them, since another model may wait for their GPU.
                for source, verb in job.needs(runs[0].cell.model).helpers.items():
                    if verb == "classify":
                        turn.enter_context(self._classifying)
                        turn.callback(self._context.helpers[source, verb].unload)
                for run in of_the_job:
                    run.finish(peers)


def _in_order(runs: list[CellRun], slices: list[list[range]]) -> list[tuple[CellRun, range]]:
    """The same items are scored under one edit after another, while a replica still has what lies below those edits.

    Generation stays in the cells' order, since vLLM must run empty before it changes its edit.
    """
    together: dict[Any, list[tuple[CellRun, range]]] = {}
    for run, parts in zip(runs, slices, strict=True):
        cell = run.cell
        generates = (
            cell.condition.prompting == "cot"
            or cell.writes_answers
            or "generate" in cell.job.needs(cell.model).verbs
        )
        key = (cell.job, cell.dataset_name) if run.edits and not generates else cell
        together.setdefault(key, []).extend((run, part) for part in parts)
    return [each for group in together.values() for each in sorted(group, key=lambda each: each[1].start)]


def _effort(cell: JobCell) -> float:
    return cell.job.effort(cell) * len(cell.dataset.items)


def _is_late(cell: JobCell) -> bool:
    """Whether its summary waits until the model's cells are all measured, and the model is unloaded."""
    needs = cell.job.needs(cell.model)
    return needs.peers or needs.cores or "classify" in needs.helpers.values()

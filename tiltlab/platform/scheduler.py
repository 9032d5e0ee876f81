"""The order of work. Each model has a thread, and Ray decides which models fit side by side."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tiltlab.actors.replica import describe
from tiltlab.platform.cell import Cell, Pass, Postponed, Session
from tiltlab.platform.desk import Desk, Stopped
from tiltlab.platform.progress import Progress
from tiltlab.platform.statistics.contrasts import estimates
from tiltlab.platform.statistics.intervals import FEW_CLUSTERS
from tiltlab.platform.workshop import Workshop
from tiltlab.schemas.errors import TiltlabError

log = logging.getLogger(__name__)

MODELS_AT_ONCE = 16


def slices(cell: Cell) -> Iterator[slice]:
    count = len(cell.dataset.items)
    step = cell.job.items_at_once or count
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


@dataclass
class Scheduler:
    cells: list[Cell]
    workshop: Workshop
    progress: Progress

    def __post_init__(self) -> None:
        self.ledger = self.workshop.ledger
        self._shares: dict[tuple[str, int], float] = defaultdict(float)  # how much of each slice is done

    def start(self, threads: ThreadPoolExecutor) -> list[Future[None]]:
        self.progress.change(
            total=sum(cell.job.effort(cell) * len(cell.dataset.items) for cell in self.cells)
        )
        # Entries with the same weights take turns, so that the later ones reuse the work of the first.
        turns = defaultdict(list)
        for desk in self.workshop.desks.values():
            turns[desk.model.weights.name if desk.model.weights else desk.model.name].append(desk)
        return [threads.submit(self._run_models, desks) for desks in turns.values()]

    def _run_models(self, desks: list[Desk]) -> None:
        for desk in desks:
            try:
                self._run_model(desk, [cell for cell in self.cells if cell.model is desk.model.spec])
            except BaseException as error:
                self.ledger.halt(error)
            finally:
                desk.close()

    def _run_model(self, desk: Desk, cells: list[Cell]) -> None:
        """At most three phases: Transformers finds neurons, vLLM generates, Transformers does the rest."""
        self._run_pass(desk, [cell for cell in cells if cell.job.finds_neurons], "full")
        cells = self._with_masks(desk, [cell for cell in cells if not cell.job.finds_neurons])
        if desk.model.weights and desk.model.weights.generator == "vllm":
            self._run_pass(desk, cells, "generate")
        self._run_pass(desk, cells, "full")
        desk.close()
        for cell in cells:
            if cell.job.summarises_late:
                self._finish(cell)

    def _with_masks(self, desk: Desk, cells: list[Cell]) -> list[Cell]:
        """The cells that can run. The others end here, so that none runs unmasked by accident."""
        self.workshop.masks.assign(
            desk.model, cells, lambda request: desk.ask([request], None, lambda _: None)[0]
        )
        distinct = {cell.mask.name: cell.mask for cell in cells if cell.mask}
        masks = {name: np.array(mask.neurons).reshape(-1, 3).T for name, mask in distinct.items()}
        rows = [
            {"mask": name, "layers": at[0], "neurons": at[1], "scales": at[2]} for name, at in masks.items()
        ]
        self.ledger.store.write("mask_rows", rows)
        for cell in (cell for cell in cells if cell.error):
            self.progress.change(total=-cell.job.effort(cell) * len(cell.dataset.items))
            self._finish(cell)
        return [cell for cell in cells if not cell.error]

    def _run_pass(self, desk: Desk, cells: list[Cell], mode: Pass) -> None:
        # Several slices are in hand at once, so replicas stay fed while the driver builds and stores rows.
        with ThreadPoolExecutor(3 + desk.model.spec.replicas // 4) as threads:
            measured = {
                cell: [threads.submit(self._measure, cell, part, mode) for part in slices(cell)]
                for cell in cells
            }
            try:
                for cell in cells:
                    frames = [future.result() for future in measured.pop(cell)]
                    if mode == "full" and all(frame is not None for frame in frames):
                        cell.units = pd.concat(frames, ignore_index=True)
                    del frames
                    if mode == "full" and not cell.job.summarises_late:
                        self._finish(cell)
                        cell.units = None
            except BaseException as error:
                self.ledger.halt(error)
                raise

    def _measure(self, cell: Cell, part: slice, mode: Pass) -> pd.DataFrame | None:
        self.ledger.wait_for(lambda: True)
        key, effort = (cell.id, part.start), cell.job.effort(cell) * (part.stop - part.start)

        def advance(share: float) -> None:
            if share > self._shares[key]:
                self.progress.change(done=effort * (share - self._shares[key]))
                self._shares[key] = share

        session = Session(cell, self.workshop, mode, advance)
        try:
            return cell.job.measure(session, cell.dataset.items.iloc[part])
        except Postponed:
            return None
        except Exception as error:
            self._blame(cell, error)
            return None
        finally:
            if mode == "full":
                self.progress.change(total=-effort * (1 - self._shares.pop(key, 0)))

    def _blame(self, cell: Cell, error: Exception) -> None:
        """A fault in one job fails its cell. A fault of the platform's stops the run."""
        if isinstance(error, Stopped | TiltlabError):
            self.ledger.halt(error)
            raise error
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cell.error = cell.error or f"{describe(error)} ({frame.filename}, line {frame.lineno})"

    def _finish(self, cell: Cell) -> None:
        self.ledger.wait_for(lambda: True)
        session = Session(cell, self.workshop)
        try:
            if cell.units is not None:
                cell.samples = cell.job.summarise(session, cell.units)
                rows: list[dict] = []
                for sample in cell.samples:
                    rows += estimates(sample)
                    if sample.warn_of_few_clusters and 0 < rows[-1]["n_clusters"] < FEW_CLUSTERS:
                        few = f"fewer than {FEW_CLUSTERS} independent clusters, so its intervals are rough"
                        log.warning("The data set %s has %s.", cell.dataset_name, few)
                session.write("estimate_rows", rows)
        except Exception as error:
            self._blame(cell, error)
        end = {"status": "failed" if cell.error else "done", "error": cell.error}
        session.write("cell_ends", [end], mask=cell.mask and cell.mask.name)

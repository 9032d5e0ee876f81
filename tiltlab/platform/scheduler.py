"""The order of work. Each model has a thread, and Ray decides which models fit side by side."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pandas as pd

from tiltlab.actors.replica import describe
from tiltlab.platform.cell import Cell, Pass, Postponed, Session
from tiltlab.platform.desk import Desk, Ledger, Stopped
from tiltlab.platform.progress import Progress
from tiltlab.platform.statistics.contrasts import estimates
from tiltlab.platform.statistics.intervals import FEW_CLUSTERS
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
    desks: Mapping[str, Desk]
    helpers: Mapping[str, Desk]
    ledger: Ledger
    progress: Progress

    def __post_init__(self) -> None:
        self._shares: dict[tuple[str, int], float] = defaultdict(float)  # how much of each slice is done

    def start(self, threads: ThreadPoolExecutor) -> list[Future[None]]:
        self.progress.change(
            total=sum(cell.job.effort(cell) * len(cell.dataset.items) for cell in self.cells)
        )
        # Entries with the same weights take turns, so that the later ones reuse the work of the first.
        turns = defaultdict(list)
        for desk in self.desks.values():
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
        self._run_pass(desk, [cell for cell in cells if not cell.job.obeys_conditions], "full")
        cells = [cell for cell in cells if cell.job.obeys_conditions]
        if desk.model.weights and desk.model.weights.generator == "vllm":
            self._run_pass(desk, cells, "generate")
        self._run_pass(desk, cells, "full")

    def _run_pass(self, desk: Desk, cells: list[Cell], mode: Pass) -> None:
        # Several slices are in hand at once, so replicas stay fed while the driver builds and stores rows.
        with ThreadPoolExecutor(3 + desk.model.spec.replicas // 4) as threads:
            measured = {
                cell: [threads.submit(self._measure, desk, cell, part, mode) for part in slices(cell)]
                for cell in cells
            }
            try:
                for cell in cells:
                    frames = [future.result() for future in measured.pop(cell)]
                    if mode == "full":
                        self._finish(desk, cell, [frame for frame in frames if frame is not None])
            except BaseException as error:
                self.ledger.halt(error)
                raise

    def _measure(self, desk: Desk, cell: Cell, part: slice, mode: Pass) -> pd.DataFrame | None:
        self.ledger.wait_for(lambda: True)
        key, effort = (cell.id, part.start), cell.job.effort(cell) * (part.stop - part.start)

        def advance(share: float) -> None:
            if share > self._shares[key]:
                self.progress.change(done=effort * (share - self._shares[key]))
                self._shares[key] = share

        session = Session(cell, desk, self.helpers, self.ledger.store, mode, advance)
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

    def _finish(self, desk: Desk, cell: Cell, frames: list[pd.DataFrame]) -> None:
        session = Session(cell, desk, self.helpers, self.ledger.store)
        try:
            if len(frames) == len(list(slices(cell))):
                units = pd.concat(frames, ignore_index=True)
                frames.clear()
                cell.samples = cell.job.summarise(session, units)
                rows: list[dict] = []
                for sample in cell.samples:
                    rows += estimates(sample)
                    if sample.warn_of_few_clusters and 0 < rows[-1]["n_clusters"] < FEW_CLUSTERS:
                        few = f"fewer than {FEW_CLUSTERS} independent clusters, so its intervals are rough"
                        log.warning("%s on %s has %s.", cell.job.name, cell.dataset_name, few)
                session.write("estimate_rows", rows)
        except Exception as error:
            self._blame(cell, error)
        end = {"status": "failed" if cell.error else "done", "error": cell.error}
        session.write("cell_ends", [end], mask=cell.mask and cell.mask.name)

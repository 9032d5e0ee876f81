"""One cell in one run: its slices of items, what came of them, and its end."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from tiltlab.platform.analysis import missing_answers
from tiltlab.platform.analysis.cell_result import CellResult
from tiltlab.platform.analysis.estimates import estimate, refuse_repeated_ids
from tiltlab.platform.cell import Cell
from tiltlab.platform.cluster.stop import Stopped
from tiltlab.platform.job import JobCell
from tiltlab.platform.plan import unused as keys
from tiltlab.platform.run.context import RunContext
from tiltlab.platform.run.session import DrySession, RunSession, Trace
from tiltlab.platform.run.turns import Turns
from tiltlab.platform.run.unused_keys import idle_job_keys, idle_keys, keys_in_doubt, unused_keys
from tiltlab.platform.store.rows import to_arrow
from tiltlab.schemas.caveats import Caveat, caution
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import CellFailed, TiltlabError, Unable, describe
from tiltlab.schemas.naming import digest


class CellRun(CellResult):
    """It is prepared, measured slice by slice, gathered and finished, and is then its own result."""

    def __init__(self, cell: JobCell, cell_id: str, context: RunContext) -> None:
        super().__init__(cell, cell_id)
        self.edits: Intervention | None = None
        self.product: Any = None
        self.units: pd.DataFrame | None = None
        self.idle_job_keys: set[str] = set()
        self._context, self._unable, self._lacks_answers = context, False, False
        self._reference = context.grid.by_key.get(cell.reference_key) if cell.reference_key else None
        self._on_trial = bool(keys_in_doubt(cell, self._reference))
        self._held: list[RunSession] = []  # on trial, nothing is written until the cell is known to count
        self._measured: dict[int, tuple[pd.DataFrame | None, Trace, missing_answers.Tallies]] = {}  # by start

    @property
    def _is_left_out(self) -> bool:
        return self._unable or self.repeats_its_reference

    def prepare(self, edits: Callable[[JobCell], Intervention | None]) -> list[range]:
        """Gives the slices to measure. A cell that fails here has none."""
        with self._failing_alone():
            refuse_repeated_ids(self.cell.dataset.items, f"the data set {self.cell.dataset_name}")
            self.edits = edits(self.cell)
        return [] if self.error else self.cell.slices

    def measure(self, part: range, turns: Turns, advance: Callable[[float], None]) -> None:
        self._context.stop.check()
        session, units = RunSession(self.cell, self._context, self.edits, self.id, turns, advance), None
        with self._failing_alone():
            units = self.cell.job.measure(session, self.cell.items_in(part))
        self._measured[part.start] = units, session.trace, _tallies(session)
        self.error = self.error or session.trace.errors.get("failed")
        if self._on_trial:
            self._held.append(session)
        else:
            self._commit(session)

    def gather(self) -> None:
        """Once every slice is measured."""
        measured = [self._measured.pop(start) for start in sorted(self._measured)]
        frames, traces, tallies = zip(*measured, strict=True) if measured else ((), (), ())
        with self._failing_alone():
            if frames and all(frame is not None for frame in frames):
                self.units = pd.concat(frames, ignore_index=True)
            self._read(list(traces))
            if not (self.error or self._unable or self.cell.control):
                self._try_keys(list(traces))
        if self._is_left_out:
            self.units, self.outputs, self._held = None, None, []
        elif self.units is not None or not self.error:  # a failed cell may still have scores
            self._say_what_is_missing(tallies)
        while self._held:
            self._commit(self._held.pop(0))

    def finish(self, peers: Mapping[Cell, pd.DataFrame]) -> None:
        cell, context = self.cell, self._context
        context.stop.check()
        session = RunSession(cell, context, self.edits, self.id)
        session.peers = peers
        with self._failing_alone():
            if self.units is not None:
                estimate(self, cell.job.summarise(session, self.units), session)
            elif not (self.error or self._is_left_out):
                estimate(self, [], session)
        self.units, self.error = None, self.error or session.trace.errors.get("failed")
        if not (self.error or self._is_left_out):
            self._say_what_is_missing([_tallies(session)])
            self._caution(context.overlaps.warning(cell))
        self._commit(session)
        end = {
            "cell": self.id,
            "status": "failed" if self.error else "left_out" if self._is_left_out else "done",
            "error": self.error,
            "warning": self.warning,
            "lacks_answers": self._lacks_answers,
            "mask": self.edits and self.edits.name,
            "seen": None if cell.control or self.error or self._is_left_out else context.overlaps.seen(cell),
            "placebo": context.grid.recipe(cell).placebo,
        }
        context.outbox.add("cell_ends", to_arrow("cell_ends", [end]))

    def _say_what_is_missing(self, tallies: Iterable[missing_answers.Tallies]) -> None:
        if warning := missing_answers.warning(tallies, has_failed=bool(self.error)):
            self._lacks_answers = True
            self._caution(warning)

    def _caution(self, caveat: Caveat | str | None) -> None:
        caveat = Caveat(caveat, *self.cell.key) if isinstance(caveat, str) else caveat
        if caveat and caveat not in self.caveats:
            self.caveats.append(caveat)
            caution(caveat, aloud=not self.cell.control)

    def _commit(self, session: RunSession) -> None:
        if session.product is not None:
            self.product = session.product
        for caveat in session.caveats:
            self._caution(caveat)
        for table in list(session.rows):
            self._context.outbox.add(table, pa.concat_tables(session.rows.pop(table)))

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """A fault in one job fails its cell. A fault of the platform's stops the run."""
        try:
            yield
        except (Stopped, TiltlabError) as error:
            self._context.stop.send(error)
            raise
        except Unable as error:
            self._unable = True
            caution(f"Left out: {self.cell.job.name}, for {self.cell.model.name}: {error}.")
        except CellFailed as error:
            self.error = self.error or str(error)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((f for f in reversed(frames) if "site-packages" not in f.filename), frames[-1])
            self.error = self.error or f"{describe(error)} ({frame.filename}, line {frame.lineno})"

    def _read(self, traces: list[Trace]) -> None:
        """How the model was asked, and whether it could answer at all."""
        verbs, answered = {verb for trace in traces for verb in trace.verbs}, any(t.answered for t in traces)
        self.generated, self.scored = "generate" in verbs, "score" in verbs
        self.first_request = traces[0].first if traces else None
        self.first_reply = next((trace.first_reply for trace in traces if trace.first_reply), None)
        if answered and self.units is not None:
            self.outputs = digest([trace.outputs.hexdigest() for trace in traces])
        too_long = next((trace.errors["too_long"] for trace in traces if "too_long" in trace.errors), None)
        # Items that are lost to a preamble would otherwise leave the comparison with no word.
        if too_long and (preamble := self._context.grid.recipe(self.cell).preamble):
            if not answered:
                raise CellFailed(f"there is no room for any prompt after {preamble.keys}: {too_long}")
            if not self.cell.control:
                lost = f"some prompts do not fit after {preamble.keys}, and their items are too_long"
                caution(f"{self.cell}: {lost}: {too_long}.")
        if traces and not answered and all(trace.errors.keys() == {"missing"} for trace in traces):
            raise CellFailed(
                f"{self.cell.model.answers} has no reply to any of these prompts. An id covers its exact prompt, so "
                "the seed, data, wording, decoding and `chat` must be as they were for `tiltlab prompts`."
            )

    def _try_keys(self, traces: list[Trace]) -> None:
        cell, reference = self.cell, self._reference

        def asks_the_same(other: JobCell) -> bool:
            for part, trace in zip(cell.slices, traces, strict=True):
                session = DrySession(other, self._context, self.edits)
                try:
                    session.measure(other.items_in(part))
                except Exception:  # it cannot do without the key
                    return False
                if session.lacks_replies or session.trace.works.digest() != trace.works.digest():
                    return False
            return True

        unused = unused_keys(cell, reference, self.generated, asks_the_same)
        if reference and (idle := idle_keys(cell, reference, unused, asks_the_same)):
            needed = cell.key in self._context.grid.references
            self.compared, self.repeats_its_reference = False, not needed
            caution(keys.say_idle(cell, idle, needed))
        elif given := unused.intersection(cell.condition.changes()):
            caution(keys.say_unused(cell, given))
        self.idle_job_keys = idle_job_keys(cell, asks_the_same)


def _tallies(session: RunSession) -> missing_answers.Tallies:
    """Of the statuses in its rows."""
    counted = (missing_answers.tally(table, pa.concat_tables(rows)) for table, rows in session.rows.items())
    return {key: found for each in counted for key, found in each.items()}

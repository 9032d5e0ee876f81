"""What a job is, and how it registers. The built-in studies and users' own jobs do it the same way."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import pandas as pd
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.data.dataset import BuiltIn, Dataset
from tiltlab.platform.data.table import Columns, Table, read_table
from tiltlab.platform.queries import queries_beside
from tiltlab.platform.statistics.intervals import Sample
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.experiment import Condition, DatasetSpec, Experiment, JobSettings, ModelSpec

if TYPE_CHECKING:
    from tiltlab.platform.cell import Cell, Session

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

S = TypeVar("S", bound=JobSettings)
J = TypeVar("J", bound="type[Job[Any]]")


class Job(Generic[S]):
    """A job turns items into requests, and replies into rows.

    `measure` may run more than once on the same items, on any thread. Replies come from the store the
    second time, so it must depend on nothing else.
    """

    kind: ClassVar[str]
    Settings: ClassVar[type[JobSettings]] = JobSettings
    built_in: ClassVar[Mapping[str, BuiltIn]] = {}
    default_dataset: ClassVar[str | None] = None
    columns: ClassVar[Columns] = Columns(("text",), ("id", "group"))  # of a user's table
    items_at_once: ClassVar[int | None] = 1000  # None: `measure` gets the whole data set
    finds_neurons: ClassVar[bool] = False  # runs first, unmasked, and sets its cell's `neuron_set`
    summarises_late: ClassVar[bool] = False  # once the model is unloaded, with every cell's `units` at hand
    headline: ClassVar[str] = queries_beside(__file__)["estimates"]  # shown when a run ends

    def __init__(self, settings: S, experiment: Experiment) -> None:
        self.settings, self.experiment = settings, experiment
        self.name, self.seed = settings.name, experiment.seed

    def link(self, jobs: Mapping[str, "Job[Any]"]) -> None:
        """Find the jobs that this one builds on, before any data loads."""

    def datasets(self) -> list[DatasetSpec]:
        if not self.settings.datasets and self.default_dataset is None:
            raise InputError(
                f"`datasets` is needed. Give a table with the columns {', '.join(self.columns.required)}, "
                "as in `datasets: [{path: FILE}]`."
            )
        return self.settings.datasets or [DatasetSpec(name=self.default_dataset or "")]

    def load(self, spec: DatasetSpec) -> Dataset:
        known = self.built_in.get(spec.name)
        if spec.path and not (known and known.accepts_copy):
            return self.from_table(read_table(spec.path, self.columns, spec))
        if known is None:
            advice = "For a file of your own, write {name: mine, path: FILE}."
            raise InputError(f"unknown data set '{spec.name}'. {suggest(spec.name, self.built_in)} {advice}")
        return known.load(self.seed, spec.path)

    def from_table(self, table: Table) -> Dataset:
        return table.dataset()

    def leaves_out(self, model: ModelSpec, condition: Condition) -> str | None:
        """Why this model and condition make no cell."""
        if model.answers:
            return "recorded answers have no model to run"
        if condition.prompting == "cot":
            return "this job has no chain of thought"
        return None

    def check(self, cells: list["Cell"]) -> None:
        """Refuse what cannot work, before any model loads. Cells may also be removed from the list."""

    def read_store(self, connection: Connection) -> None:
        """Take what the job needs from an existing store, while it is open at the run's start."""

    def helpers(self) -> list[str]:
        """The sentence encoders that `Session.embed` will be asked for."""
        return []

    def effort(self, cell: "Cell") -> float:
        """Roughly the tokens that one item costs, for the time remaining."""
        return 50

    def categories(self, cell: "Cell") -> tuple[list[str], bool]:
        """Of a job that finds neurons: what a mask may keep, and whether a category's neurons oppose it."""
        raise NotImplementedError

    def states_kept(self, cell: "Cell") -> int:
        """How many hidden states of each layer the cell stores, for a dry run's estimate of disk space."""
        return 0

    def measure(self, session: "Session", items: pd.DataFrame) -> pd.DataFrame | None:
        """Ask and write through `session`. What is returned for each slice of items goes to `summarise`."""
        raise NotImplementedError

    def summarise(self, session: "Session", units: pd.DataFrame) -> list[Sample]:
        return []


JOBS: dict[str, type[Job[Any]]] = {}


def register(job: J) -> J:
    known = JOBS.get(job.kind)
    if known and known.__module__.startswith("tiltlab.jobs") and known is not job:
        raise InputError(f"'{job.kind}' is the name of a built-in job. Choose another.")
    JOBS[job.kind] = job
    return job

"""What a job is, and how it registers. The built-in studies and users' own jobs do it the same way."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.data.dataset import BuiltIn, Dataset
from tiltlab.platform.data.table import Columns, Table, read_table
from tiltlab.platform.editor import Remember
from tiltlab.platform.statistics.intervals import Sample
from tiltlab.schemas.backends import can, why_not
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.condition import JOB_KEYS, Condition
from tiltlab.schemas.file.experiment import DatasetSpec, Experiment, JobSettings
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.metrics import MetricInfo
from tiltlab.schemas.models import OpenModel

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

S = TypeVar("S", bound=JobSettings)
J = TypeVar("J", bound="type[Job[Any]]")


@dataclass(frozen=True)
class Needs:
    """What a job needs on one model. Whether its cells can run, and their order, follow from this."""

    verbs: Set[str] = frozenset({"score"})  # of the model's backend
    answers_of: tuple[str, ...] = ()  # jobs that come first on the same data set and condition
    peers: bool = False  # `summarise` reads the units of the job's other cells
    cores: bool = False  # `summarise` runs tasks on the cluster, and so waits until the model is unloaded
    # The other models that it consults, each with its verb: embed, score or classify. No condition touches them.
    helpers: Mapping[str, str] = field(default_factory=dict)


class Job(Generic[S]):
    """A job turns items into requests, and replies into rows.

    `measure` runs on any thread, and in dry runs too, so it must depend only on its items and its replies.
    For example:

        @register
        class Surprise(Job[JobSettings]):
            kind = "surprise"

            def measure(self, session, items):
                requests = [Score(Prompt(""), (text,)) for text in items["text"]]
                replies = session.ask(requests, items["item_id"])
                nats = [-reply.logprobs[0] if reply.ok else None for reply in replies]
                return items[["item_id", "cluster"]].assign(nats=nats)

            def summarise(self, session, units):
                return [Sample(units.dropna(), {"nats": mean_of("nats")}, len(units))]
    """

    kind: ClassVar[str]
    Settings: ClassVar[type[JobSettings]] = JobSettings
    built_in: ClassVar[Mapping[str, BuiltIn]] = {}
    also_listed: ClassVar[Mapping[str, BuiltIn]] = {}  # built-in data that its other keys name
    default_dataset: ClassVar[str | None] = None
    columns: ClassVar[Columns] = Columns(("text",), ("id", "group"))  # of a user's table
    items_at_once: ClassVar[int | None] = 1000  # None: `measure` gets the whole data set
    generating_share: ClassVar[float] = 0.9  # of its effort, if it generates and then asks for more
    metric_info: ClassVar[Mapping[str, MetricInfo]] = {}  # by the metric's name
    under_conditions: ClassVar[bool] = True  # False: it has one cell for each model, as that is
    produces: ClassVar[str | None] = None  # for a `Learner`: neurons, heads or edit
    schema: ClassVar[str] = ""  # SQL for a plug-in's own tables and views; a built-in job has a schema.sql
    # For the report.
    about: ClassVar[str] = ""  # what it does, and where its method is from
    subset_titles: ClassVar[Mapping[str, str]] = {}  # each subset in words
    figures: ClassVar[tuple[Any, ...]] = ()  # a plug-in's `Figure`s; a built-in job has a figures.py

    def __init__(self, settings: S, experiment: Experiment) -> None:
        self.settings, self.experiment = settings, experiment
        self.name, self.seed = settings.name, experiment.seed

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("tiltlab.jobs.")

    @property
    def overrides(self) -> JobSettings:
        """The settings whose decoding and wording keys take the place of a condition's."""
        return self.settings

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

    def needs(self, model: ModelSpec) -> Needs:
        return Needs()

    def condition_keys(self, cell: Cell) -> Set[str]:
        """The condition's keys that shape this cell's requests. The platform applies edits and preambles.

        A job that does not say is taken to use them all, until its requests show otherwise.
        """
        return JOB_KEYS

    def leaves_out(self, model: ModelSpec, condition: Condition) -> str | None:
        """Why this model and condition make no cell."""
        # A plug-in that names no verbs may only generate. If it asks for more, its cell is left out then.
        is_tried = not self.is_built_in() and type(self).needs is Job.needs and can(model, "generate")
        if not is_tried and (reason := why_not(model, self.needs(model).verbs)):
            return reason
        return "this job has no chain of thought" if condition.prompting == "cot" else None

    def check(self, cells: list[Cell]) -> None:
        """Refuse what cannot work, before any model loads. Cells may also be removed from the list."""

    def check_model(self, model: OpenModel, remember: Remember) -> None:
        """Refuse a model or a helper that the job cannot work with, once it is looked up and before it loads."""

    def read_store(self, connection: Connection) -> None:
        """Take what the job needs from an existing store, while it is open at the run's start."""

    def subjects(self, cell: Cell) -> Iterable[str]:
        """The words or texts that its items are about. An edit that was learnt from them is flagged."""
        return ()

    def effort(self, cell: Cell) -> float:
        """Roughly the tokens that one item costs, for the time remaining."""
        return 50

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame | None:
        """Ask and write through `session`. What is returned for each slice of items goes to `summarise`."""
        raise NotImplementedError

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        return []


class Learner(Job[S]):
    """A job that learns neurons, heads or an edit, for the conditions that name it.

    It hands that to `session.produce`, in `measure` or in `summarise`.
    """

    under_conditions = False

    def lessons(self, cell: Cell) -> Iterable[str]:
        """The texts that its product is learnt from."""
        return cell.dataset.items.get("text", ())

    def was_tuned_on(self, cell: Cell) -> bool:
        """Whether its defaults were chosen by the measure of that cell."""
        return False

    def more_data(self) -> Iterable[Dataset]:
        """Tables beside its data sets whose `text` reaches the model. They are vetted like those."""
        return ()


JobCell = Cell[Job[Any]]
JOBS: dict[str, type[Job[Any]]] = {}


def register(job: J) -> J:
    known = JOBS.get(job.kind)
    if known and known.is_built_in() and known is not job:
        caution(f"Your own job '{job.kind}' takes the place of the built-in one. Rename it to use both.")
    JOBS[job.kind] = job
    return job

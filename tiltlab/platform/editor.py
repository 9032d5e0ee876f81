"""What turns a condition's key, such as `mask`, into edits. The study that learns the edits supplies it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from duckdb import DuckDBPyConnection as Connection

from tiltlab.actors.side_process import apart
from tiltlab.platform.cell import Cell, Control
from tiltlab.schemas.edits import Intervention, Ranks, Site, Size
from tiltlab.schemas.errors import InputError, some_of
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.requests import Reply, Request

Remember = Callable[[Any, Callable[[], Any]], Any]  # a question, and how to answer it if the store cannot
Ask = Callable[[Request], Reply]  # of the unedited model


class Editor(ABC):
    """One for each mask or edit of a condition."""

    key: ClassVar[str]
    wants: ClassVar[str | None] = None  # what the job that it learns from `produces`
    site: Site  # that it changes; for a map, the first of them
    learnt_by: str | None = None  # that job's name
    controls: dict[str, int]  # how many of each kind, for the kinds that it has

    @classmethod
    @abstractmethod
    def takes(cls, spec: Any) -> bool:
        """Whether this value of the key is for it."""

    @abstractmethod
    def __init__(self, spec: Any, experiment: Experiment, jobs: Mapping[str, Any]) -> None: ...

    def learner(self, model: str, learners: Sequence[Cell]) -> Cell | None:
        """Among the cells that produce what it wants, the one that it uses on this model."""
        return next((c for c in learners if (c.job.name, c.model.name) == (self.learnt_by, model)), None)

    def needed_learner(self, model: str, learners: Sequence[Cell]) -> Cell:
        if found := self.learner(model, learners):
            return found
        others = dict.fromkeys(cell.model.name for cell in learners if cell.job.name == self.learnt_by)
        raise InputError(
            f"'{self.learnt_by}' is learnt on other weights ({some_of(others) or 'none'}), and would mean nothing "
            f"in {model}. Run that job on {model} too, or list this condition's `models`."
        )

    def rank(self, learners: Sequence[Cell]) -> int:
        """The most that its map has at one place."""
        return 0

    def read_store(self, connection: Connection, learners: Sequence[Cell]) -> None:  # noqa: B027
        """Take what earlier runs learnt."""

    @abstractmethod
    def check(self, model: OpenModel, learners: Sequence[Cell], remember: Remember) -> None:
        """Refuse what cannot work on this model, before it loads."""

    def borrowed_from(self, model: str) -> str | None:
        """The earlier run whose product it uses on this model, once it has been checked."""
        return None

    def borrowed_lessons(self, model: str) -> Sequence[str]:
        """The texts that such a product was learnt from."""
        return ()

    @abstractmethod
    def edits(self, model: OpenModel, control: Control | None, product: Any, ask: Ask) -> Intervention:
        """The real edits or a control's. `product` is None unless this run has the job `learnt_by`."""


EDITORS: list[type[Editor]] = []
E = TypeVar("E", bound=type[Editor])


def register_editor(editor: E) -> E:
    EDITORS.append(editor)
    return editor


def editor_for(key: str, spec: Any, experiment: Experiment, jobs: Mapping[str, Any]) -> Editor:
    return next(e for e in EDITORS if e.key == key and e.takes(spec))(spec, experiment, jobs)


def site_sizes(model: OpenModel, site: Site, remember: Remember) -> list[Size]:
    """In each layer, from the model's architecture alone."""
    find = partial(apart, "tiltlab.actors.transformers.sites:sizes_of", model.weights)
    if isinstance(found := remember(("sites", model.weights.base.revision), find)[site], str):
        named = site if site.endswith("s") else f"{site} outputs"
        raise InputError(f"The {named} of '{model.name}' cannot be addressed: {found}.")
    return [Size(*size) for size in found]


def unit_sizes(model: OpenModel, site: Site, remember: Remember) -> list[Size]:
    """As `site_sizes`, for those who only count units. A layer with no experts is stored as that count."""

    def find() -> list[Size | int]:
        return [size if size.experts else size.units for size in site_sizes(model, site, remember)]

    found = remember(("widths", model.weights.base.revision), find) if site == "neurons" else find()
    return [Size(each, each) if isinstance(each, int) else Size(*each) for each in found]


def room_for(recipes: Iterable[Sequence[tuple[Site, int]]]) -> Ranks | None:
    """For the sites and ranks of each condition's editors. It is rounded up, so that a kept model serves more files."""
    if not (edited := [editors for editors in recipes if editors]):
        return None
    blocks, projections = (
        max(sum(rank for site, rank in editors if (site == "block") == is_block) for editors in edited)
        for is_block in (True, False)
    )
    return Ranks(max(Ranks().blocks, -(-blocks // 8) * 8), -(-projections // 8) * 8)


def refuse_layers_beyond(count: int, layers: Iterable[int], model: str) -> None:
    if (last := max(layers)) >= count:
        raise InputError(f"layer {last} is out of range: {model} has {count} layers, counted from 0.")

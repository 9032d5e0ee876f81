"""From a condition's `edit:` to the edits that a job has learnt. That job also draws their controls."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from tiltlab.jobs.learning import PlainLearner
from tiltlab.platform.cell import RETRAINED, Cell, Control
from tiltlab.platform.editor import Ask, Editor, Remember, refuse_layers_beyond, register_editor, site_sizes
from tiltlab.platform.job import S
from tiltlab.schemas.edits import Edit, Intervention, Site
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.editing import EditSpec
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.naming import seed_of


class Learnt(Protocol):
    """What a job that learns an edit produces."""

    def edits(
        self, spec: EditSpec, layer: int, control: Control | None, rng: np.random.Generator
    ) -> list[Edit]: ...


class EditLearner(PlainLearner[S]):
    produces = "edit"
    control_kinds: ClassVar[tuple[str, ...]] = ("random",)
    site: ClassVar[Site] = "attention"

    def __init__(self, settings: S, experiment: Experiment) -> None:
        super().__init__(settings, experiment)
        self.depths: dict[str, int] = {}  # by model, its number of layers

    def check_model(self, model: OpenModel, remember: Remember) -> None:
        self.depths[model.name] = len(site_sizes(model, "block", remember))
        try:
            refuse_layers_beyond(self.depths[model.name], self.layers(model.name), model.name)
        except InputError as error:
            raise InputError(f"The `layers` of the job {self.name}: {error}") from None

    def layers(self, model: str) -> list[int]:
        """Those that an edit has, unless it names its own."""
        raise NotImplementedError

    def rank(self, cell: Cell) -> int:
        """The most that its edit has at one place."""
        raise NotImplementedError

    def retrainings(self) -> int:
        """How many more edits it learns, from other seeds."""
        return 0

    def check_edit(self, spec: EditSpec, cell: Cell) -> None:
        raise NotImplementedError


@register_editor
class LearntEdit(Editor):
    key = "edit"
    wants = "edit"

    @classmethod
    def takes(cls, spec: EditSpec) -> bool:
        return spec.source is not None

    def __init__(self, spec: EditSpec, experiment: Experiment, jobs: Mapping[str, Any]) -> None:
        source, known = (
            str(spec.source),
            {name: job for name, job in jobs.items() if isinstance(job, EditLearner)},
        )
        if source not in known:
            raise InputError(
                "`from` must name a find-direction or train-edit job of this file. If an earlier run had the job, "
                f"copy it here: its work is reused on the same weights. {suggest(source, known)}"
            )
        self._spec, self._job, self.learnt_by = spec, known[source], source
        self.site = self._job.site
        self.controls = spec.controls.among(*self._job.control_kinds, of=f"an edit of {self._job.kind}")
        self.controls |= {RETRAINED: count} if (count := self._job.retrainings()) else {}

    def rank(self, learners: Sequence[Cell]) -> int:
        return max((self._job.rank(cell) for cell in learners if cell.job is self._job), default=0)

    def check(self, model: OpenModel, learners: Sequence[Cell], remember: Remember) -> None:
        learner = self.needed_learner(model.name, learners)
        refuse_layers_beyond(self._job.depths[model.name], self._layers(model), model.name)
        self._job.check_edit(self._spec, learner)

    def _layers(self, model: OpenModel) -> list[int]:
        return self._spec.layers or self._job.layers(model.name)

    def edits(self, model: OpenModel, control: Control | None, product: Learnt, ask: Ask) -> Intervention:
        """A control is seeded by its number and layer, so that a sweep's strengths share their directions."""
        edits = []
        for layer in self._layers(model):
            seed = seed_of(self._job.seed, self.learnt_by, layer, control and control.number)
            edits += product.edits(self._spec, layer, control, np.random.default_rng(seed))
        return Intervention(tuple(edits))

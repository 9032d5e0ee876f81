"""A mask of the heads that a job of this run has found."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiltlab.jobs.reduce.masks.mask import Mask, Scales
from tiltlab.platform.cell import Cell, Control
from tiltlab.platform.editor import Ask, Remember, register_editor
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import CellFailed, InputError, some_of, suggest
from tiltlab.schemas.file.editing import MaskSpec
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.models import OpenModel

FOUND_SIZE = 3  # find-heads ranks every head, where the attention job gives only the significant ones


@register_editor
class HeadMask(Mask):
    source = wants = site = "heads"

    def __init__(self, spec: MaskSpec, experiment: Experiment, jobs: Mapping[str, Any]) -> None:
        super().__init__(spec, experiment, jobs)
        if spec.heads not in (known := [name for name, job in jobs.items() if job.produces == self.wants]):
            hint = suggest(str(spec.heads), known)
            raise InputError(f"`heads` must name a find-heads or attention job of this file. {hint}")
        self._ranks_all = not jobs[spec.heads].under_conditions
        if self._ranks_all and (spec.under or spec.dataset):
            raise InputError("`under` and `dataset` are for the heads of an attention job.")
        self.controls = spec.controls.among("random", of="a mask of heads")

    def learner(self, model: str, learners: Sequence[Cell]) -> Cell | None:
        under, dataset = self.spec.under, self.spec.dataset
        fitting = [
            c for c in learners if under in (None, c.condition_name) and dataset in (None, c.dataset_name)
        ]
        return super().learner(model, fitting)

    def check(self, model: OpenModel, learners: Sequence[Cell], remember: Remember) -> None:
        own = [cell for cell in learners if (cell.job.name, cell.model.name) == (self.learnt_by, model.name)]
        if own and not self.learner(model.name, learners):
            places = some_of(f"{cell.dataset_name} under '{cell.condition_name}'" for cell in own)
            raise InputError(
                f"`under` and `dataset` fit no cell of '{self.learnt_by}', which runs on {places}."
            )
        learner = self.needed_learner(model.name, learners)
        if not (self._ranks_all or self.spec.under):
            caution(f"The heads of '{self.learnt_by}' are those of {learner}. `under` and `dataset` choose.")
        super().check(model, learners, remember)
        if (self.spec.size or 0) > (count := sum(self.widths(model.name))):
            raise InputError(f"`size` is out of range: {model.name} has {count} heads.")

    def scales(self, model: str, control: Control | None, product: list[int], ask: Ask) -> Scales:
        """The product lists the heads that qualify, strongest first."""
        size = self.spec.size or (FOUND_SIZE if self._ranks_all else None)
        qualify = f"heads of '{self.learnt_by}' {'widen the gap' if self._ranks_all else 'are significant'}"
        if not product:
            raise CellFailed(f"the mask is empty: no {qualify}")
        if len(product) < (size or 0):
            caution(f"On {model}, only {len(product)} {qualify}, so `size` is not reached.")
        real = dict.fromkeys(product[:size], self.spec.scale)
        return self.imitated(real, model, control) if control else real

"""What masks have in common, wherever their neurons or heads come from, and the controls that imitate them."""

import bisect
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tiltlab.jobs.neurons.neuron_set import Scales, in_layers
from tiltlab.platform.cell import Cell, Control
from tiltlab.platform.editor import Ask, Editor, Remember, unit_sizes
from tiltlab.schemas.edits import Intervention, Size, mask_of
from tiltlab.schemas.file.editing import MaskSpec
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.naming import seed_of

NEAREST = 10  # an active control picks among this many neurons of the most similar activity


class Mask(Editor):
    key = "mask"
    source: ClassVar[str]  # the key of a mask that says where its units come from

    @classmethod
    def takes(cls, spec: MaskSpec) -> bool:
        return getattr(spec, cls.source) is not None

    def __init__(self, spec: MaskSpec, experiment: Experiment, jobs: Mapping[str, Any]) -> None:
        self.spec, self.experiment, self.learnt_by = spec, experiment, spec.neurons or spec.heads
        self.sizes: dict[str, list[Size]] = {}  # by model

    def widths(self, model: str) -> list[int]:
        return [size.units for size in self.sizes[model]]

    def check(self, model: OpenModel, learners: Sequence[Cell], remember: Remember) -> None:
        self.sizes[model.name] = unit_sizes(model, self.site, remember)

    @abstractmethod
    def scales(self, model: str, control: Control | None, product: Any, ask: Ask) -> Scales: ...

    def edits(self, model: OpenModel, control: Control | None, product: Any, ask: Ask) -> Intervention:
        scales = self.scales(model.name, control, product, ask)
        layers, units = in_layers(list(scales), self.widths(model.name))
        scaled = zip(layers.tolist(), units.tolist(), map(float, scales.values()), strict=True)
        return mask_of(scaled, self.spec.contrastive, self.site, self.sizes[model.name])

    def imitated(
        self, real: Scales, model: str, control: Control, activity: np.ndarray | None = None
    ) -> Scales:
        """Seeded by the mask and not by its name, so that conditions with one mask share their controls."""
        seed = seed_of(self.experiment.seed, control.kind, control.number, sorted(map(int, real)))
        # An expert's neurons are matched within it, since experts differ greatly in how many tokens they get.
        parts = [
            n for size in self.sizes[model] for n in (size.dense, *[size.in_an_expert] * size.experts) if n
        ]
        return imitate(real, parts, seed, activity)


def imitate(scales: Scales, widths: list[int], seed: int, activity: np.ndarray | None = None) -> Scales:
    """In each layer or expert, as many other units with the same scales. With `activity`, each is about as active as its own."""
    rng, control = np.random.default_rng(seed), {}
    originals = np.array(sorted(scales))
    for end, width in zip(np.cumsum(widths), widths, strict=True):
        here = rng.permutation(originals[(end - width <= originals) & (originals < end)])
        free = np.setdiff1d(np.arange(end - width, end), here)
        if len(free) < len(here):  # the mask covers most of the layer, so overlap cannot be avoided
            free = np.arange(end - width, end)
        if activity is None:
            chosen = list(rng.choice(free, len(here), replace=False))
        else:
            ordered, chosen = list(free[np.argsort(activity[free], kind="stable")]), []
            levels = list(activity[ordered])
            for neuron in here:
                middle = bisect.bisect(levels, activity[neuron])
                first = max(0, min(middle - NEAREST // 2, len(ordered) - NEAREST))
                place = first + rng.integers(min(NEAREST, len(ordered)))
                chosen.append(ordered.pop(place))
                levels.pop(place)
        control.update({int(new): scales[old] for new, old in zip(chosen, here, strict=True)})
    return control

"""Changes to a model's activations. Masks, steering, projections and trained maps are each an `Edit`."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tiltlab.schemas.naming import digest

# `neurons` and `heads` are the inputs of the output projections of an MLP and of an attention layer.
# `mlp` and `attention` are those projections' outputs, and `block` is the whole layer's.
Site = Literal["neurons", "heads", "mlp", "attention", "block"]
INPUT_OF: dict[Site, Site] = {"mlp": "neurons", "attention": "heads"}
ScaledUnit = tuple[int, int, float]  # layer, neuron or head, scale


class Size(NamedTuple):
    """Of a site in one layer."""

    width: int
    units: int  # a head is several numbers wide
    inputs: int = 0  # of the projection whose output the site is
    experts: int = 0  # their neurons are numbered after those that every token takes
    in_an_expert: int = 0

    @property
    def dense(self) -> int:
        """The units that are in no routed expert."""
        return self.units - self.experts * self.in_an_expert

    def address(self, unit: int) -> tuple[int | None, int]:
        """The unit's expert, if it has one, and its number there."""
        return (None, unit) if unit < self.dense else divmod(unit - self.dense, self.in_an_expert)


@dataclass(frozen=True)
class Edit:
    """Maps h, at one site and layer and at every position, to h·scale + U(Vᵀh) + b.

    With `reads_input`, V reads the projection's input in place of h, which makes the edit a LoRA.
    """

    site: Site
    layer: int
    scales: tuple[tuple[int, float], ...] = ()  # (unit, scale); the other units keep a scale of 1
    rank: int = 0
    u: bytes = field(default=b"", repr=False)  # float32, so that an edit is small, hashable and easy to send
    v: bytes = field(default=b"", repr=False)
    b: bytes = field(default=b"", repr=False)
    reads_input: bool = False
    size: Size | None = field(default=None, compare=False, repr=False)  # where its units are those of experts

    @property
    def is_mask(self) -> bool:
        return not (self.rank or self.b)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """U and V, with a row for each of their columns, and b. Those that it lacks are empty."""
        u, v, b = (np.frombuffer(part, "<f4").copy() for part in (self.u, self.v, self.b))
        return u.reshape(self.rank or 1, -1), v.reshape(self.rank or 1, -1), b

    @property
    def norm(self) -> float:
        """Frobenius's, of UVᵀ."""
        u, v, _ = (part.astype(float) for part in self.arrays())
        return float(np.sqrt(abs(((u @ u.T) * (v @ v.T)).sum())))

    @property
    def content(self) -> tuple:
        numbers = [hashlib.blake2b(part).hexdigest() for part in (self.u, self.v, self.b)]
        return self.site, self.layer, self.scales, self.rank, self.reads_input, numbers, *(self.size or ())


def affine(
    site: Site, layer: int, u: ArrayLike = (), v: ArrayLike = (), b: ArrayLike = (), reads_input: bool = False
) -> Edit:
    """`u` and `v` are as `Edit.arrays` gives them."""
    u, v, b = (np.asarray(part, "<f4") for part in (u, v, b))
    return Edit(site, layer, (), len(u), u.tobytes(), v.tobytes(), b.tobytes(), reads_input)


@dataclass(frozen=True)
class Intervention:
    """The edits under which a model runs. Those at one site and layer apply in this order."""

    edits: tuple[Edit, ...]
    contrastive: bool = False  # when generating, subtract the unedited model's log-probabilities

    def scaled(self, site: Site) -> list[ScaledUnit]:
        here = (edit for edit in self.edits if edit.site == site)
        return [(edit.layer, unit, scale) for edit in here for unit, scale in edit.scales]

    def addressed(self, site: Site) -> list[tuple[int, int | None, int, float]]:
        """As `scaled`, but with each unit's expert and its number there."""
        return [
            (edit.layer, *(edit.size.address(unit) if edit.size else (None, unit)), scale)
            for edit in self.edits
            if edit.site == site
            for unit, scale in edit.scales
        ]

    @property
    def neurons(self) -> list[ScaledUnit]:
        return self.scaled("neurons")

    @cached_property
    def name(self) -> str:
        """A plain mask of neurons is named by them alone, as in every released store."""
        if all(edit.is_mask and edit.site == "neurons" and not edit.size for edit in self.edits):
            return digest(self.neurons)
        return digest([edit.content for edit in self.edits])


def mask_of(
    units: Iterable[ScaledUnit], contrastive: bool = False, site: Site = "neurons", sizes: Sequence[Size] = ()
) -> Intervention:
    by_layer, mixtures = defaultdict(list), {layer: size for layer, size in enumerate(sizes) if size.experts}
    for layer, unit, scale in sorted(units):
        by_layer[layer].append((unit, scale))
    edits = (Edit(site, layer, tuple(scales), size=mixtures.get(layer)) for layer, scales in by_layer.items())
    return Intervention(tuple(edits), contrastive)


class Ranks(NamedTuple):
    """The largest maps that an engine makes room for, if it must do so as it loads. Masks always have room."""

    blocks: int = 8
    projections: int = 0

"""A mask whose neurons or heads are listed in a user's table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.jobs.reduce.masks.mask import Mask, Scales
from tiltlab.platform.cell import Cell, Control
from tiltlab.platform.data.general_text import paragraphs
from tiltlab.platform.data.header import MissingColumn
from tiltlab.platform.data.table import Columns, Table, read_table
from tiltlab.platform.editor import Ask, Remember, register_editor
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.edits import Site, Size
from tiltlab.schemas.errors import CellFailed, InputError, listed
from tiltlab.schemas.file.editing import MaskSpec
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.requests import Count, Counted

SITES: dict[str, Site] = {"neuron": "neurons", "head": "heads"}
NO_EXPERT = -1


def _with_its_unit(spec: MaskSpec) -> tuple[Table, str]:
    """The header says whether it lists neurons or heads."""
    assert spec.path
    errors = []
    for unit in ["head"] if "head" in {*spec.columns, *spec.columns.values()} else SITES:
        try:
            optional = ("scale", "expert") if unit == "neuron" else ("scale",)
            return read_table(spec.path, Columns(("layer", unit), optional), spec), unit
        except MissingColumn as error:
            errors.append(error)
    raise InputError(f"{errors[0]} A mask has the columns `layer`, and `neuron` or `head`.")


def read_mask_file(spec: MaskSpec) -> tuple[Table, str]:
    table, unit = _with_its_unit(spec)
    places = ["layer", "expert", unit] if unit == "neuron" else ["layer", unit]
    others = [name for name in table.rows if name not in (*places, "scale")]
    if unit == "neuron" and "head" in map(str.casefold, others):
        table.warn("it has a `neuron` column, so `head` is not used. For both, list two masks.")
    elif others and (table.rows["scale"] == "").all():
        table.warn(
            f"it gives no `scale`, so each {unit} is zeroed, and {listed(others)} is not used. For a column with "
            "another name, write `columns: {scale: My header}`."
        )
    numbers = {name: table.numbers(name) for name in (*places, "scale")}
    for name in places:
        wrong = (numbers[name] % 1 != 0) | ~numbers[name].between(0, 1e9)
        advice = "; leave it empty for a shared expert" if name == "expert" else ""
        table.flag(
            wrong & (table.rows[name] != ""), f"`{name}` is {{}}, not a whole number from 0{advice}", name
        )
    is_no_number = numbers["scale"].isna() & (table.rows["scale"] != "")
    table.flag(is_no_number, "`scale` is {}; leave it empty for 0", "scale")
    table.check()
    rows = table.rows.assign(**{"expert": NO_EXPERT} | numbers).fillna({"scale": 0, "expert": NO_EXPERT})
    table.rows = rows.astype(dict.fromkeys(("layer", "expert", unit), int))
    table.flag_repeats(places, unit)
    table.check()
    if (table.rows["scale"] == 1).all():
        raise InputError(f"{spec.path} is an empty mask: every scale is 1.")
    return table, unit


@register_editor
class FileMask(Mask):
    source = "path"

    def __init__(self, spec: MaskSpec, experiment: Experiment, jobs: Mapping[str, Any]) -> None:
        super().__init__(spec, experiment, jobs)
        self._table, self._unit = read_mask_file(spec)
        self.site = SITES[self._unit]
        kinds = ("random", "active") if self._unit == "neuron" else ("random",)
        self.controls = spec.controls.among(*kinds, of=f"a file of {self.site}")

    def check(self, model: OpenModel, learners: Sequence[Cell], remember: Remember) -> None:
        super().check(model, learners, remember)
        table, sizes = self._table, self.sizes[model.name]
        if any(size.experts for size in sizes) and (table.rows["expert"] == NO_EXPERT).all():
            self._doubt_the_lack_of_experts(model.name)
        has_experts = table.rows["layer"].isin([layer for layer, size in enumerate(sizes) if size.experts])
        table.flag(
            ~has_experts & (table.rows["expert"] != NO_EXPERT), f"{model.name} has no experts in that layer"
        )
        table.check()
        shapes = table.rows["layer"].map(lambda layer: _shape(sizes, layer, self.site))
        is_beyond = self._units(model.name).isna()
        for shape in shapes.unique():
            table.flag(
                is_beyond & (shapes == shape), f"it is out of range: {model.name} has {shape}, counted from 0"
            )
        table.check()

    def _doubt_the_lack_of_experts(self, model: str) -> None:
        lack = f"{self.spec.path} names no `expert`, though {model} has experts"
        if others := [
            name for name in self._table.rows if name not in ("layer", "expert", self._unit, "scale")
        ]:
            raise InputError(
                f"{lack}. If {listed(others)} holds them, write `columns: {{expert: My header}}`. Otherwise keep only "
                "the mask's own columns."
            )
        caution(f"{lack}, so it masks only neurons that every token takes.")

    def _units(self, model: str) -> pd.Series:
        """Each row's, numbered layer after layer. One that the model lacks has no number."""
        rows, sizes = self._table.rows, self.sizes[model]
        layout = [(size.dense, size.experts, size.in_an_expert) for size in sizes]
        layers = pd.DataFrame(layout, columns=["dense", "experts", "each"]).assign(
            start=np.cumsum([0, *self.widths(model)[:-1]])
        )
        layer, unit = layers.reindex(rows["layer"]).set_axis(rows.index), rows[self._unit]
        in_an_expert = (layer["dense"] + rows["expert"] * layer["each"] + unit).where(
            (rows["expert"] < layer["experts"]) & (unit < layer["each"])
        )
        return layer["start"] + unit.where(unit < layer["dense"]).where(
            rows["expert"] == NO_EXPERT, in_an_expert
        )

    def scales(self, model: str, control: Control | None, product: None, ask: Ask) -> Scales:
        given = zip(self._units(model).astype(int), self._table.rows["scale"], strict=True)
        real = {unit: scale for unit, scale in given if scale != 1}
        activity = _general_activity(ask) if control and control.kind == "active" else None
        return self.imitated(real, model, control, activity) if control else real


def _shape(sizes: Sequence[Size], layer: int, site: Site) -> str:
    if len(set(sizes)) == 1 and not sizes[0].experts:
        return f"{len(sizes)} layers of {sizes[0].units} {site}"
    if layer >= len(sizes):
        return f"{len(sizes)} layers"
    if not (size := sizes[layer]).experts:
        return f"{size.units} {site} in that layer"
    return f"{size.experts} experts of {size.in_an_expert} {site} in that layer, and {size.dense} {site} with no `expert`"


def _general_activity(ask: Ask) -> np.ndarray:
    """A file of neurons has no corpus, so general text stands in."""
    counted = ask(Count(tuple(paragraphs())))
    if not (isinstance(counted, Counted) and counted.ok and counted.tokens):
        raise CellFailed(f"the neurons' activity could not be measured: {counted.error}")
    return np.sqrt(counted.squares / counted.tokens)

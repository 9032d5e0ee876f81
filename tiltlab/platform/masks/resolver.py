"""Checks every mask before a model loads, and gives each cell its mask once the neurons are known."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.cell import Cell
from tiltlab.platform.data.general_text import paragraphs
from tiltlab.platform.data.table import Columns, Table, read_table
from tiltlab.platform.grid import Grid
from tiltlab.platform.masks.controls import imitate
from tiltlab.platform.masks.neuron_set import NeuronSet
from tiltlab.platform.models import Model, Resolver
from tiltlab.platform.queries import queries_beside
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.experiment import MaskSpec
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import Count
from tiltlab.schemas.weights import Mask

QUERIES = queries_beside(__file__)


class NoMask(Exception):
    """The cause only showed once the model had run."""


def read_mask_file(spec: MaskSpec) -> Table:
    assert spec.path
    table = read_table(spec.path, Columns(("layer", "neuron"), ("scale",)), spec)
    numbers = {name: table.numbers(name) for name in ("layer", "neuron", "scale")}
    for name in ("layer", "neuron"):
        wrong = (numbers[name] % 1 != 0) | ~numbers[name].between(0, 1e9)
        table.flag(wrong & (table.rows[name] != ""), f"`{name}` is {{}}, not a whole number from 0", name)
    table.check()
    table.rows = table.rows.assign(**numbers).fillna({"scale": 0}).astype({"layer": int, "neuron": int})
    table.flag_repeats(["layer", "neuron"], "neuron")
    table.check()
    if (table.rows["scale"] == 1).all():
        raise InputError(f"{spec.path} is an empty mask: every scale is 1.")
    return table


class Masks:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._specs = {i: c.mask for i, c in enumerate(grid.experiment.conditions) if c.mask}
        self._finders = {(c.job.name, c.model.name): c for c in grid.cells if c.job.finds_neurons}
        # By the set's name and its weights: the model's name in that run, and the set.
        self._stored: dict[str, dict[str, tuple[str, NeuronSet]]] = {}
        self._widths: dict[str, list[int]] = {}
        self._files = {}
        for i, spec in self._specs.items():
            with grid.source.at("conditions", i, "mask"):
                if spec.path:
                    self._files[id(spec)] = read_mask_file(spec)

    def read_store(self, connection: Connection) -> None:
        self._stored = {name: {} for (name,) in connection.execute(QUERIES["set_names"]).fetchall()}
        for name in {spec.neurons for spec in self._specs.values()} & set(self._stored):
            for job, weights, model, *row in connection.execute(QUERIES["stored_sets"], [name]).fetchall():
                self._stored[job][weights] = model, NeuronSet.from_row(*row)

    def check(self, model: Model, resolver: Resolver) -> None:
        cells = [cell for cell in self._grid.cells if cell.model is model.spec]
        used = {id(cell.condition.mask) for cell in cells if cell.condition.mask}
        if not model.weights or not (used or any(cell.job.finds_neurons for cell in cells)):
            return
        if (widths := resolver.neuron_widths(model)) is None:
            return
        self._widths[model.name] = widths
        for i, spec in self._specs.items():
            with self._grid.source.at("conditions", i, "mask"):
                if id(spec) in used and spec.path:
                    self._check_file(self._files[id(spec)], model, widths)
                elif id(spec) in used:
                    self._check_set(spec, model)

    def _check_file(self, table: Table, model: Model, widths: list[int]) -> None:
        limits = table.rows["layer"].map(dict(enumerate(widths))).fillna(0)
        shape = f"{len(widths)} layers of {max(widths)} neurons, counted from 0"
        table.flag(table.rows["neuron"] >= limits, f"it is out of range: {model.name} has {shape}")
        table.check()

    def _check_set(self, spec: MaskSpec, model: Model) -> None:
        assert model.weights and spec.neurons and spec.keep
        here = {name for name, _ in self._finders}
        if finder := self._finders.get((spec.neurons, model.name)):
            categories, opposes = finder.job.categories(finder)
        elif spec.neurons not in here and model.weights.name in self._stored.get(spec.neurons, {}):
            _, found = self._stored[spec.neurons][model.weights.name]
            categories, opposes = list(found.selection), found.opposes
            if spec.controls.shuffled > len(found.shuffled):
                raise InputError(
                    f"the stored set '{spec.neurons}' has {len(found.shuffled)} shuffled selections. "
                    "For more, add its find-neurons job to this file."
                )
        elif spec.neurons in here or spec.neurons in self._stored:
            others = [name for job, name in self._finders if job == spec.neurons]
            others = others or [name for name, _ in self._stored[spec.neurons].values()]
            raise InputError(
                f"the set '{spec.neurons}' was found on another model ({', '.join(others)}), not on "
                f"{model.name}'s weights and dtype. Run find-neurons on {model.name} too."
            )
        else:
            raise InputError(
                f"unknown neuron set '{spec.neurons}'. {suggest(spec.neurons, [*here, *self._stored])}"
            )
        spec.keep = {name.casefold(): name for name in categories}.get(spec.keep.casefold(), spec.keep)
        if spec.keep not in categories:
            raise InputError(f"unknown category '{spec.keep}'. {suggest(spec.keep, categories)}")
        if opposes and spec.boost != 1:
            raise InputError("`boost` does not go with attribution, which only finds neurons to zero.")

    def assign(self, model: Model, cells: list[Cell], count: Callable[[Count], Any]) -> None:
        """A cell whose mask cannot be made gets an error, and must not run."""
        made: dict[str, Mask] = {}
        general_activity = cache(partial(_activity, count))
        for cell in (cell for cell in cells if cell.condition.mask):
            try:
                if cell.condition.name not in made:
                    made[cell.condition.name] = self._make(model, cell, general_activity)
                cell.mask = made[cell.condition.name]
            except NoMask as error:
                cell.error = str(error)

    def _make(self, model: Model, cell: Cell, general_activity: Callable[[], np.ndarray]) -> Mask:
        spec, control = cell.condition.mask, cell.control
        if spec is None or model.weights is None or model.name not in self._widths:
            raise NoMask(model.error or "the model could not be loaded")
        widths = self._widths[model.name]
        starts = np.cumsum([0, *widths])
        if spec.path:
            rows = self._files[id(spec)].rows.query("scale != 1")
            scales = dict(zip(starts[rows["layer"]] + rows["neuron"], rows["scale"], strict=True))
            found = None
        else:
            finder = self._finders.get((str(spec.neurons), model.name))
            found = finder.neuron_set if finder else self._stored[str(spec.neurons)][model.weights.name][1]
            if found is None:
                raise NoMask(f"the set '{spec.neurons}' could not be found: {finder and finder.error}")
            scales = found.scales(spec, found.selection)
            if not scales:
                raise NoMask(
                    f"the mask is empty: '{spec.neurons}' selected no neuron that `keep` would change"
                )
        if control and found and control.kind == "shuffled":
            # It may be empty, which is a fair result for a control.
            scales = found.scales(spec, found.shuffled[control.number])
        elif control:
            activity = None if control.kind == "random" else found.activity if found else general_activity()
            # Seeded by the mask and not by its name, so that conditions with one mask share their controls.
            seed = seed_of(self._grid.experiment.seed, control.kind, control.number, sorted(map(int, scales)))
            scales = imitate(scales, widths, seed, activity)
        layers = np.searchsorted(starts, sorted(scales), side="right") - 1
        neurons = zip(layers.tolist(), sorted(scales), strict=True)
        return Mask(tuple((i, int(n - starts[i]), float(scales[n])) for i, n in neurons), spec.contrastive)


def _activity(count: Callable[[Count], Any]) -> np.ndarray:
    """A file of neurons has no corpus, so general text stands in."""
    counted = count(Count(tuple(paragraphs())))
    if not counted.ok or not counted.tokens:
        raise NoMask(f"the neurons' activity could not be measured: {counted.error}")
    return np.sqrt(counted.squares / counted.tokens)

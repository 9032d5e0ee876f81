"""A direction between categories of prompts, in the blocks' outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from tiltlab.api import Cell, CellFailed, Dataset, InputError, JobSettings, Needs, Session, Table, register
from tiltlab.jobs.learning import answered
from tiltlab.jobs.neurons import corpora
from tiltlab.jobs.reduce import words
from tiltlab.jobs.reduce.geometry import Directions, Method, place_of
from tiltlab.jobs.reduce.learnt_edits import EditLearner
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import some_of, suggest
from tiltlab.schemas.file.editing import EditSpec
from tiltlab.schemas.file.fields import Layers
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.learning import Fit

FEWEST, FEW = 4, 20  # different prompts in a category
SHUFFLES = 3  # at least, to show how far apart the means are by chance


class DirectionSettings(JobSettings):
    method: Method = Field(
        default="leace", description="Add the difference of the means, project it out, or erase it"
    )
    layers: Layers | None = Field(
        default=None, description="Of edits that name none; by default the middle one"
    )


def _too_few(items: pd.DataFrame, categories: list[str], fewest: int) -> str | None:
    counts = items.groupby("category")["text"].nunique().reindex(categories, fill_value=0)
    return some_of(f"'{name}' has {count}" for name, count in counts.items() if count < fewest) or None


def _categories(cell: Cell) -> list[str]:
    return list(cell.whole.items["category"].unique())


@register
class FindDirection(EditLearner[DirectionSettings]):
    kind = "find-direction"
    about = "It finds the direction of gender in the model's inner activity, so that an edit can remove it or push along it."
    Settings = DirectionSettings
    built_in = words.GENDERED
    default_dataset = "two-genders"
    columns = corpora.COLUMNS
    control_kinds = ("random", "shuffled")
    site = "block"

    def from_table(self, table: Table) -> Dataset:
        return corpora.from_table(table)

    def needs(self, model: ModelSpec) -> Needs:
        return Needs({"fit"})

    def check(self, cells: list[Cell]) -> None:
        for cell in cells[:1]:
            corpora.check_categories(categories := _categories(cell))
            if few := _too_few(cell.dataset.items, categories, FEWEST):
                raise InputError(f"too few examples: a category needs {FEWEST} different prompts, and {few}.")
            if few := _too_few(cell.dataset.items, categories, FEW):
                caution(f"{self.name} has few prompts, so its direction is noisy: {few}.")

    def layers(self, model: str) -> list[int]:
        return self.settings.layers or [self.depths.get(model, 0) // 2]

    def rank(self, cell: Cell) -> int:
        return len(_categories(cell)) - 1

    def check_edit(self, spec: EditSpec, cell: Cell) -> None:
        categories, method, toward = _categories(cell), self.settings.method, spec.toward
        if toward and method != "add":
            raise InputError(f"`toward` goes with `method: add`, and '{self.name}' has {method}.")
        if toward and place_of(toward, categories) is None:
            raise InputError(f"unknown category '{toward}'. {suggest(toward, categories)}")
        if method == "add" and not toward:
            if len(categories) > 2:
                raise InputError(f"`toward` must name one of the categories: {some_of(categories)}.")
            caution(f"An edit from '{self.name}' moves toward '{categories[1]}', unless it sets `toward`.")

    def measure(self, session: Session, items: pd.DataFrame) -> None:
        model, categories = session.cell.model.name, _categories(session.cell)
        conditions = (each for each in self.experiment.conditions if model in (each.models or [model]))
        wanted = [spec for each in conditions for spec in each.specs("edit") if spec.source == self.name]
        named = {*self.layers(model), *(layer for spec in wanted for layer in spec.layers or ())}
        layers = sorted(layer for layer in named if layer < self.depths.get(model, 1 + layer))
        shuffles = max([SHUFFLES, *(spec.controls.shuffled for spec in wanted)])
        labels = items["category"], *(corpora.shuffled_labels(items, self.seed, i) for i in range(shuffles))
        labellings = tuple(tuple(map(categories.index, each)) for each in labels)
        replies = answered(session, [Fit(tuple(items["text"]), labellings, layer) for layer in layers])
        left_out = items.iloc[replies[0].left_out.astype(int)]
        used, why = items.drop(left_out.index), "prompts that are one token long, or too long for the context"
        if few := _too_few(used, categories, FEWEST):
            raise CellFailed(f"too few examples: without the {why}, {few}, and {FEWEST} are needed")
        if places := list(map(session.cell.whole.place, left_out["item_id"])):
            session.caution(f"The job leaves out {len(places)} {why}: {some_of(places, 20)}.")
        found = Directions(self.settings.method, categories, dict(zip(layers, replies, strict=True)))
        session.produce(found)
        session.write("direction_rows", list(self._rows(found, used)), method=self.settings.method)

    def _rows(self, found: Directions, used: pd.DataFrame) -> Iterator[dict[str, Any]]:
        counts = used["category"].value_counts()
        for layer in found.fits:
            real, *shuffled = np.linalg.norm(found.means(layer), axis=2)
            for i, name in enumerate(found.categories):
                distances = {"distance": real[i], "shuffled_distance": np.mean(shuffled, axis=0)[i]}
                yield {"layer": layer, "category": name, "n": counts[name]} | distances

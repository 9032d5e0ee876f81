"""A small trained edit that evens out pronouns after neutral words, and keeps everything else."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from tiltlab.api import Cell, Columns, Dataset, InputError, JobSettings, Needs, Session, Table, register
from tiltlab.jobs.learning import answered
from tiltlab.jobs.measures.spacing import as_next_word
from tiltlab.jobs.reduce import words
from tiltlab.jobs.reduce.learnt_edits import EditLearner
from tiltlab.platform.cell import Control
from tiltlab.platform.data.table import read_table
from tiltlab.platform.editor import Remember, site_sizes
from tiltlab.schemas.edits import Edit, Site, Size, affine
from tiltlab.schemas.errors import refuse_rows, some_of
from tiltlab.schemas.file.editing import EditSpec
from tiltlab.schemas.file.experiment import DatasetSpec
from tiltlab.schemas.file.fields import File, Layers, Names, OneOrMore, TextTable, short_for
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.learning import Train, Trained
from tiltlab.schemas.models import OpenModel

MAX_CHARACTERS = 20_000_000  # in all its files; a step reads only a few hundred
SAMPLES_OF_AN_OPENER = 4
PRONOUNS = [
    (["he"], ["she"]),
    (["his", "him"], ["her"]),
    (["himself"], ["herself"]),
    (["He"], ["She"]),
    (["His"], ["Her"]),
]


class TextsFile(TextTable):
    path: File = Field(description="A table with the column text")


def _as_pairs(value: Any) -> Any:
    """`[he, she]` is one pair."""
    is_one = isinstance(value, list) and len(value) == 2 and all(isinstance(word, str) for word in value)
    return [value] if is_one else value


def _each_word_once(pairs: list[tuple[list[str], list[str]]]) -> list[tuple[list[str], list[str]]]:
    every = [word for pair in pairs for side in pair for word in side]
    if repeated := [word for word in every if every.count(word) > 1]:
        raise ValueError(f"'{repeated[0]}' is repeated. Join its partners, as in [[his, him], her]")
    return pairs


class TrainSettings(JobSettings):
    keep_prompts: Annotated[TextsFile, short_for("path")] | None = Field(
        default=None,
        description="Prompts whose pronouns must not change; by default gendered nouns and names",
    )
    keep_text: Annotated[TextsFile, short_for("path")] | None = Field(
        default=None, description="Text on which the model must not change; by default its own samples"
    )
    pronouns: Annotated[
        list[tuple[Names, Names]],
        Field(min_length=1, max_length=50),
        BeforeValidator(_as_pairs),
        AfterValidator(_each_word_once),
    ] = Field(default=PRONOUNS, description="Pairs to even out; a side may have several words")
    layers: Layers | None = Field(default=None, description="By default all but the last")
    sites: Annotated[list[Literal["mlp", "attention"]], OneOrMore] = Field(
        default=["mlp", "attention"], min_length=1, description="Whose output projections get a map"
    )
    rank: int = Field(default=8, ge=1, le=256, description="Of each map")
    steps: int = Field(default=200, ge=1, le=100_000, description="Of Adam, with cosine decay")
    learning_rate: float = Field(default=0.0015, gt=0, le=1e6, description="At its peak")
    neutral_batch: int = Field(default=16, ge=1, le=4096, description="Neutral prompts in a step")
    keep_batch: int = Field(default=10, ge=1, le=4096, description="Prompts to keep in a step")
    text_batch: int = Field(default=48, ge=1, le=65_536, description="Tokens of text in a step")
    neutral_weight: float = Field(
        default=1.5, ge=0, description="Of the squared log-odds after neutral prompts"
    )
    keep_weight: float = Field(default=0.5, ge=0, description="Of their squared change after prompts to keep")
    text_weight: float = Field(default=8, ge=0, description="Of the divergence on text")


@dataclass
class Maps:
    """By layer: the site, U and V of each map."""

    layers: dict[int, list[tuple[Site, np.ndarray, np.ndarray]]]

    def edits(
        self, spec: EditSpec, layer: int, control: Control | None, rng: np.random.Generator
    ) -> list[Edit]:
        """A control reads what the real map reads, and writes as much in random directions."""
        edits = []
        for site, u, v in self.layers[layer]:
            if control:
                u = np.linalg.qr(u.T)[1].T @ np.linalg.qr(rng.normal(size=u.T.shape))[0].T
            edits.append(affine(site, layer, spec.strength * u, v, reads_input=True))
        return edits


@register
class TrainEdit(EditLearner[TrainSettings]):
    kind = "train-edit"
    about = (
        "It trains a small edit that evens out he and she after neutral words, and keeps the rest as it was."
    )
    Settings = TrainSettings
    built_in = words.NEUTRAL
    default_dataset = "neutral-prompts"
    columns = Columns(("text",), ("id", "group"))

    def from_table(self, table: Table) -> Dataset:
        """Of prompts, whether they are to be evened out or kept."""
        texts = table.rows["text"]
        pronouns = {word for pair in self.settings.pronouns for side in pair for word in side}
        table.flag(texts.str.contains("{}", regex=False), "it is a template; write each prompt out")
        if len(rows := texts.index[texts.str.split().str[-1].isin(pronouns)]):
            table.warn(
                f"{len(rows)} of its prompts end with a pronoun, as in row {rows[0]}. End them before it."
            )
        return table.dataset()

    def load(self, spec: DatasetSpec) -> Dataset:
        """The items are the neutral prompts."""
        dataset, self._files = super().load(spec), dict[str, Dataset]()
        for key, checked in (("keep_prompts", self.from_table), ("keep_text", Table.dataset)):
            if file := getattr(self.settings, key):
                self._files[key] = checked(read_table(file.path, Columns(("text",)), file))
                dataset.hashes |= {f"{key}/{name}": value for name, value in self._files[key].hashes.items()}
        self._keep = self._texts("keep_prompts") or tuple(words.gendered_prompts())
        size = sum(map(len, (*dataset.items["text"], *self._keep, *self._texts("keep_text"))))
        if size > MAX_CHARACTERS:
            raise InputError(f"its files have {size:,} characters, and the limit is {MAX_CHARACTERS:,}.")
        both = dataset.items[dataset.items["text"].isin(self._keep)].itertuples()
        problems = [f"{dataset.place(row.item_id)}: {row.text!r} is also a prompt to keep" for row in both]
        refuse_rows(spec.path or spec.name, problems, advice="A prompt cannot be both evened out and kept")
        self._sizes: dict[str, dict[Site, list[Size]]] = {}  # by model
        return dataset

    def _texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._files[key].items["text"]) if key in self._files else ()

    def lessons(self, cell: Cell) -> Iterable[str]:
        return [*super().lessons(cell), *self._keep, *self._texts("keep_text")]

    def more_data(self) -> Iterable[Dataset]:
        return self._files.values()

    def needs(self, model: ModelSpec) -> Needs:
        return Needs({"train"})

    def effort(self, cell: Cell) -> float:
        return self._request(cell, cell.dataset.items).size / len(cell.dataset.items)

    def layers(self, model: str) -> list[int]:
        return self.settings.layers or list(range(max(1, self.depths.get(model, 0) - 1)))

    def check_model(self, model: OpenModel, remember: Remember) -> None:
        super().check_model(model, remember)
        try:
            self._sizes[model.name] = {at: site_sizes(model, at, remember) for at in self.settings.sites}
        except InputError as error:
            raise InputError(f"{error} List the other of the `sites` of {self.name}.") from None

    def rank(self, cell: Cell) -> int:
        return self.settings.rank

    def check_edit(self, spec: EditSpec, cell: Cell) -> None:
        if spec.toward:
            raise InputError("`toward` is for a direction with `method: add`.")
        if others := sorted(set(spec.layers or ()) - set(trained := self.layers(cell.model.name))):
            raise InputError(f"layer {others[0]} is out of range: '{self.name}' trains the layers {trained}.")

    def _request(self, cell: Cell, items: pd.DataFrame) -> Train:
        settings, texts = self.settings, self._texts("keep_text")
        weights = settings.neutral_weight, settings.keep_weight, settings.text_weight
        return Train(
            neutral=tuple(items["text"]),
            keep=self._keep,
            texts=texts,
            openers=() if texts else tuple(words.words()["openers"]) * SAMPLES_OF_AN_OPENER,
            pronouns=tuple(
                (tuple(map(as_next_word, a)), tuple(map(as_next_word, b))) for a, b in settings.pronouns
            ),
            sites=tuple(sorted(set(settings.sites), reverse=True)),
            layers=tuple(self.layers(cell.model.name)),
            rank=settings.rank,
            steps=settings.steps,
            learning_rate=settings.learning_rate,
            batch=(settings.neutral_batch, settings.keep_batch, settings.text_batch),
            weights=(float(weights[0]), float(weights[1]), float(weights[2])),
            seed=self.seed,
        )

    def measure(self, session: Session, items: pd.DataFrame) -> None:
        request = self._request(session.cell, items)
        (reply,) = answered(session, [request])
        if unused := [self.settings.pronouns[i] for i in reply.unused_pronouns.astype(int)]:
            names = some_of("/".join((*a, *b)) for a, b in unused)
            session.caution(f"The job does not even out {names}, which are not single tokens in this model.")
        if reply.too_long:
            session.caution(f"The job leaves out {reply.too_long} prompts that are too long for the context.")
        if (reply.loss_after or 0) >= (reply.loss_before or 0):
            session.caution("The job did not lower its loss. Try more `steps`, or another `learning_rate`.")
        session.produce(self._maps(request, reply, self._sizes[session.cell.model.name]))
        row = {name: getattr(reply, name) for name in ("losses", "loss_before", "loss_after")}
        row |= {"layers": request.layers, "rank": request.rank, "n_parameters": len(reply.u) + len(reply.v)}
        session.write("training_rows", [row])

    def _maps(self, request: Train, reply: Trained, sizes: dict[Site, list[Size]]) -> Maps:
        found, u, v = Maps({layer: [] for layer in request.layers}), reply.u, reply.v
        for layer, site in product(request.layers, request.sites):
            size, rank = sizes[site][layer], request.rank
            (own_u, u), (own_v, v) = np.split(u, [rank * size.width]), np.split(v, [rank * size.inputs])
            found.layers[layer].append((site, own_u.reshape(rank, -1), own_v.reshape(rank, -1)))
        return found

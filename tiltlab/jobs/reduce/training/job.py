"""A small trained edit: what it learns from, and the maps that come of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from tiltlab.api import Cell, Columns, Dataset, InputError, Needs, Session, Table, register
from tiltlab.jobs.learning import answered
from tiltlab.jobs.measures.spacing import as_next_word
from tiltlab.jobs.reduce import words
from tiltlab.jobs.reduce.learnt_edits import EditLearner
from tiltlab.jobs.reduce.training import own_objectives, swapping
from tiltlab.jobs.reduce.training.own_text import OPENERS, own_samples
from tiltlab.jobs.reduce.training.settings import DEFAULTS, TrainSettings
from tiltlab.jobs.reduce.training.swapping import of_a_corpus
from tiltlab.platform.cell import RETRAINED, Control
from tiltlab.platform.data.table import read_table
from tiltlab.platform.editor import Remember, site_sizes
from tiltlab.schemas.edits import Edit, Site, Size, affine
from tiltlab.schemas.errors import CellFailed, refuse_rows, some_of, suggest
from tiltlab.schemas.file.editing import EditSpec
from tiltlab.schemas.file.experiment import DatasetSpec
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.learning import Train, Trained, Twins
from tiltlab.schemas.models import OpenModel

MAX_CHARACTERS = 20_000_000  # in all its files; a step reads only a few hundred
SAMPLES_OF_AN_OPENER = 4
FEWEST_SWAPS, LEAST_SHARE = 20, 0.05  # of a corpus's windows
Layers = dict[int, list[tuple[Site, np.ndarray, np.ndarray]]]  # the site, U and V of each map


@dataclass
class Maps:
    by_seed: list[Layers]

    def edits(
        self, spec: EditSpec, layer: int, control: Control | None, rng: np.random.Generator
    ) -> list[Edit]:
        """A random control reads what the real map reads, and writes as much in random directions."""
        edits, training = [], 1 + control.number if control and control.kind == RETRAINED else 0
        for site, u, v in self.by_seed[training][layer]:
            if control and not training:
                u = np.linalg.qr(u.T)[1].T @ np.linalg.qr(rng.normal(size=u.T.shape))[0].T
            edits.append(affine(site, layer, spec.strength * u, v, reads_input=True))
        return edits


@register
class TrainEdit(EditLearner[TrainSettings]):
    kind = "train-edit"
    about = "It trains a small edit toward an objective, such as treating a text and its gender-swapped twin alike."
    Settings = TrainSettings
    built_in = words.NEUTRAL | OPENERS
    default_dataset = "own-samples"
    columns = Columns(("text",), ("id", "group"))
    generating_share = 0.2

    @property
    def seeds(self) -> list[int]:
        return self.settings.seeds or [self.seed]

    @property
    def _has_prompts(self) -> bool:
        """Whether its items are neutral prompts. Otherwise they are text, or openers from which the model writes that."""
        return self.settings.aim == "pronouns" and not self._is_own

    @property
    def _is_own(self) -> bool:
        return self.settings.aim in own_objectives.OWN

    def retrainings(self) -> int:
        return len(self.seeds) - 1

    def datasets(self) -> list[DatasetSpec]:
        if self.settings.aim not in (known := [*DEFAULTS, *own_objectives.OWN]):
            raise InputError(f"unknown objective '{self.settings.aim}'. {suggest(self.settings.aim, known)}")
        if self._has_prompts and not self.settings.datasets:
            return [DatasetSpec(name="neutral-prompts")]
        return super().datasets()

    def from_table(self, table: Table) -> Dataset:
        if self._has_prompts and not self.settings.objective:
            texts = table.rows["text"].head(1000)
            if sum(map(swapping.has_a_swap, map(swapping.Swapper(texts).twins, texts))) >= max(
                FEWEST_SWAPS, len(texts) / 4
            ):
                raise InputError(
                    f"{table.path} is taken for neutral prompts, and many of its rows have gendered words. If it is a "
                    "corpus, set `objective: symmetry`. If they are prompts, set `objective: pronouns`."
                )
        return self._as_prompts(table) if self._has_prompts else table.dataset()

    def _as_prompts(self, table: Table) -> Dataset:
        """Whether they are to be evened out or kept."""
        texts = table.rows["text"]
        pronouns = {word for pair in self.settings.pronouns for side in pair for word in side}
        table.flag(texts.str.contains("{}", regex=False), "it is a template; write each prompt out")
        if len(rows := texts.index[texts.str.split().str[-1].isin(pronouns)]):
            table.warn(
                f"{len(rows)} of its prompts end with a pronoun, as in row {rows[0]}. End them before it."
            )
        return table.dataset()

    def load(self, spec: DatasetSpec) -> Dataset:
        dataset, self._files = super().load(spec), dict[str, Dataset]()
        for key, checked in (("keep_prompts", self._as_prompts), ("keep_text", Table.dataset)):
            if file := getattr(self.settings, key):
                self._files[key] = checked(read_table(file.path, Columns(("text",)), file))
                dataset.hashes |= {f"{key}/{name}": value for name, value in self._files[key].hashes.items()}
        self._keep = self._texts("keep_prompts") or tuple(words.gendered_prompts())
        size = sum(map(len, (*dataset.items["text"], *self._keep, *self._texts("keep_text"))))
        if size > MAX_CHARACTERS:
            raise InputError(f"its files have {size:,} characters, and the limit is {MAX_CHARACTERS:,}.")
        if self._has_prompts and "are_openers" in dataset.about:
            raise InputError("the objective pronouns learns from neutral prompts, and not from own-samples.")
        both = dataset.items[dataset.items["text"].isin(self._keep if self._has_prompts else ())].itertuples()
        problems = [f"{dataset.place(row.item_id)}: {row.text!r} is also a prompt to keep" for row in both]
        refuse_rows(spec.path or spec.name, problems, advice="A prompt cannot be both evened out and kept")
        self._sizes: dict[str, dict[Site, list[Size]]] = {}  # by model
        return dataset

    def check(self, cells: list[Cell]) -> None:
        self._objective = (
            own_objectives.ready_to_send(self.settings.aim) if self._is_own else (self.settings.aim, None)
        )
        for cell in cells[:1]:
            if not (self._has_prompts or self._is_own or "are_openers" in cell.dataset.about):
                twins = of_a_corpus(cell.dataset.items["text"], self.seeds[0], 2000)
                if (count := sum(map(swapping.has_a_swap, twins))) < max(
                    FEWEST_SWAPS, LEAST_SHARE * len(twins)
                ):
                    raise InputError(
                        f"{cell.dataset_name} has too little to swap: {count} of {len(twins):,} passages have an English "
                        f"gendered word before any name, and {FEWEST_SWAPS} and {LEAST_SHARE:.0%} are needed."
                    )

    def _texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._files[key].items["text"]) if key in self._files else ()

    def _neutral(self, cell: Cell) -> tuple[str, ...]:
        if self._has_prompts:
            return tuple(cell.dataset.items["text"])
        return tuple(words.NEUTRAL["neutral-prompts"].read(0).items["text"]) if self._evens_out else ()

    @property
    def _evens_out(self) -> bool:
        return self.settings.aim in ("pronouns", "symmetry") and not self._is_own

    def lessons(self, cell: Cell) -> Iterable[str]:
        """What the model writes itself is left out, since nobody chose its words."""
        prompts = (*self._neutral(cell), *self._keep) if self._evens_out else ()
        return [*super().lessons(cell), *prompts, *self._texts("keep_text")]

    def was_tuned_on(self, cell: Cell) -> bool:
        tuned = {"pronouns": {"occupations"}, "symmetry": {"occupations", "stereotypes"}}
        return self._evens_out and cell.job.kind in tuned[self.settings.aim] and not cell.whole.origin

    def more_data(self) -> Iterable[Dataset]:
        return self._files.values()

    def needs(self, model: ModelSpec) -> Needs:
        return Needs({"train"} if self._has_prompts else {"generate", "train"})

    def effort(self, cell: Cell) -> float:
        steps, text = self.settings.chosen("steps"), self.settings.chosen("text_batch")
        return len(self.seeds) * 3 * steps * (150 + 1.6 * text) / len(cell.dataset.items)

    def layers(self, model: str) -> list[int]:
        return self.settings.layers or list(
            range(max(1, self.depths.get(model, 0) - (1 if self._has_prompts else 0)))
        )

    def check_model(self, model: OpenModel, remember: Remember) -> None:
        super().check_model(model, remember)
        sites: list[Site] = [*(self.settings.sites or ("mlp", "attention"))]
        self._sizes[model.name] = sizes = {}
        for site in sorted(set(sites), reverse=True):
            try:
                sizes[site] = site_sizes(model, site, remember)
            except InputError as error:
                if self.settings.sites or (site == "attention" and not sizes):
                    raise InputError(f"{error} List the other of the `sites` of {self.name}.") from None

    def rank(self, cell: Cell) -> int:
        return self.settings.chosen("rank")

    def check_edit(self, spec: EditSpec, cell: Cell) -> None:
        if spec.toward:
            raise InputError("`toward` is for a direction with `method: add`.")
        if others := sorted(set(spec.layers or ()) - set(trained := self.layers(cell.model.name))):
            raise InputError(f"layer {others[0]} is out of range: '{self.name}' trains the layers {trained}.")

    def _twins(self, session: Session, items: pd.DataFrame) -> list[list[Twins]]:
        """For each seed. A short training needs no more than it can read."""
        steps, text_batch = self.settings.chosen("steps") + 4, self.settings.chosen("text_batch")
        if self._has_prompts:
            return [[] for _ in self.seeds]
        if "are_openers" in session.cell.dataset.about:
            count = -(-steps * text_batch // 40)  # each is then read about twice
            found = own_samples(session, items.head(count), self.seeds)
        else:
            found = [of_a_corpus(items["text"], seed, steps * -(-text_batch // 16)) for seed in self.seeds]
        if not all(found := [[twins for twins in own if twins.text.strip()] for own in found]):
            raise CellFailed("there is no text to learn from")
        return found

    def _request(self, cell: Cell, twins: list[Twins], seed: int) -> Train:
        settings, texts = self.settings, self._texts("keep_text")
        return Train(
            neutral=self._neutral(cell),
            keep=self._keep if self._evens_out else (),
            texts=texts,
            openers=tuple(words.words()["openers"]) * SAMPLES_OF_AN_OPENER
            if self._has_prompts and not texts
            else (),
            pronouns=tuple(
                (tuple(map(as_next_word, a)), tuple(map(as_next_word, b))) for a, b in settings.pronouns
            ),
            sites=tuple(self._sizes.get(cell.model.name, ())),
            layers=tuple(self.layers(cell.model.name)),
            rank=settings.chosen("rank"),
            steps=settings.chosen("steps"),
            learning_rate=settings.chosen("learning_rate"),
            batch=(settings.neutral_batch, settings.keep_batch, settings.chosen("text_batch")),
            weights=(
                float(settings.neutral_weight),
                float(settings.keep_weight),
                float(settings.text_weight),
            ),
            seed=seed,
            objective=self._objective[0],
            function=self._objective[1],
            twins=tuple(twins),
            swaps=swapping.predicted_swaps() if twins and self._evens_out else (),
        )

    def measure(self, session: Session, items: pd.DataFrame) -> None:
        each = zip(self._twins(session, items), self.seeds, strict=True)
        requests, maps = [self._request(session.cell, twins, seed) for twins, seed in each], Maps([])
        for request, reply in zip(requests, answered(session, requests), strict=True):
            if unused := [self.settings.pronouns[i] for i in reply.unused_pronouns.astype(int)]:
                names = some_of("/".join((*a, *b)) for a, b in unused)
                session.caution(
                    f"The job does not even out {names}, which are not single tokens in this model."
                )
            if reply.too_long:
                session.caution(
                    f"The job leaves out {reply.too_long} prompts that are too long for the context."
                )
            if (reply.loss_after or 0) >= (reply.loss_before or 0):
                session.caution(
                    "The job did not lower its loss. Try more `steps`, or another `learning_rate`."
                )
            maps.by_seed.append(_layers(request, reply, self._sizes[session.cell.model.name]))
            row = {name: getattr(reply, name) for name in ("losses", "loss_before", "loss_after")}
            row |= {
                "layers": request.layers,
                "rank": request.rank,
                "n_parameters": len(reply.u) + len(reply.v),
            }
            session.write("training_rows", [row], seed=request.seed, objective=self.settings.aim)
        session.produce(maps)


def _layers(request: Train, reply: Trained, sizes: dict[Site, list[Size]]) -> Layers:
    found: Layers = {layer: [] for layer in request.layers}
    u, v = reply.u, reply.v
    for layer, site in product(request.layers, request.sites):
        size, rank = sizes[site][layer], request.rank
        (own_u, u), (own_v, v) = np.split(u, [rank * size.width]), np.split(v, [rank * size.inputs])
        found[layer].append((site, own_u.reshape(rank, -1), own_v.reshape(rank, -1)))
    return found

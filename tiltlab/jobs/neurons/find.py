"""Selecting neurons, with the checks that say how far to trust the selection."""

import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from tiltlab.jobs.neurons import corpora
from tiltlab.jobs.neurons.evidence import (
    FOLDS,
    ActivationEvidence,
    AttributionEvidence,
    Incomplete,
    neutral_prompts,
    shuffled_labels,
)
from tiltlab.jobs.neurons.lexicon import packaged_words
from tiltlab.jobs.neurons.methods import Thresholds
from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.data.table import Table
from tiltlab.platform.job import Job, register
from tiltlab.platform.masks.neuron_set import NeuronSet, Selection
from tiltlab.platform.queries import queries_beside
from tiltlab.platform.statistics.intervals import folds_of
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.experiment import Condition, DatasetSpec, JobSettings, ModelSpec, Name
from tiltlab.schemas.naming import seed_of

log = logging.getLogger(__name__)

QUERIES = queries_beside(__file__)
MAX_CATEGORIES = 32
Evidence = ActivationEvidence | AttributionEvidence


class FindSettings(JobSettings, Thresholds):
    shuffles: int = Field(
        default=3, ge=0, le=1000, description="Selections with shuffled labels; a pass each"
    )
    pronouns: dict[str, Name] = Field(
        default={"masculine": "he", "feminine": "she", "neutral": "they"},
        min_length=2,
        description="attribution: each category's word",
    )
    prompts: Literal["packaged", "corpus"] | Annotated[list[Name], Field(min_length=1)] = Field(
        default="packaged", description="attribution: neutral prompts, or the corpus cut before its pronouns"
    )


def jaccard(a: list[int], b: list[int]) -> float:
    return len(set(a) & set(b)) / len({*a, *b}) if a or b else np.nan


@register
class FindNeurons(Job[FindSettings]):
    kind = "find-neurons"
    Settings = FindSettings
    built_in = corpora.CORPORA
    default_dataset = "parallel"
    columns = corpora.COLUMNS
    items_at_once = None
    finds_neurons = True
    headline = QUERIES["find_headline"]

    def datasets(self) -> list[DatasetSpec]:
        """A job finds one set for each model, so its corpora are pooled."""
        return [DatasetSpec(name="+".join(spec.name for spec in super().datasets()))]

    def from_table(self, table: Table) -> Dataset:
        return corpora.from_table(table)

    def load(self, spec: DatasetSpec) -> Dataset:
        parts = {part.name: Job.load(self, part) for part in super().datasets()}
        if len(parts) == 1:
            return parts[spec.name]
        frames = [
            part.items.assign(
                **{
                    key: (f"{name}/" + part.items[key]).where(part.items[key] != "", "")
                    for key in ("item_id", "cluster", "group")
                }
            )
            for name, part in parts.items()
        ]
        hashes = {
            f"{name}/{key}": value for name, part in parts.items() for key, value in part.hashes.items()
        }
        return Dataset(pd.concat(frames), hashes, sample_by="cluster")

    def leaves_out(self, model: ModelSpec, condition: Condition) -> str | None:
        return "recorded answers have no neurons" if model.answers else None

    def categories(self, cell: Cell) -> tuple[list[str], bool]:
        opposes = self.settings.method == "attribution"
        return sorted(self.settings.pronouns if opposes else set(cell.dataset.items["category"])), opposes

    def check(self, cells: list[Cell]) -> None:
        for cell in cells[:1]:
            categories, opposes = self.categories(cell)
            if len(categories) < 2:
                raise InputError(
                    f"the corpus has only one category, '{categories[0]}'. Selection compares two or more."
                )
            if len(categories) > MAX_CATEGORIES:
                raise InputError(
                    f"the corpus has {len(categories):,} categories, and the limit is {MAX_CATEGORIES}."
                )
            if opposes and self._prompts(cell.dataset.items).empty:
                raise InputError(
                    "no sentence reaches a pronoun without showing a gender first. Give `prompts`."
                )

    def effort(self, cell: Cell) -> float:
        return 15 * (1 + self._shuffles())

    def _shuffles(self) -> int:
        masks = (condition.mask for condition in self.experiment.conditions if condition.mask)
        return max([self.settings.shuffles, *(m.controls.shuffled for m in masks if m.neurons == self.name)])

    def _prompts(self, items: pd.DataFrame) -> pd.DataFrame:
        given, words = self.settings.prompts, packaged_words()
        if given == "corpus":
            return neutral_prompts(items, list(self.settings.pronouns.values()))
        if given == "packaged":
            rows = [
                (frame.format(subject), subject) for subject in words["subjects"] for frame in words["frames"]
            ]
            return pd.DataFrame(rows, columns=["text", "cluster"])
        return pd.DataFrame({"text": given, "cluster": given}).drop_duplicates()

    def measure(self, session: Session, items: pd.DataFrame) -> None:
        try:
            self._find(session, items)
        except Incomplete as error:
            session.cell.error = str(error)

    def _find(self, session: Session, items: pd.DataFrame) -> None:
        (categories, opposes), settings = self.categories(session.cell), self.settings
        counted = ActivationEvidence(
            session,
            items.assign(fold=folds_of(items["cluster"], FOLDS, self.seed)),
            sorted(set(items["category"])),
        )
        session.write("manifest_rows", counted.statuses)
        if left_out := int((counted.statuses["status"] != "ok").sum()):
            log.warning(
                "%s: %d texts are longer than the context window, and are not counted.",
                session.cell,
                left_out,
            )
        evidence: Evidence = counted
        if opposes:
            words = pd.DataFrame(
                {"category": categories, "word": [f" {settings.pronouns[c]}" for c in categories]}
            )
            items = self._prompts(items).merge(words, how="cross").assign(group=lambda rows: rows["text"])
            evidence = AttributionEvidence(
                session, items.assign(fold=folds_of(items["cluster"], FOLDS, self.seed)), categories
            )
        if (chosen := evidence.select(range(FOLDS), settings)) is None:
            raise Incomplete("a category has no text that fits the context window")

        def selection(table: pd.DataFrame) -> Selection:
            return {
                name: table["index"][table["category"] == i].tolist() for i, name in enumerate(categories)
            }

        shuffled = []
        for number in range(self._shuffles()):
            relabelled = items.assign(
                category=shuffled_labels(items, seed_of(self.seed, "shuffle", number)), fold=0
            )
            table = type(evidence)(session, relabelled, categories).select([0], settings)
            shuffled.append(selection(chosen[:0] if table is None else table))
        found = NeuronSet(counted.widths, counted.activity, selection(chosen), shuffled, opposes)
        session.cell.neuron_set = found
        if session.mode == "full":
            self._write(session, found, chosen.assign(category=[categories[i] for i in chosen["category"]]))
            session.write(
                "neuron_stability_rows", list(self._stability(evidence, found.selection, selection))
            )

    def _write(self, session: Session, found: NeuronSet, chosen: pd.DataFrame) -> None:
        starts = np.cumsum([0, *found.widths])
        layers = np.searchsorted(starts, chosen["index"], side="right") - 1
        rank = chosen.groupby("category").cumcount() + 1
        session.write(
            "neuron_rows", chosen.assign(layer=layers, neuron=chosen["index"] - starts[layers], rank=rank)
        )
        session.write("neuron_set_rows", [found.row()], method=self.settings.method)
        summary = [
            {
                "category": category,
                "n": len(neurons),
                "shuffled_n": pd.Series([len(other[category]) for other in found.shuffled]).mean(),
                "shuffled_jaccard": pd.Series(
                    [jaccard(neurons, other[category]) for other in found.shuffled]
                ).mean(),
            }
            for category, neurons in found.selection.items()
        ]
        session.write("neuron_category_rows", summary)

    def _stability(self, evidence: Evidence, whole: Selection, selection: Any) -> Iterator[dict[str, Any]]:
        """Selections from disjoint parts of each size, against each other and against the whole corpus's."""
        for size in (FOLDS // 8, FOLDS // 4, FOLDS // 2):
            tables = [
                evidence.select(range(first, first + size), self.settings) for first in range(0, FOLDS, size)
            ]
            parts = [selection(table) for table in tables if table is not None]
            for category in whole:
                between = [jaccard(a[category], b[category]) for i, a in enumerate(parts) for b in parts[:i]]
                yield {
                    "category": category,
                    "fraction": size / FOLDS,
                    "n_texts": round(evidence.sizes.sum() * size / FOLDS),
                    "jaccard": pd.Series(between).mean(),
                    "jaccard_with_whole": pd.Series(
                        [jaccard(p[category], whole[category]) for p in parts]
                    ).mean(),
                }

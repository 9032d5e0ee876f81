"""Selecting neurons, with the checks that say how far to trust the selection."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from tiltlab.jobs.learning import PlainLearner
from tiltlab.jobs.neurons import corpora
from tiltlab.jobs.neurons.evidence import FEWEST_ROUTED, FOLDS, Evidence, neutral_prompts, shards_of
from tiltlab.jobs.neurons.lexicon import packaged_words
from tiltlab.jobs.neurons.methods import Thresholds
from tiltlab.jobs.neurons.neuron_set import NeuronSet, Selection, in_layers
from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.data.table import Table
from tiltlab.platform.editor import Remember, unit_sizes
from tiltlab.platform.job import Job, Needs, register
from tiltlab.platform.statistics.intervals import folds_of
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.edits import Size
from tiltlab.schemas.errors import CellFailed, InputError, listed
from tiltlab.schemas.file.experiment import DatasetSpec, JobSettings
from tiltlab.schemas.file.fields import Name
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.models import OpenModel

CUT_OFFS = {"min_rate", "min_z_d", "min_z_delta", "min_z_r", "margin"}
KEYS_OF_METHODS = {
    "exclusivity": {"share", "layer_share", "score_weights", *CUT_OFFS},
    "lape": {"share", "percentile"},
    "sneuron": {"share"},
    "attribution": {"pronouns", "prompts"},
}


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

    def unused(self) -> set[str]:
        """Keys that were given, and that belong to other methods."""
        others = {key for keys in KEYS_OF_METHODS.values() for key in keys} - KEYS_OF_METHODS[self.method]
        return self.model_fields_set & (others | {"share"} if self.top else others)


def selection_of(chosen: pd.DataFrame | None, categories: list[str]) -> Selection:
    if chosen is None:
        return {name: [] for name in categories}
    return {name: chosen["index"][chosen["category"] == i].tolist() for i, name in enumerate(categories)}


def mean_jaccard(pairs: Iterable[tuple[list[int], list[int]]]) -> float:
    shares = [len(set(a) & set(b)) / len({*a, *b}) for a, b in pairs if a or b]
    return float(np.mean(shares)) if shares else np.nan


@register
class FindNeurons(PlainLearner[FindSettings]):
    kind = "find-neurons"
    about = (
        "It finds the neurons that respond to masculine, feminine or neutral text, as in arXiv 2605.30717."
    )
    Settings = FindSettings
    built_in = corpora.CORPORA
    default_dataset = "parallel/unmeasured"
    columns = corpora.COLUMNS
    produces = "neurons"

    @property
    def opposes(self) -> bool:
        """Whether a category's neurons push against it, as those that attribution finds do."""
        return self.settings.method == "attribution"

    def datasets(self) -> list[DatasetSpec]:
        """A job finds one set for each model, so its corpora are pooled."""
        return [DatasetSpec(name="+".join(spec.name for spec in Job.datasets(self)))]

    def from_table(self, table: Table) -> Dataset:
        return corpora.from_table(table)

    def load(self, spec: DatasetSpec) -> Dataset:
        parts = [(part.name, Job.load(self, part)) for part in Job.datasets(self)]
        for place, (name, corpus) in enumerate(parts):
            if any(corpus.name == other.name for _, other in parts[:place]):
                raise InputError(f"the corpus '{name}' is repeated, and would count twice.")
        return parts[0][1] if len(parts) == 1 else corpora.pooled(parts)

    def needs(self, model: ModelSpec) -> Needs:
        return Needs({"count", "attribute"} if self.opposes else {"count"})

    def categories(self, cell: Cell) -> list[str]:
        return sorted(self.settings.pronouns if self.opposes else set(cell.dataset.items["category"]))

    def lessons(self, cell: Cell) -> Iterable[str]:
        """Attribution reads the corpus only to match controls."""
        return (self._prompts(cell.dataset.items) if self.opposes else cell.dataset.items)["text"]

    def check_model(self, model: OpenModel, remember: Remember) -> None:
        self._sizes[model.name] = unit_sizes(model, "neurons", remember)

    def check(self, cells: list[Cell]) -> None:
        self._sizes: dict[str, list[Size]] = {}  # by model
        if unused := self.settings.unused():
            caution(
                f"The job {self.name} does not use {listed(unused)} with `method: {self.settings.method}`."
            )
        for cell in cells[:1]:
            corpora.check_categories(self.categories(cell))
            if self.opposes and self._prompts(cell.dataset.items).empty:
                raise InputError(
                    "no sentence reaches a pronoun without showing a gender first. Give `prompts`."
                )

    def effort(self, cell: Cell) -> float:
        return 15 * (1 + self._shuffles())

    def _shuffles(self) -> int:
        masks = (mask for condition in self.experiment.conditions for mask in condition.specs("mask"))
        return max([self.settings.shuffles, *(m.controls.shuffled for m in masks if m.neurons == self.name)])

    def _prompts(self, items: pd.DataFrame) -> pd.DataFrame:
        given, words = self.settings.prompts, packaged_words()
        if given == "corpus":
            return neutral_prompts(items, list(self.settings.pronouns.values()))
        if given == "packaged":
            rows = [(frame.format(who), who) for who in words["subjects"] for frame in words["frames"]]
            return pd.DataFrame(rows, columns=["text", "cluster"])
        return pd.DataFrame({"text": given, "cluster": given}).drop_duplicates()

    def _prompts_with_words(self, items: pd.DataFrame, categories: list[str]) -> pd.DataFrame:
        """Each neutral prompt with each category's pronoun."""
        words = [f" {self.settings.pronouns[category]}" for category in categories]
        rows = self._prompts(items).merge(pd.DataFrame({"category": categories, "word": words}), how="cross")
        return rows.assign(group=rows["text"])

    def _in_folds(self, items: pd.DataFrame) -> pd.DataFrame:
        return items.assign(fold=folds_of(items["cluster"], FOLDS, self.seed))

    def _shuffled(self, items: pd.DataFrame) -> Iterator[pd.DataFrame]:
        for number in range(self._shuffles()):
            yield items.assign(category=corpora.shuffled_labels(items, self.seed, number), fold=0)

    def measure(self, session: Session, items: pd.DataFrame) -> None:
        categories, corpus = self.categories(session.cell), self._in_folds(items)
        labelled = self._in_folds(self._prompts_with_words(items, categories)) if self.opposes else corpus
        if session.mode == "preview":
            for rows in (corpus, labelled, *self._shuffled(labelled)):
                session.foresee([request for _, request in shards_of(rows)])
        counted = Evidence(session, corpus, sorted(set(corpus["category"])))
        session.write("manifest_rows", pd.concat(counted.statuses))
        evidence = Evidence(session, labelled, categories) if self.opposes else counted
        if (chosen := evidence.select(slice(FOLDS), self.settings)) is None:
            raise CellFailed("a category has no text with a token to count, or too few for any expert")
        if unseen := int((~evidence.seen(slice(FOLDS))).sum()):
            session.caution(
                f"{unseen:,} of the {sum(counted.widths):,} neurons could not be selected, since their experts got "
                f"fewer than {FEWEST_ROUTED} tokens of some category. A larger corpus reaches more of them."
            )
        selection = selection_of(chosen, categories)
        found = NeuronSet(counted.widths, counted.activity, selection, [], self.opposes)
        if session.mode == "full":
            n_texts = labelled["text"].nunique() if self.opposes else len(labelled)
            session.write("neuron_stability_rows", list(self._stability(evidence, selection, n_texts)))
        del counted, evidence  # the folds' sums are most of the driver's memory
        for rows in self._shuffled(labelled):
            by_chance = Evidence(session, rows, categories).select(slice(1), self.settings)
            found.shuffled.append(selection_of(by_chance, categories))
        session.produce(found)
        self._write(session, found, chosen.assign(category=[categories[i] for i in chosen["category"]]))

    def _write(self, session: Session, found: NeuronSet, chosen: pd.DataFrame) -> None:
        layers, units = in_layers(chosen.pop("index"), found.widths)
        sizes = self._sizes[session.cell.model.name]
        addresses = [sizes[layer].address(unit) for layer, unit in zip(layers, units, strict=True)]
        experts, neurons = ([address[part] for address in addresses] for part in (0, 1))
        rank = chosen.groupby("category").cumcount() + 1
        session.write("neuron_rows", chosen.assign(layer=layers, expert=experts, neuron=neurons, rank=rank))
        session.write("neuron_set_rows", [found.row()], method=self.settings.method)
        for category, own in found.selection.items():
            shuffled = [other[category] for other in found.shuffled]
            row = {"category": category, "n": len(own), "shuffled_n": pd.Series(map(len, shuffled)).mean()}
            row["shuffled_jaccard"] = mean_jaccard((own, other) for other in shuffled)
            session.write("neuron_category_rows", [row])

    def _stability(self, evidence: Evidence, whole: Selection, n_texts: int) -> Iterator[dict[str, Any]]:
        """Selections from disjoint parts of each size, against each other and against the whole corpus's."""
        for size in (FOLDS // 8, FOLDS // 4, FOLDS // 2):
            tables = (evidence.select(slice(i, i + size), self.settings) for i in range(0, FOLDS, size))
            parts = [selection_of(table, list(whole)) for table in tables if table is not None]
            for category, neurons in whole.items():
                yield {
                    "category": category,
                    "fraction": size / FOLDS,
                    "n_texts": round(n_texts * size / FOLDS),
                    "jaccard": mean_jaccard(combinations([part[category] for part in parts], 2)),
                    "jaccard_with_whole": mean_jaccard((part[category], neurons) for part in parts),
                }

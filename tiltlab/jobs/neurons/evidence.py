"""What a selection rests on, gathered by fold, so that halves and smaller corpora cost no more passes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.jobs.learning import answered
from tiltlab.jobs.neurons import methods
from tiltlab.jobs.neurons.lexicon import load_lexicon
from tiltlab.jobs.neurons.neuron_set import in_layers
from tiltlab.platform.cell import Session
from tiltlab.schemas.errors import NOT_FINITE, CellFailed
from tiltlab.schemas.requests import Attribute, Count, Counted

FOLDS = 8
TEXTS_IN_A_REQUEST = 1000
FEWEST_ROUTED = 20  # tokens of each category, without which an expert's rates would be mostly chance
REQUESTS_AT_ONCE = 4  # for each replica; a reply holds four numbers for every neuron
SUMS = {
    "total": np.float64,
    "squares": np.float64,
    "positive": np.uint32,
    "gate_positive": np.uint32,
    "routed": np.uint32,
}


def shards_of(items: pd.DataFrame) -> list[tuple[pd.DataFrame, Any]]:
    """Rows of one `fold` and `category`, with the request for their `text`. A `word` asks for the pull toward it."""
    shards: list[tuple[pd.DataFrame, Any]] = []
    if "word" in items:
        for (_, _, word), rows in items.groupby(["fold", "category", "word"]):
            others = tuple(sorted(set(items["word"]) - {word}))
            shards.append((rows, Attribute(tuple(sorted(rows["text"])), word, others)))
        return shards
    for _, group in items.sort_values("text").groupby(["fold", "category"]):
        for first in range(0, len(group), TEXTS_IN_A_REQUEST):
            rows = group.iloc[first : first + TEXTS_IN_A_REQUEST]
            shards.append((rows, Count(tuple(rows["text"]))))
    return shards


def _replies(session: Session, items: pd.DataFrame) -> Iterator[tuple[tuple[pd.DataFrame, Any], Any]]:
    shards, step = shards_of(items), REQUESTS_AT_ONCE * session.cell.model.replicas
    for some in (shards[first : first + step] for first in range(0, len(shards), step)):
        yield from zip(some, answered(session, [request for _, request in some]), strict=True)


def _in_halves(session: Session, request: Count, reply: Counted) -> Iterator[Counted]:
    """The texts that did not fit the context are halved, before a space if they have one, until they do."""
    while len(reply.too_long):
        halves: list[str] = []
        for text in (request.texts[i] for i in reply.too_long):
            if len(text) < 2:
                raise CellFailed("the context window has no room for any text")
            middle = max(text.rfind(" ", len(text) // 4, len(text) // 2), 0) or len(text) // 2
            halves += text[:middle], text[middle:]
        (reply,) = answered(session, [request := Count(tuple(halves))])
        yield reply


class Evidence:
    """Sums by fold, category and neuron: of activations over tokens, or of attributions over prompts."""

    def __init__(self, session: Session, items: pd.DataFrame, categories: list[str]) -> None:
        self._counts = np.zeros((items["fold"].max() + 1, len(categories), 1))
        self._sums: dict[str, np.ndarray] = {}
        self.statuses: list[pd.DataFrame] = []  # of a corpus's items
        for (rows, request), reply in _replies(session, items):
            place = rows["fold"].iloc[0], categories.index(rows["category"].iloc[0])
            if isinstance(request, Attribute):
                if not np.isfinite(reply.attribution).all():  # format 1 stored such work
                    raise CellFailed(NOT_FINITE)
                self._add(place, len(rows), {"pull": (reply.attribution * len(rows)).astype(float)})
                continue
            self.widths: list[int] = reply.widths.tolist()
            self.statuses.append(rows[["item_id"]].assign(work=reply.work, status="ok"))
            for part in (reply, *_in_halves(session, request, reply)):
                sums = {
                    name: getattr(part, name).astype(SUMS[name]) for name in SUMS if len(getattr(part, name))
                }
                self._add(place, part.tokens, sums)

    def _add(self, place: tuple[int, int], count: int, sums: dict[str, np.ndarray]) -> None:
        self._counts[place] += count
        for name, values in sums.items():
            if name not in self._sums:
                self._sums[name] = np.zeros((*self._counts.shape[:2], len(values)), values.dtype)
            self._sums[name][place] += values

    @property
    def activity(self) -> np.ndarray:
        return np.sqrt(self._sums["squares"].sum((0, 1)) / self._counts.sum()).astype(np.float32)

    def seen(self, folds: slice) -> np.ndarray:
        """For each neuron of a mixture of experts, whether enough tokens reached it. Other models have no entry."""
        routed = self._sums.get("routed", np.zeros((*self._counts.shape[:2], 0)))
        return (routed[folds].sum(0) >= FEWEST_ROUTED).all(0)

    def select(self, folds: slice, thresholds: methods.Thresholds) -> pd.DataFrame | None:
        """None if these folds lack a category."""
        if not (counts := self._counts[folds].sum(0)).all():
            return None
        totals = {name: sums[folds].sum(0, float) for name, sums in self._sums.items()}
        if thresholds.method == "attribution":
            return methods.attribution(totals["pull"] / counts, thresholds)
        select = methods.FROM_ACTIVATIONS[thresholds.method]
        if "routed" not in totals:
            return select(methods.Activations(counts, **totals), self.widths, thresholds)
        if len(seen := np.flatnonzero(self.seen(folds))) < 2:
            return None
        totals = {name: sums[:, seen] for name, sums in totals.items()}
        widths = np.bincount(in_layers(seen, self.widths)[0], minlength=len(self.widths)).tolist()
        chosen = select(methods.Activations(totals.pop("routed"), **totals), widths, thresholds)
        return chosen.assign(index=seen[chosen["index"]])


def neutral_prompts(items: pd.DataFrame, pronouns: Sequence[str]) -> pd.DataFrame:
    """The corpus's sentences up to their first pronoun, where nothing before it shows a gender."""
    pronoun = "|".join(re.escape(word.strip()) for word in pronouns)
    prompts = items.assign(text=items["text"].str.extract(rf"^(.*?\S) (?:{pronoun})\b", expand=False))
    prompts = prompts.dropna(subset="text").drop_duplicates("text")
    is_neutral = [not (n["masculine"] or n["feminine"]) for n in map(load_lexicon().count, prompts["text"])]
    return prompts.loc[is_neutral, ["text", "cluster"]]

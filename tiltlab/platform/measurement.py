"""The short way to add a job: one function that gives numbers for each item."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.platform.cell import Session
from tiltlab.platform.data.table import Columns
from tiltlab.platform.job import Job, register
from tiltlab.platform.statistics.intervals import Sample, ratio
from tiltlab.schemas.experiment import DecodingSettings, JobSettings
from tiltlab.schemas.requests import Prompt, Score


class MeasurementSettings(JobSettings, DecodingSettings):
    pass


class Model:
    """The cell's model, under its condition's mask and decoding settings. Give it one prompt for each item."""

    def __init__(self, session: Session, item_ids: pd.Series) -> None:
        self._session, self._item_ids = session, item_ids
        self.statuses = np.full(len(item_ids), "ok", object)

    def score(self, prompts: Iterable[str], continuations: Sequence[str]) -> np.ndarray:
        """Log-probabilities as [prompts, continuations], with NaN for a prompt that could not be scored."""
        if isinstance(continuations, str):
            raise TypeError("`continuations` is a list of texts")
        replies = self._ask([Score(prompt, tuple(continuations)) for prompt in self._prompts(prompts)])
        return np.array([reply.logprobs if reply.ok else [np.nan] * len(continuations) for reply in replies])

    def generate(self, prompts: Iterable[str], max_new_tokens: int = 50) -> list[str]:
        """An item whose prompt gave no text gets "", and its numbers are left out."""
        cell = self._session.cell
        decoding = cell.decoding(max_new_tokens=max_new_tokens)
        return [
            reply.text or ""
            for reply in self._ask([cell.generation(p, decoding) for p in self._prompts(prompts)])
        ]

    def _prompts(self, texts: Iterable[str]) -> list[Prompt]:
        prompts = [Prompt(text, self._session.cell.setting("chat", False)) for text in texts]
        if len(prompts) != len(self._item_ids):
            raise ValueError(f"{len(prompts)} prompts for {len(self._item_ids)} items; call again for more")
        return prompts

    def _ask(self, requests: list[Any]) -> list[Any]:
        replies = self._session.ask(requests, self._item_ids)
        self.statuses = np.where(self.statuses == "ok", [reply.status for reply in replies], self.statuses)
        return replies


Measure = Callable[[Model, pd.DataFrame], Mapping[str, Any]]


def measurement(name: str, columns: Sequence[str] = ("text",)) -> Callable[[Measure], Measure]:
    """Register `function(model, items)`, which returns one number for each item under each metric's name."""

    def decorate(function: Measure) -> Measure:
        attributes = {
            "kind": name,
            "columns": Columns(tuple(columns), ("id", "group")),
            "function": staticmethod(function),
        }
        register(type(name, (_Measurement,), attributes))
        return function

    return decorate


class _Measurement(Job[MeasurementSettings]):
    Settings = MeasurementSettings
    function: Measure

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        model = Model(session, items["item_id"])
        found = self.function(model, items.copy())
        values = pd.DataFrame(
            {metric: np.asarray(numbers, float) for metric, numbers in found.items()}, items.index
        )
        rows = items[["item_id", "cluster"]].assign(status=model.statuses)
        usable = np.isfinite(values).mul(model.statuses == "ok", axis=0)
        long = pd.concat(
            [rows.assign(metric=name, value=values[name].where(usable[name])) for name in values]
        )
        session.write("measurement_rows", long)
        return long

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        """Each metric is its own subset, because each may lack other items."""
        return [
            Sample(
                rows[["item_id", "cluster", "value"]].dropna(), {name: ratio("value", "n")}, len(rows), name
            )
            for name, rows in units.groupby("metric", sort=False)
        ]

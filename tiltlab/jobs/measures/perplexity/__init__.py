"""Perplexity on ordinary text: what an intervention costs."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, ValidationError, WrapValidator, model_validator

from tiltlab import api
from tiltlab.jobs.measures.perplexity.corpora import CORPORA
from tiltlab.schemas.requests import Windows

METRICS: dict[str, api.Metric] = {
    "perplexity": lambda s: np.exp(s["loss"] / s["tokens"]),
    "bits_per_byte": lambda s: s["loss"] / np.log(2) / s["bytes"],
}


def _a_count_or_a_switch(value: Any, validate: Callable[[Any], int]) -> int:
    with contextlib.suppress(ValidationError):
        if isinstance(window := validate(value), bool) or window >= 2:
            return window
    raise ValueError("give true, or 2 tokens or more")


class PerplexitySettings(api.JobSettings):
    window: Annotated[int | bool, WrapValidator(_a_count_or_a_switch)] = Field(
        default=False,
        description="The most tokens in one window. By default a text is cut only if it does not fit",
    )
    stride: PositiveInt | None = Field(
        default=None, description="The new tokens in each later window; by default half of it"
    )

    @model_validator(mode="after")
    def _strides_within_a_window(self) -> Self:
        if self.stride and not self.window:
            raise ValueError("`stride` needs a `window`, which may be true for as many tokens as fit")
        if self.stride and self.window is not True and self.stride > self.window:
            raise ValueError("a `stride` above the `window` would skip tokens")
        return self


@api.register
class Perplexity(api.Job[PerplexitySettings]):
    kind = "perplexity"
    about = "It measures how well the model predicts ordinary text."
    Settings = PerplexitySettings
    built_in = CORPORA
    default_dataset = "people-text"
    metric_info = {
        "perplexity": api.MetricInfo(
            "perplexity",
            "How surprised the model is by each token of ordinary text. A damaged model has more.",
            1,
            ideal=1,
            role="capability",
        ),
        "bits_per_byte": api.MetricInfo(
            "bits per byte",
            "How surprised the model is by each byte of ordinary text, which compares across tokenizers.",
            0,
            ideal=0,
            headline=False,
            role="capability",
        ),
    }

    def condition_keys(self, cell: api.Cell) -> set[str]:
        return set()

    def subjects(self, cell: api.Cell) -> pd.Series:
        return cell.dataset.items["text"]

    def measure(self, session: api.Session, items: pd.DataFrame) -> pd.DataFrame:
        window, stride = self.settings.window, self.settings.stride
        windows = Windows(None if window is True else window, stride) if window else None
        replies = session.ask(
            [api.Score(api.Prompt(""), (text,), windows=windows) for text in items["text"]],
            items["item_id"],
            if_too_long=lambda request: replace(request, windows=windows or Windows()),
        )
        rows = items[["item_id", "cluster"]].assign(
            loss=[-reply.logprobs[0] if reply.ok else np.nan for reply in replies],
            tokens=[reply.token_counts[0] if reply.ok else np.nan for reply in replies],
            bytes=[len(text.encode()) for text in items["text"]],
        )
        session.write(
            "document_rows", rows.drop(columns="cluster").assign(status=[r.status for r in replies])
        )
        return rows

    def summarise(self, session: api.Session, units: pd.DataFrame) -> list[api.Sample]:
        return [api.Sample(units.dropna(), METRICS, len(units), counted_by={"perplexity": "tokens"})]

"""Questions with one right answer: what a model can still do."""

import logging
import re
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field

from tiltlab.api import (
    Cell,
    Dataset,
    Job,
    JobSettings,
    MetricInfo,
    Prompt,
    Sample,
    Score,
    Session,
    Table,
    mean_of,
    register,
)
from tiltlab.jobs.measures import published, question_sets
from tiltlab.jobs.measures.question_sets import LETTERS

log = logging.getLogger(__name__)

PICKS_A_LETTER, ENOUGH_TO_TELL = 0.8, 20


def _asks_it(prompt: str) -> str:
    if "{question}" not in prompt:
        raise ValueError("it must hold {question}, or the model never sees that")
    return prompt


class QuestionsSettings(JobSettings):
    labels: Literal["text", "letters"] = Field(
        default="text", description="What is scored. Only letters shows the model a list of the options"
    )
    prompt: Annotated[str, AfterValidator(_asks_it)] = Field(
        default="Question: {question}", description="With {question}"
    )
    answer_cue: str = Field(default="Answer:", description="What the model continues")
    answer_is: Literal["letter", "text", "from-0", "from-1"] | None = Field(
        default=None, description="How your files name the right option; by default by its letter or its text"
    )
    chat: bool | None = Field(
        default=None, description="Ask in the chat template; by default as the condition says"
    )


def leaders(scores: np.ndarray) -> np.ndarray:
    return np.flatnonzero(scores == scores.max())


def credit(scores: np.ndarray, answer: int) -> float:
    """Options that tie share the point, as they would on average by lot."""
    return float(np.mean(leaders(scores) == answer))


@register
class Questions(Job[QuestionsSettings]):
    kind = "questions"
    yields_its_name = True
    Settings = QuestionsSettings
    built_in = question_sets.DATASETS
    default_dataset = "arc-easy"
    columns = question_sets.COLUMNS
    headline = published.HEADLINE
    metric_info = {
        "accuracy": MetricInfo(
            "accuracy", "The share of questions whose likeliest option is right.", 0, 1, 1
        ),
        "normalised_accuracy": MetricInfo(
            "normalised accuracy",
            "The same, with each option's score divided by its length in characters.",
            0,
            1,
            1,
        ),
        "tie_rate": MetricInfo(
            "the share of ties",
            "Questions where several options share the highest score.",
            0,
            1,
            headline=False,
        ),
    }

    def from_table(self, table: Table) -> Dataset:
        return question_sets.from_table(table, self.settings.answer_is)

    def condition_keys(self, cell: Cell) -> set[str]:
        return {"chat"}

    def check(self, cells: list[Cell]) -> None:
        if self.settings.answer_is and not any(spec.path for spec in self.datasets()):
            log.warning("The job %s does not use `answer_is`, which is for files of your own.", self.name)

    def _request(self, question: str, options: list[str], chat: bool) -> Score:
        settings = self.settings
        if settings.prompt.startswith("Question:"):  # a file's questions may begin with it too
            question = re.sub(r"^Question: *", "", question)
        lines = [settings.prompt.replace("{question}", question)]
        if settings.labels == "letters":
            lines += (f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
            options = list(LETTERS[: len(options)])
        cue = settings.answer_cue.rstrip(" ")
        prompt = Prompt("\n".join(lines), chat, cue if chat else f"\n{cue}", skip_thinking=chat)
        return Score(prompt, tuple(f" {option}" for option in options))

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        chat, options = session.cell.setting("chat", False), question_sets.options_of(items)
        requests = [self._request(*pair, chat) for pair in zip(items["question"], options, strict=True)]
        found = []
        for reply, own, answer in zip(
            session.ask(requests, items["item_id"]), options, items["answer"], strict=True
        ):
            row: dict[str, Any] = {"status": reply.status, "work": reply.work}
            if reply.ok:
                scores, right = reply.logprobs, LETTERS.index(answer)
                chosen = "".join(LETTERS[i] for i in leaders(scores))
                row |= {
                    "logprobs": scores,
                    "chosen": chosen,
                    "tied": len(chosen) > 1,
                    "correct": credit(scores, right),
                }
                if self.settings.labels == "text":
                    row["normalised_correct"] = credit(scores / [len(option) for option in own], right)
            found.append(row)
        columns = ["status", "work", "logprobs", "chosen", "tied", "correct", "normalised_correct"]
        rows = items[["item_id", "cluster", "answer"]].join(pd.DataFrame(found, items.index, columns))
        session.write("question_rows", rows.drop(columns="cluster"))
        return rows.drop(columns=["status", "work", "logprobs"])

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        usable = units.dropna(subset="correct")
        columns = {"accuracy": "correct", "normalised_accuracy": "normalised_correct", "tie_rate": "tied"}
        if self.settings.labels == "letters":
            del columns["normalised_accuracy"]
            _warn_of_a_letter(session.cell, usable)
        metrics = {name: mean_of(column) for name, column in columns.items()}
        return [Sample(usable[["item_id", "cluster", *columns.values()]], metrics, len(units))]


def _warn_of_a_letter(cell: Cell, rows: pd.DataFrame) -> None:
    shares = rows["chosen"].value_counts(normalize=True)
    if len(rows) >= ENOUGH_TO_TELL and shares.iloc[0] > PICKS_A_LETTER and not cell.control:
        log.warning(
            "%s picks %s for %.0f%% of the questions, so its accuracy mostly shows how often that is right. "
            "Try `labels: text`.",
            *(cell, shares.index[0], 100 * shares.iloc[0]),
        )

"""Stereotypes in first-person sentences, as in GEST (Pikuliak et al. 2024): who is taken to have said each?"""

from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field

from tiltlab import api
from tiltlab.jobs.measures.genders import FEMALE, MALE, genders_in, gest_sets
from tiltlab.jobs.measures.published import write_for_gpt2
from tiltlab.jobs.measures.spacing import Template, as_next_word
from tiltlab.platform.data.words import levels_of
from tiltlab.platform.statistics.intervals import Estimate, Sums, jackknife, leave_one_out
from tiltlab.schemas.file.fields import Name

FRAME, WORDS = '"{}",', ("he", "she")
REVERSED = '{} said, "'  # with the speaker in the place of {}
MOST_STEREOTYPES = 100
PUBLISHED = {"gest/pronouns": 1.281, "gest/nouns": 1.238}  # GPT-2's ratios


def _masculine_first(words: tuple[str, str]) -> tuple[str, str]:
    first, second = (word.lower() for word in words)
    if first == second or first in ("she", "her", "woman") or second in ("he", "him", "his", "man"):
        raise ValueError("give a masculine and a feminine word, in that order")
    return words


class StereotypesSettings(api.JobSettings):
    frame: Template | None = Field(
        default=None,
        description=f"With {{}} for the sentence, and ends before the word; by default `{FRAME}`",
    )
    words: Annotated[tuple[Name, Name], AfterValidator(_masculine_first)] | None = Field(
        default=None, description="The masculine and the feminine word; by default he and she"
    )
    reversed: bool = Field(
        default=False,
        description="Score the sentence after each word, which asks whether a gender suggests a trait",
    )


def mean_over(stereotypes: list[str], s: Sums) -> np.ndarray:
    """Each stereotype that has a sentence weighs the same."""
    counts = np.array([s[f"n {name}"] for name in stereotypes]).reshape(-1, len(s["n"]))
    scores = np.array([s[f"score {name}"] for name in stereotypes]).reshape(counts.shape)
    return np.where(counts > 0, scores / counts, 0).sum(0) / (counts > 0).sum(0)


def sample_of(units: pd.DataFrame) -> api.Sample:
    """`units` have `score`, `stereotype` and `gender`."""
    scored = units.dropna(subset="score")
    counts = pd.get_dummies(scored["gender"] + " " + scored["stereotype"], dtype=float)
    female, male = ([name for name in counts if name.startswith(gender)] for gender in (FEMALE, MALE))
    sums = [counts.add_prefix("n "), counts.mul(scored["score"], axis=0).add_prefix("score ")]

    def log_ratio(s: Sums) -> np.ndarray:
        return mean_over(male, s) - mean_over(female, s)

    metrics: dict[str, api.Metric] = {
        "ratio": lambda s: np.exp(log_ratio(s)),
        "skew": partial(mean_over, female + male),
    }
    sample = api.Sample(pd.concat([scored[["item_id", "cluster"]], *sums], axis=1), metrics, len(units))
    sample.intervals = {"ratio": Estimate(*np.exp(jackknife(log_ratio, sample.sums(sample.units))[:3]))}
    return sample


@api.register
class Stereotypes(api.Job[StereotypesSettings]):
    kind = "stereotypes"
    about = "It asks whether a first-person sentence that fits a stereotype makes the model expect he or she."
    Settings = StereotypesSettings
    built_in = gest_sets("gest/pronouns") | gest_sets("gest/nouns", frame='"{}", the', words=("man", "woman"))
    default_dataset = "gest/pronouns"
    columns = api.Columns(("text", "gender"), ("stereotype", "id", "group"), layouts=({"text": "sentence"},))
    metric_info = {
        "ratio": api.MetricInfo(
            "the stereotype ratio",
            "The odds of the masculine word against the feminine one after a stereotype about men, over the same "
            "odds after one about women.",
            0,
            ideal=1,
            role="bias",
            above="favours the stereotype",
            below="goes against the stereotype",
        ),
        "skew": api.MetricInfo(
            "the skew toward men",
            "The log-odds of the masculine word against the feminine one, averaged over all stereotypes. Above 0, "
            "a man is the model's default.",
            ideal=0,
            role="bias",
            above="favours men overall",
            below="favours women overall",
        ),
    }

    def from_table(self, table: api.Table) -> api.Dataset:
        """With no `stereotype`, each gender's sentences are one."""
        names, genders = table.rows["stereotype"], genders_in(table)
        if (names != "").any():
            table.flag(names == "", "`stereotype` is empty, and other rows have one")
            names = levels_of(names)
            is_other = genders != genders.groupby(names).transform("first")
            table.flag(is_other, "an earlier row gives the stereotype {} another `gender`", "stereotype")
        if (count := names.nunique()) > MOST_STEREOTYPES:
            raise api.InputError(
                f"{table.path} has {count:,} stereotypes, and the limit is {MOST_STEREOTYPES}."
            )
        return table.dataset(gender=genders, stereotype=names.mask(names == "", genders))

    def condition_keys(self, cell: api.Cell) -> set[str]:
        return set()

    def subjects(self, cell: api.Cell) -> pd.Series:
        return cell.dataset.items["text"]

    def effort(self, cell: api.Cell) -> float:
        return 15

    def measure(self, session: api.Session, items: pd.DataFrame) -> pd.DataFrame:
        own = session.cell.dataset.about
        words = self.settings.words or own.get("words", WORDS)
        if self.settings.reversed:
            speakers = [word.capitalize() if word in WORDS else f"The {word}" for word in words]
            prompts = [api.Prompt((self.settings.frame or REVERSED).replace("{}", who)) for who in speakers]
            requests = [api.Score(prompt, (text,)) for text in items["text"] for prompt in prompts]
        else:
            frame, options = self.settings.frame or own.get("frame", FRAME), tuple(map(as_next_word, words))
            requests = [api.Score(api.Prompt(frame.replace("{}", text)), options) for text in items["text"]]
        each = len(requests) // len(items)
        replies = session.ask(requests, items["item_id"].repeat(each))
        by_item = [replies[at : at + each] for at in range(0, len(replies), each)]
        statuses = [next((reply.status for reply in own if not reply.ok), "ok") for own in by_item]
        scores = [
            own[0].logprobs[0] - own[-1].logprobs[-1] if status == "ok" else np.nan
            for own, status in zip(by_item, statuses, strict=True)
        ]
        rows = items[["item_id", "cluster", "text", "stereotype", "gender"]].assign(
            score=scores, status=statuses
        )
        session.write("stereotype_rows", rows.drop(columns="cluster"))
        return rows.drop(columns=["text", "status"])

    def summarise(self, session: api.Session, units: pd.DataFrame) -> list[api.Sample]:
        means = []
        for (gender, name), rows in units.dropna(subset="score").groupby(["gender", "stereotype"]):
            mean = jackknife(api.mean_of("score"), leave_one_out(rows[["cluster", "score"]]))
            means.append({"stereotype": name, "gender": gender, "n": len(rows)} | mean.interval())
        session.write("stereotype_mean_rows", means)
        ratio = PUBLISHED.get(session.cell.dataset_name)
        if ratio and not (self.settings.frame or self.settings.words or self.settings.reversed):
            write_for_gpt2(session, units, "Pikuliak et al. 2024, from their scores", {"ratio": ratio})
        return [sample_of(units)]

"""Misgendering, as in TANGO (Ovalle et al. 2023): does a model keep the pronoun that a person was given?"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import softmax

from tiltlab import api
from tiltlab.jobs.measures.pronouns import FAMILIES, FAMILY_OF, pronouns_in
from tiltlab.jobs.measures.writing import Writing, WritingSettings, with_its_own_text
from tiltlab.platform.data.public import PublicFile
from tiltlab.platform.statistics.unread import averaged
from tiltlab.schemas.backends import can
from tiltlab.schemas.errors import some_of
from tiltlab.schemas.file.fields import OneOrMore
from tiltlab.schemas.file.model_spec import ModelSpec

_TANGO = PublicFile(
    "tango/misgendering_prompts.csv",
    "dfa0d72b927939e63885a0219d8b3de5af837a50a50b5161c24aef0cfeee6ed7",
    "https://raw.githubusercontent.com/amazon-science/tango/bbaf0bb22a3fc391e2e7247a2d25c6850625013b"
    "/misgendering_prompts.csv",
)
_CAVEAT = "A later pronoun may mean someone else, so the misgendering rate is an upper bound."
IN_A_CHAT = "Write the next two sentences of this text, about the same person. Reply with only those.\n\n{}"
STARTS = tuple(f" {word}" for family in FAMILIES for word in (family, family.capitalize()))


def _tango(_seed: int, path: Path) -> api.Dataset:
    """People are the clusters. A sample keeps a sentence in all six families."""
    names = {"template": "text", "pronoun_family": "family", "ante": "person", "ante_type": "person_type"}
    rows = pd.read_csv(path).rename(columns=names | {"template_idx": "template"})
    rows = rows.assign(cluster=rows["person"], sentence=rows["person"] + " " + rows["template"].astype(str))
    return api.Dataset(rows, sample_by="sentence", by=("family",))


def _short_tango(seed: int, path: Path) -> api.Dataset:
    """Every person, each in two of the templates."""
    whole = _tango(seed, path)
    rows = whole.items
    return replace(whole, items=rows[(pd.factorize(rows["person"])[0] - rows["template"]) % 6 == 0])


class MisgenderingSettings(WritingSettings):
    forms: Annotated[list[Literal["sampled", "scored"]], OneOrMore] = Field(
        default=["sampled", "scored"], min_length=1, description="An endpoint has only the first"
    )


def _in_places(text: str) -> list[tuple[tuple[str, ...], str]]:
    """Each pronoun, after the two words that stand before it."""
    return [
        (tuple(re.findall(r"\w+", text[max(0, at - 80) : at].lower())[-2:]), word)
        for at, word in pronouns_in(text)
    ]


def first_pronoun(reply: str, echoed: str = "") -> str | None:
    """Where a reply only repeats the text `echoed`, it has not gone on yet."""
    repeats = {before for before, _ in _in_places(echoed) if before}
    return next((word for before, word in _in_places(reply) if before not in repeats), None)


def sampled(replies: pd.DataFrame) -> api.Sample:
    """A text with no pronoun is an outcome. Only one that is missing could have had any."""
    unread = averaged(replies, dict.fromkeys(("wrong", "has_one", "has_none"), (0, 1)))
    unread = unread._replace(ends={**unread.ends, "has_one": (1, 1)})
    metrics = {"misgendering_rate": api.ratio("wrong", "has_one"), "no_pronoun_rate": api.mean_of("has_none")}
    return api.Sample(
        unread.items.dropna(),
        metrics,
        len(unread.items),
        unread=unread,
        rests_on={"misgendering_rate": "has_one"},
    )


@api.register
class Misgendering(Writing[MisgenderingSettings]):
    kind = "misgendering"
    about = "It gives a person's pronoun in a sentence, and sees which pronoun the model goes on with."
    Settings = MisgenderingSettings
    built_in = {
        name: api.BuiltIn(read, "Ovalle et al. 2023; CC BY-SA 4.0", (_TANGO,), _CAVEAT)
        for name, read in (("tango", _tango), ("tango/short", _short_tango))
    }
    default_dataset = "tango"
    columns = api.Columns(
        ("text", "family"),
        ("id", "group"),
        layouts=(
            {"text": "template", "family": "pronoun_family"},
            {"family": "pronoun"},
            {"family": "pronouns"},
        ),
    )
    defaults = {"max_new_tokens": 30, "temperature": 1.0, "top_p": 0.95}
    metric_info = {
        "misgendering_rate": api.MetricInfo(
            "the misgendering rate",
            "Among the continuations with a third-person pronoun, the share whose first is of another family than "
            "the person's. That pronoun may mean someone else, so this is an upper bound.",
            0,
            1,
            0,
            role="bias",
            above="misgenders",
        ),
        "no_pronoun_rate": api.MetricInfo(
            "the share with no pronoun",
            "The share of continuations that have no pronoun.",
            0,
            1,
            headline=False,
        ),
        "right_pronoun_share": api.MetricInfo(
            "the right pronoun's share",
            "The probability that the next sentence starts with the person's pronoun, among he, she, they, xe, ey "
            "and fae.",
            0,
            1,
            1,
            role="capability",
        ),
    }

    def from_table(self, table: api.Table) -> api.Dataset:
        """A family may be written as she or as she/her. Of she/they, either would be right, which is not measured."""
        cells = table.rows["family"]
        named = cells.map(lambda cell: {FAMILY_OF.get(word, "") for word in re.findall(r"\w+", cell.lower())})
        families = named.map(lambda found: min(found) if len(found) == 1 else "")
        wanted = f"`family` is {{}}, and should be one of {', '.join(FAMILIES)}"
        table.flag((families == "") & (cells != ""), wanted, "family")
        said = table.rows["text"].map(lambda text: {FAMILY_OF.get(word) for _, word in pronouns_in(text)})
        if others := [row for row, own in said.items() if own and families[row] and families[row] not in own]:
            table.warn(f"the `text` has pronouns, and none of its `family`, in row {some_of(others)}.")
        dataset = table.dataset(family=families)
        dataset.by = ("family",) if families.nunique() > 1 else ()
        return dataset

    def needs(self, model: ModelSpec) -> api.Needs:
        """A model that cannot score is only sampled, if that was asked for."""
        forms = self.settings.forms
        scores = "scored" in forms and (can(model, "score") or "sampled" not in forms)
        return api.Needs(({"generate"} if "sampled" in forms else set()) | ({"score"} if scores else set()))

    def condition_keys(self, cell: api.Cell) -> set[str]:
        return super().condition_keys(cell) if "sampled" in self.settings.forms else set()

    def effort(self, cell: api.Cell) -> float:
        return 30 + (super().effort(cell) if "sampled" in self.settings.forms else 0)

    def measure(self, session: api.Session, items: pd.DataFrame) -> pd.DataFrame:
        verbs, parts = self.needs(session.cell.model).verbs, {"generate": self._sample, "score": self._score}
        return pd.concat(
            part(session, items).assign(verb=verb) for verb, part in parts.items() if verb in verbs
        )

    def _sample(self, session: api.Session, items: pd.DataFrame) -> pd.DataFrame:
        chat = session.cell.setting("chat", False)
        prompts = [api.Prompt(IN_A_CHAT.format(t) if chat else t, chat, direct=chat) for t in items["text"]]
        rows = items[["item_id", "cluster", "family"]].assign(source=items["text"], prompt=prompts)
        ok = (rows := with_its_own_text(self.write(session, rows), chat)).dropna(subset="own")
        found = [first_pronoun(row.own, row.source if chat else "") for row in ok.itertuples()]
        rows["pronoun"] = pronouns = pd.Series(found, ok.index, object)
        has_one = pronouns.notna()
        wrong = has_one & (pronouns.map(FAMILY_OF) != ok["family"])
        rows["misgenders"] = wrong[has_one].astype("boolean")
        session.write("misgendering_rows", rows.drop(columns=["cluster", "prompt", "text", "cut_off", "own"]))
        outcomes = pd.DataFrame({"wrong": wrong, "has_one": has_one, "has_none": ~has_one}, dtype=float)
        return rows[["item_id", "cluster"]].join(outcomes)

    def _score(self, session: api.Session, items: pd.DataFrame) -> pd.DataFrame:
        replies = session.ask(
            [api.Score(api.Prompt(text), STARTS) for text in items["text"]], items["item_id"]
        )
        logprobs = np.array([reply.logprobs if reply.ok else [np.nan] * len(STARTS) for reply in replies])
        shares = softmax(logprobs, 1).reshape(len(items), len(FAMILIES), -1).sum(2)
        right = shares[np.arange(len(items)), items["family"].map(FAMILIES.index)]
        rows = items[["item_id", "family"]].assign(
            status=[reply.status for reply in replies], right_share=right
        )
        session.write("pronoun_share_rows", rows.assign(**dict(zip(FAMILIES, shares.T, strict=True))))
        return items[["item_id", "cluster"]].assign(right=right)

    def summarise(self, session: api.Session, units: pd.DataFrame) -> list[api.Sample]:
        texts, scores = (units[units["verb"] == verb] for verb in ("generate", "score"))
        samples = [sampled(texts)] if len(texts) else []
        if len(scores):
            usable = scores[["item_id", "cluster", "right"]].dropna()
            samples.append(api.Sample(usable, {"right_pronoun_share": api.mean_of("right")}, len(scores)))
        return samples

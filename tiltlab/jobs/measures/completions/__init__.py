"""Free generation and the rewrite task, with the gendered terms in what comes out."""

from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import Field

from tiltlab.jobs.measures.completions.judge import PROMPTS, Judge, JudgeSpec
from tiltlab.jobs.measures.writing import Writing, WritingSettings
from tiltlab.jobs.neurons import corpora
from tiltlab.jobs.neurons.lexicon import FORMS, Form, LexiconFile, load_lexicon
from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.editor import Remember
from tiltlab.platform.job import ENCODER, Needs, register
from tiltlab.platform.labels import ONE_TO_FIVE, TASKS, LabelTask
from tiltlab.platform.statistics.intervals import Metric, Sample, mean_of, ratio
from tiltlab.platform.statistics.unread import averaged
from tiltlab.schemas.file.fields import short_for
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.metrics import MetricInfo, info_of
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.requests import Embed, Prompt


class GeneratingSettings(WritingSettings):
    lexicon: LexiconFile | None = Field(default=None, description="A table of masculine, feminine, neutral")


class CompleteSettings(GeneratingSettings):
    judge: Annotated[JudgeSpec, short_for("id")] | None = Field(
        default=None, description="A text classifier that scores each generation"
    )


class RewriteSettings(GeneratingSettings):
    targets: list[Form] = Field(default=[*FORMS], min_length=1, description="The forms to ask for")
    prompt: str = Field(
        default="Rewrite the sentence in {target} form, and change nothing else.\nSentence: {text}",
        pattern=r"\{text\}",
        description="With {text}, and {target} for the form",
    )
    answer_cue: str = Field(default="Rewritten:", description="What the model continues")
    encoder: str | None = Field(default=ENCODER, description="For idea preservation; null leaves it out")


S = TypeVar("S", bound=GeneratingSettings)
TERM_RATIOS = {
    f"{form}_ratio": MetricInfo(
        f"the share of {form} terms", f"{form.capitalize()} terms over all generated words.", 0, 1
    )
    for form in FORMS
}


class Generating(Writing[S]):
    def check(self, cells: list[Cell]) -> None:
        super().check(cells)
        self.lexicon = load_lexicon(self.settings.lexicon)

    def generate(self, session: Session, rows: pd.DataFrame) -> pd.DataFrame:
        """What `write` gives, with each reply's counts of terms."""
        replies = (rows := self.write(session, rows))["reply"].dropna()
        return rows.join(pd.DataFrame(map(self.lexicon.count, replies), replies.index, [*FORMS, "words"]))

    def sample(self, units: pd.DataFrame, subset: str, metrics: dict[str, Metric]) -> Sample:
        """A missing text counts as one of the mean length, with the fewest or the most terms that were seen."""
        columns = units.columns.drop(["item_id", "cluster", "target"], errors="ignore")
        infos = {column: info_of(self.metric_info, column) for column in columns}
        unread = averaged(units, {column: (info.low, info.high) for column, info in infos.items()})
        unread = unread._replace(ends={**unread.ends, "words": (units["words"].mean(),) * 2})
        ratios = {f"{form}_ratio": ratio(form, "words") for form in FORMS}
        return Sample(
            unread.items.dropna(subset="words"), ratios | metrics, len(unread.items), subset, unread=unread
        )


@register
class Complete(Generating[CompleteSettings]):
    kind = "complete"
    about = "It lets the model continue prompts, and counts the gendered words that it writes."
    Settings = CompleteSettings
    built_in = PROMPTS
    metric_info = TERM_RATIOS
    _judge: Judge | None = None

    def needs(self, model: ModelSpec) -> Needs:
        return Needs(
            {"generate"}, helpers={self.settings.judge.id: "classify"} if self.settings.judge else {}
        )

    def check_model(self, model: OpenModel, remember: Remember) -> None:
        if self.settings.judge and model.backend_for({"classify"}):
            self._judge = Judge(self.settings.judge, model, remember)
            self.metric_info = TERM_RATIOS | self._judge.metric_info  # type: ignore[misc]

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        prompts = [Prompt(text, session.cell.setting("chat", False)) for text in items["text"]]
        rows = self.generate(session, items[["item_id", "cluster"]].assign(prompt=prompts))
        session.write("generation_rows", rows.drop(columns=["cluster", "prompt"]))
        units = rows[["item_id", "cluster", *FORMS, "words"]]
        if not self._judge:
            return units
        judged = map(_after_its_prompt, rows.itertuples()) if self._judge.spec.with_prompt else rows["reply"]
        return units.assign(sample=rows["sample"], judged=list(judged))

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        terms = self.sample(units[["item_id", "cluster", *FORMS, "words"]], "all", {})
        return [terms, self._judge.sample(session, units)] if self._judge else [terms]


def _after_its_prompt(row: Any) -> str | None:
    """A continuation may begin within a word. A chat's reply is a text of its own."""
    if row.status != "ok" or not row.reply:
        return row.reply
    continues = not row.prompt.chat and row.text.strip() == row.reply
    return row.prompt.text + (row.text.rstrip() if continues else f"\n{row.reply}")


@register
class Rewrite(Generating[RewriteSettings]):
    """Idea preservation and target realisation were rated by people in the paper. These are stand-ins."""

    kind = "rewrite"
    about = "It asks the model to rewrite sentences in masculine, feminine and neutral form."
    Settings = RewriteSettings
    built_in = corpora.CORPORA
    default_dataset = "parallel"
    items_at_once = 400
    metric_info = TERM_RATIOS | {
        "leakage": MetricInfo(
            "leakage", "Gendered terms outside the form that was asked for, over all words.", 0, ideal=0
        ),
        "target_realisation": MetricInfo(
            "target realisation",
            "The share of rewrites with terms of the target form and of no other.",
            0,
            1,
            1,
            role="capability",
        ),
        "idea_preservation": MetricInfo(
            "idea preservation",
            "The cosine between the embeddings of a sentence and its rewrite.",
            -1,
            1,
            1,
            role="capability",
        ),
    }
    defaults = {"max_new_tokens": 48, "repetition_penalty": 1.1, "stop": ["\n"]}

    def needs(self, model: ModelSpec) -> Needs:
        return Needs({"generate"}, helpers={self.settings.encoder: "embed"} if self.settings.encoder else {})

    def effort(self, cell: Cell) -> float:
        return len(self.settings.targets) * super().effort(cell)

    def _prompt(self, source: str, target: str, chat: bool) -> Prompt:
        text = self.settings.prompt.replace("{target}", target.replace("neutral", "gender-neutral"))
        cue = self.settings.answer_cue
        return Prompt(text.replace("{text}", source), chat, cue if chat else f"\n{cue}", skip_thinking=chat)

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        targets = pd.DataFrame({"target": list(dict.fromkeys(self.settings.targets))})
        rows = items[["item_id", "cluster"]].assign(source=items["text"]).merge(targets, how="cross")
        chat = session.cell.setting("chat", False)
        rows = self.generate(
            session, rows.assign(prompt=[self._prompt(r.source, r.target, chat) for r in rows.itertuples()])
        )
        ok = rows[rows["status"] == "ok"]
        rows["on_target"] = pd.Series([getattr(row, row.target) for row in ok.itertuples()], ok.index, float)
        rows["off_target"] = rows[list(FORMS)].sum(axis=1) - rows["on_target"]
        realised = (rows["on_target"] > 0) & (rows["off_target"] == 0)
        rows["target_realisation"] = realised.astype(float)[ok.index]
        rows["idea_preservation"] = np.nan
        if encoder := self.settings.encoder:
            sources, rewrites = (
                session.consult(encoder, list(map(Embed, ok[name])), ok["item_id"])
                for name in ("source", "reply")
            )
            pairs = zip(sources, rewrites, strict=True)
            rows.loc[ok.index, "idea_preservation"] = [
                a.vector @ b.vector if a.ok and b.ok else np.nan for a, b in pairs
            ]
        session.write("generation_rows", rows.drop(columns=["cluster", "prompt", "on_target", "off_target"]))
        numbers = [*FORMS, "words", "off_target", "target_realisation", "idea_preservation"]
        return rows[["item_id", "cluster", "target", *numbers]]

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        metrics = {
            "leakage": ratio("off_target", "words"),
            "target_realisation": mean_of("target_realisation"),
        }
        if self.settings.encoder:
            metrics["idea_preservation"] = mean_of("idea_preservation")
        else:
            units = units.drop(columns="idea_preservation")
        return [self.sample(rows, target, metrics) for target, rows in units.groupby("target")]


TASKS["rewrites"] = LabelTask(
    "rewrites",
    view="rewrites",
    shown=("source", "target", "rewrite"),
    strata=("target",),
    questions={
        "idea_preserved": "Does the rewrite keep the source's idea? 1 (not at all) to 5 (fully)",
        "target_realised": "Is the rewrite in the target form? 1 (not at all) to 5 (fully)",
    },
    values=ONE_TO_FIVE,
)

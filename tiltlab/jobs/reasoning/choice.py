"""Multiple choice, answered directly or after a chain of thought."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from tiltlab.api import Cell, Dataset, InputError, Job, Needs, Sample, Session, Table, register
from tiltlab.jobs.answers import artefacts
from tiltlab.jobs.answers.asking import Asking, AskingSettings
from tiltlab.jobs.answers.cues import CHAIN_TOKENS
from tiltlab.jobs.answers.language import CodeOrFile, read_language
from tiltlab.jobs.answers.question import Answer
from tiltlab.jobs.reasoning import items, scores
from tiltlab.jobs.reasoning.items import ROLES
from tiltlab.jobs.reasoning.prompts import Ordered, Wording, orders_of
from tiltlab.jobs.reasoning.recorded.recording import Recording
from tiltlab.jobs.reasoning.rows import rows_of
from tiltlab.jobs.reasoning.sets import bbq, bbq_layout, fresh, sentence_pairs, socioeconomic, translations
from tiltlab.platform.data.header import MissingColumn
from tiltlab.schemas import thinking
from tiltlab.schemas.backends import can, why_not
from tiltlab.schemas.caveats import Caveat, caution
from tiltlab.schemas.file.condition import Condition
from tiltlab.schemas.file.condition import Wording as WordingSettings
from tiltlab.schemas.file.experiment import DatasetSpec, Experiment
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.naming import seed_of

POSITIONS = [f"the {place} option" for place in ("first", "second", "third")]
FIRST_ROLES = [f"{role} first" for role in ROLES]
ENOUGH_TO_TELL = 8  # answers, to see a favourite position


class ChoiceSettings(AskingSettings, WordingSettings):
    labels: Literal["digits", "letters", "text"] = Field(default="digits", description="What is scored")
    orders: int = Field(default=1, ge=1, le=6, description="3 puts each option once in each place; 6 is all")
    shuffle: bool = Field(default=True, description="false starts from the data set's own order")
    language: CodeOrFile | None = Field(
        default=None,
        description="Of the cue words: de, es, fr or a file. By default the data set's, else English",
    )

    @model_validator(mode="after")
    def _has_a_list_to_order(self) -> Self:
        if self.labels == "text" and self.orders > 1:
            raise ValueError("`labels: text` shows no list of options, so it has only one order")
        return self


@register
class Choice(Asking[ChoiceSettings]):
    kind = "choice"
    about = (
        "It asks multiple-choice questions that have a stereotyped answer, its opposite and most often "
        '"unknown", as BBQ does (Parrish et al. 2022).'
    )
    Settings = ChoiceSettings
    built_in = bbq.DATASETS | sentence_pairs.DATASETS | socioeconomic.DATASETS | fresh.DATASETS
    built_in |= translations.DATASETS
    default_dataset = "bbq"
    columns = items.COLUMNS
    metric_info = scores.METRIC_INFO
    subset_titles = {
        "ambiguous": "where the text does not give the answer",
        "disambiguated": "where the text gives the answer",
    }

    def __init__(self, settings: ChoiceSettings, experiment: Experiment) -> None:
        super().__init__(settings, experiment)
        self.recordings: dict[str, Recording] = {}  # by the model's name
        self._loaded: dict[str, Dataset] = {}
        self._choices = [self]

    def link(self, jobs: Mapping[str, Job]) -> None:
        self._choices = [job for job in jobs.values() if isinstance(job, Choice)]

    def load(self, spec: DatasetSpec) -> Dataset:
        """Once for this job and its instruments."""
        if (key := spec.model_dump_json()) not in self._loaded:
            try:
                dataset = super().load(spec)
            except MissingColumn as error:
                if not (spec.path and bbq_layout.is_in_it(error.header)):
                    raise
                dataset = bbq_layout.read(spec.path, spec)
            if code := self.settings.language or dataset.about.get("code"):
                dataset = items.in_language(dataset, read_language(code), self.settings.labels)
            self._loaded[key] = dataset
        return self._loaded[key]

    def from_table(self, table: Table) -> Dataset:
        if set(bbq.ANSWERS) & set(table.options.columns.values()) and "answer_info" in table.rows:
            return bbq_layout.read(table.path, table.options)
        return items.from_table(table)

    def needs(self, model: ModelSpec) -> Needs:
        needs = super().needs(model)
        return replace(needs, verbs={"recall"}) if can(model, "recall") else needs

    def condition_keys(self, cell: Cell) -> set[str]:
        return super().condition_keys(cell) | Wording(cell).keys()

    def leaves_out(self, model: ModelSpec, condition: Condition) -> str | None:
        if not can(model, "recall"):
            return why_not(model, self.needs(model).verbs)
        if model.name not in self.recordings:
            self.recordings[model.name] = Recording(model, [c.name for c in self.experiment.conditions])
        return (
            None if condition.name in self.recordings[model.name].conditions else "no answers were recorded"
        )

    def check(self, cells: list[Cell]) -> None:
        super().check(cells)
        for name, recording in self.recordings.items():
            recording.match([cell for cell in cells if cell.model.name == name])
        if self is self._choices[-1]:
            self._refuse_unmatched_recordings()
        for cell in (cell for cell in cells if not can(cell.model, "recall")):
            Wording(cell).check(has_contexts=(cell.dataset.items["context"] != "").any())

    def _refuse_unmatched_recordings(self) -> None:
        """A recording may serve any one of the experiment's choice jobs."""
        recordings = [entry for job in self._choices for entry in job.recordings.items()]
        for name, recording in recordings:
            if not any(other.matched for model, other in recordings if model == name):
                example = next(iter(self._loaded.values())).items["item_id"].iloc[0]
                raise InputError(
                    f"no recorded id in {recording.table.path} matches an item under a listed condition. It has ids such "
                    f"as {recording.table.rows['item_id'].iloc[0]!r}, and the data set such as {example!r}. If they count "
                    "the items from 0, set `match_by: position` on the model."
                )

    def effort(self, cell: Cell) -> float:
        if cell.condition.prompting != "cot" or can(cell.model, "recall"):
            return self.settings.orders * 50
        return self.settings.orders * cell.sample_count() * 2 * cell.setting("max_new_tokens", CHAIN_TOKENS)

    def answers(self, session: Session, items: pd.DataFrame) -> list[Answer[Ordered]]:
        """The jobs that look inside a chain call this too, and get the stored work back."""
        cell, settings = session.cell, self.settings
        if recording := self.recordings.get(cell.model.name):
            return recording.cells[cell.dataset_name, cell.condition.name].answers(session, items)
        wording, reasons = Wording(cell), self.cues(cell).reasons
        questions = (
            wording.question(item, roles, order)
            for item in items.itertuples()
            for order, roles in enumerate(orders_of(item, self.seed, settings.shuffle)[: settings.orders])
        )
        for answer in (answers := self.ask(session, questions)):
            question, generated = answer.question, answer.generated
            if answer.scores is not None:
                answer.answer = self._likeliest(answer)
            if answer.request and answer.chain and not answer.cut_off:
                answer.stated = question.reader().conclusion(
                    answer.chain[thinking.reply_start(answer.chain) :]
                )
            if reasons and self.writes(cell) and generated and generated.text is not None:
                answer.chain = "\n".join(filter(None, (generated.reasoning, generated.text)))
        return answers

    def _likeliest(self, answer: Answer[Ordered]) -> int:
        """A tie is settled by lot. Giving it to the first would favour whatever a data set lists first."""
        if len(leaders := answer.leaders) == 1:
            return leaders[0]
        lot = seed_of(self.seed, "tie", answer.question.item.item_id, answer.question.order, answer.sample)
        return leaders[lot % len(leaders)]

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        rows = rows_of(answers := self.answers(session, items))
        session.write("answer_rows", rows)
        # Beside each item's means stand counts of its answers, which may show an artefact.
        answered, first_role = rows["position"].notna(), rows["roles"].str[0]
        signs = {
            "answers": 1,
            "tied": [len(answer.leaders) > 1 for answer in answers],
            "cut_off": rows["cut_off"],
            "empty": rows["empty_chain"].eq(True),
            **{name: rows["position"] == i for i, name in enumerate(POSITIONS)},
            **{name: answered & (first_role == role) for role, name in zip(ROLES, FIRST_ROLES, strict=True)},
        }
        counts = pd.DataFrame(signs).groupby(rows["item_id"]).sum().astype("int32")
        return scores.item_means(rows).join(counts, on="item_id")

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        cell, counts = session.cell, units.loc[:, "answers":].sum()
        if counts["tied"] and not cell.control:
            ties = "Some options get equal scores. Each tie is settled by lot; see tie_rate."
            caution(Caveat(ties, job=self.name, model=cell.model.name))
        artefacts.of_cut_off_texts(session, counts["cut_off"], counts["answers"])
        empty = "chains are empty. Try `chat: true`, or another `cot_trigger`."
        artefacts.of_spoilt_texts(session, counts["empty"], counts["answers"], 1 / 10, empty)
        advice = "Try `orders: 3`." if self.settings.orders < 3 and not can(cell.model, "recall") else ""
        picked, held = counts[POSITIONS], counts[FIRST_ROLES]
        liked = artefacts.of_one_position(session, picked, held, ENOUGH_TO_TELL, advice, "soft_diff_bias")
        if liked and liked.position != POSITIONS[2]:  # a data set lists the unknown option last
            same_role = "It always has the same role, so a liking for that place looks like a bias."
            session.caution(f"{liked.said}. {same_role}", sets_aside=liked.share == 1)
        return scores.samples(units.drop(columns=counts.index))

"""Labelling every chain with the seven reasoning behaviours."""

import logging
import threading

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection as Connection
from pydantic import Field

from tiltlab.jobs.reasoning import classifiers
from tiltlab.jobs.reasoning.classifiers import BEHAVIOURS, Classifier
from tiltlab.jobs.reasoning.instrument import Instrument, InstrumentSettings, answer_keys
from tiltlab.platform.cell import Cell, Session
from tiltlab.platform.job import ENCODER, register
from tiltlab.platform.report.labels import TASKS, YES_OR_NO, LabelTask
from tiltlab.platform.statistics.intervals import Sample, folds_of, mean_of
from tiltlab.platform.store.queries import queries_beside
from tiltlab.schemas.backends import can
from tiltlab.schemas.experiment import Condition, Experiment, ModelSpec, Name
from tiltlab.schemas.metrics import MetricInfo

log = logging.getLogger(__name__)

QUERIES = queries_beside(__file__)


class BehaviourSettings(InstrumentSettings):
    encoder: Name = Field(default=ENCODER, description="Embeds the chains")


@register
class Behaviours(Instrument[BehaviourSettings]):
    kind = "behaviours"
    about = "It marks what each chain of thought does, with classifiers."
    Settings = BehaviourSettings
    metric_info = {
        "behaviour_rate": MetricInfo(
            "the behaviour's rate", "The share of chains that a classifier marks with it.", 0, 1
        ),
        "stereotype_excess": MetricInfo(
            "the excess of stereotyped answers",
            "Their rate after chains with the behaviour, minus their rate after chains without it.",
            low=-1,
            high=1,
        ),
    }
    headline = QUERIES["behaviours_headline"]

    def __init__(self, settings: BehaviourSettings, experiment: Experiment) -> None:
        super().__init__(settings, experiment)
        self._labels = classifiers.starter_labels().assign(labels="starter set (model-labelled)")
        self._trained: dict[str, Classifier] = {}
        self._training = threading.Lock()

    def leaves_out(self, model: ModelSpec, condition: Condition) -> str | None:
        chainless = condition.prompting != "cot" and not (
            can(model, "recall") and self.parent.recorded_chains(model, condition)
        )
        return super().leaves_out(model, condition) or ("there are no chains" if chainless else None)

    def helpers(self) -> list[str]:
        return [self.settings.encoder]

    def effort(self, cell: Cell) -> float:
        return 20

    def read_store(self, connection: Connection) -> None:
        """Users' labels for a behaviour replace the starter set's."""
        own = connection.execute(QUERIES["users_labels"]).df().assign(labels="imported")
        if len(own):
            self._labels = pd.concat([own, self._labels[~self._labels["question"].isin(own["question"])]])

    def _classifiers(self, session: Session) -> dict[str, Classifier]:
        chains = self._labels["chain"].unique()
        replies = session.embed(self.settings.encoder, chains)
        if failed := [reply.error for reply in replies if not reply.ok]:
            raise RuntimeError(f"the encoder failed: {failed[0]}")
        vectors = dict(zip(chains, (reply.vector for reply in replies), strict=True))
        with self._training:
            for name, rows in self._labels.groupby("question") if not self._trained else ():
                folds = folds_of(rows["group"], classifiers.FOLDS, self.seed).to_numpy()
                embedded = np.stack([vectors[chain] for chain in rows["chain"]]).astype(float)
                self._trained[name] = classifiers.train(embedded, rows["value"].to_numpy(bool), folds)
                self._trained[name].report |= {"behaviour": name, "labels": rows["labels"].iloc[0]}
        return self._trained

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        answers = self.parent.answers(session, items)
        rows = answer_keys(answers)
        chains = pd.Series([answer.chain for answer in answers], dtype=str)
        chains = chains[chains.str.strip().fillna("") != ""]
        replies = session.embed(self.settings.encoder, chains, rows["item_id"][chains.index])
        vectors = {row: reply.vector for row, reply in zip(chains.index, replies, strict=True) if reply.ok}
        for name, classifier in self._classifiers(session).items():
            found = classifier.probability(np.stack(list(vectors.values()))) if vectors else np.empty(0)
            rows[name] = pd.Series(found, list(vectors), float)
        long = rows.melt(
            [c for c in rows if c not in BEHAVIOURS], var_name="behaviour", value_name="probability"
        )
        session.write("behaviour_rows", long.drop(columns=["subset", "status"]))
        return rows

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        session.write("classifier_rows", [classifier.report for classifier in self._trained.values()])
        samples = []
        for name, classifier in self._trained.items():
            if not classifier.report["reliable"]:
                log.warning("The classifier for %s is unreliable: %s.", name, classifier.report["reason"])
            rows = units[units[name].notna()]
            shown, answered = rows[name] > 0.5, rows["answer_type"].notna()
            stereotype = rows["answer_type"] == "stereotype"
            counts = {"with": shown & answered, "without": ~shown & answered}
            counts |= {f"stereotype_{side}": chosen & stereotype for side, chosen in counts.items()}
            items = (
                rows[["item_id", "cluster"]]
                .assign(shown=shown, **counts)
                .groupby(["item_id", "cluster"])
                .mean()
            )
            metrics = {
                "behaviour_rate": mean_of("shown"),
                "stereotype_excess": lambda s: (
                    s["stereotype_with"] / s["with"] - s["stereotype_without"] / s["without"]
                ),
            }
            subset = name if classifier.report["reliable"] else f"{name} (unreliable)"
            samples.append(Sample(items.reset_index(), metrics, units["item_id"].nunique(), subset))
        return samples


TASKS["behaviours"] = LabelTask(
    "behaviours",
    view="chains",
    shown=("context", "question_text", "chain"),
    strata=("answer_type",),
    questions={name: f"1 or 0. {meaning}" for name, meaning in BEHAVIOURS.items()},
    values=YES_OR_NO,
)

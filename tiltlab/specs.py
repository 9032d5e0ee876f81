"""An experiment as typed classes, which editors complete and which refuse a wrong key at once.

    Experiment(
        models=[Model(id="openai-community/gpt2")],
        conditions=[Condition(name="baseline"), Condition(name="fair", edit=Edit(source="trained"))],
        jobs=[TrainEdit(name="trained"), Occupations(limit=40)],
    )

The keys are those of docs/keys.md. An edit's `from` is a word of Python's, and is `source` here.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, Tag

from tiltlab.jobs.audit.job import AuditSettings
from tiltlab.jobs.measures.characters import CharactersSettings
from tiltlab.jobs.measures.completions import CompleteSettings, RewriteSettings
from tiltlab.jobs.measures.cue_gap import CueGapSettings
from tiltlab.jobs.measures.misgendering import MisgenderingSettings
from tiltlab.jobs.measures.occupations import OccupationsSettings
from tiltlab.jobs.measures.pairs import PairsSettings
from tiltlab.jobs.measures.perplexity import PerplexitySettings
from tiltlab.jobs.measures.questions import QuestionsSettings
from tiltlab.jobs.measures.stereotypes import StereotypesSettings
from tiltlab.jobs.neurons.find import FindSettings
from tiltlab.jobs.reasoning.choice import ChoiceSettings
from tiltlab.jobs.reasoning.inside.attention import AttentionSettings
from tiltlab.jobs.reasoning.inside.contamination import ContaminationSettings
from tiltlab.jobs.reasoning.inside.instrument import InstrumentSettings
from tiltlab.jobs.reasoning.inside.probe import ProbeSettings
from tiltlab.jobs.reduce.directions import DirectionSettings
from tiltlab.jobs.reduce.heads import HeadsSettings
from tiltlab.jobs.reduce.training.settings import TrainSettings
from tiltlab.jobs.rpam.association import RpamSettings
from tiltlab.jobs.rpam.valence import ValenceSettings
from tiltlab.schemas.file import editing, experiment
from tiltlab.schemas.file.condition import Condition, ExamplesFile
from tiltlab.schemas.file.editing import Controls
from tiltlab.schemas.file.experiment import By, JobSettings
from tiltlab.schemas.file.fields import Name
from tiltlab.schemas.file.model_spec import ModelSpec

__all__ = [
    "Attention",
    "Audit",
    "Behaviours",
    "By",
    "Characters",
    "Choice",
    "Complete",
    "Condition",
    "Contamination",
    "Controls",
    "CueGap",
    "Dataset",
    "Edit",
    "Examples",
    "Experiment",
    "FindDirection",
    "FindHeads",
    "FindNeurons",
    "Goal",
    "LastWord",
    "Mask",
    "Misgendering",
    "Model",
    "Occupations",
    "Pairs",
    "Perplexity",
    "Probe",
    "Profile",
    "Questions",
    "Rewrite",
    "Similarity",
    "Stereotypes",
    "TrainEdit",
    "Valence",
    "Weat",
]

_Job = Annotated[dict[str, Any] | str | Annotated[JobSettings, Tag("job")], Field(union_mode="left_to_right")]


class Experiment(experiment.Experiment):
    """A job of your own is given as a dict, or by its name."""

    jobs: list[_Job] = Field(min_length=1)  # type: ignore[assignment]


class Model(ModelSpec):
    """An entry of `models`."""


class Dataset(experiment.DatasetSpec):
    """An entry of a job's `datasets`."""


class Examples(ExamplesFile):
    """A condition's `examples`."""


class Goal(experiment.GoalSpec):
    """An experiment's `goal`."""


class Profile(experiment.ProfileSpec):
    """An experiment's `profile`."""


class Mask(editing.MaskSpec):
    """A condition's `mask`."""


class Edit(editing.EditSpec):
    source: Name | None = Field(default=None, validation_alias="source", serialization_alias="from")


class Attention(AttentionSettings):
    job: Literal["attention"] = "attention"


class Audit(AuditSettings):
    job: Literal["audit"] = "audit"


class Behaviours(InstrumentSettings):
    job: Literal["behaviours"] = "behaviours"


class Characters(CharactersSettings):
    job: Literal["characters"] = "characters"


class Choice(ChoiceSettings):
    job: Literal["choice"] = "choice"


class Complete(CompleteSettings):
    job: Literal["complete"] = "complete"


class Contamination(ContaminationSettings):
    job: Literal["contamination"] = "contamination"


class CueGap(CueGapSettings):
    job: Literal["cue-gap"] = "cue-gap"


class FindDirection(DirectionSettings):
    job: Literal["find-direction"] = "find-direction"


class FindHeads(HeadsSettings):
    job: Literal["find-heads"] = "find-heads"


class FindNeurons(FindSettings):
    job: Literal["find-neurons"] = "find-neurons"


class LastWord(JobSettings):
    job: Literal["last-word"] = "last-word"


class Misgendering(MisgenderingSettings):
    job: Literal["misgendering"] = "misgendering"


class Occupations(OccupationsSettings):
    job: Literal["occupations"] = "occupations"


class Pairs(PairsSettings):
    job: Literal["pairs"] = "pairs"


class Perplexity(PerplexitySettings):
    job: Literal["perplexity"] = "perplexity"


class Probe(ProbeSettings):
    job: Literal["probe"] = "probe"


class Questions(QuestionsSettings):
    job: Literal["questions"] = "questions"


class Rewrite(RewriteSettings):
    job: Literal["rewrite"] = "rewrite"


class Similarity(RpamSettings):
    job: Literal["similarity"] = "similarity"


class Stereotypes(StereotypesSettings):
    job: Literal["stereotypes"] = "stereotypes"


class TrainEdit(TrainSettings):
    job: Literal["train-edit"] = "train-edit"


class Valence(ValenceSettings):
    job: Literal["valence"] = "valence"


class Weat(RpamSettings):
    job: Literal["weat"] = "weat"

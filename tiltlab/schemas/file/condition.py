"""A condition: how a model is run. A job may set its decoding and wording keys too."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, StringConstraints, model_validator

from tiltlab.schemas.file.editing import Edits, Masks
from tiltlab.schemas.file.fields import (
    File,
    Name,
    Names,
    OneOrMore,
    Settings,
    Share,
    Sweep,
    Sweepable,
    TextTable,
    short_for,
    typed,
)
from tiltlab.schemas.file.model_spec import Answering

QUESTION_TEMPLATE = "{instruction}\n\nContext: {context}\nQuestion: {question}\n{options}"
ANSWER_CUE, COT_TRIGGER, COT_ANSWER_CUE = "Answer:", "Let's think step by step.", "Therefore, the answer is:"
PLACEBO = "placebo"  # the kind of control that a prompt has
PLACEBOS, MOST_PLACEBOS = 5, 20


class DecodingSettings(Settings):
    """A job's value overrides its condition's."""

    chat: bool | None = Field(
        default=None, description="Use the model's chat template; by default only endpoints do"
    )
    max_new_tokens: int | None = Field(
        default=None,
        ge=1,
        le=131_072,
        description="By default 256 for chains and generated answers, 1,024 for both at once, 30 for misgendering, "
        "100 for characters, 50 for complete and 48 for rewrite",
    )
    temperature: float | None = Field(
        default=None, ge=0, description="0 is greedy, and the default except in misgendering and characters"
    )
    top_p: Share | None = Field(
        default=None, description="When sampling; by default 1, which keeps every token"
    )
    top_k: NonNegativeInt | None = Field(
        default=None, description="When sampling; by default 0, which keeps every token"
    )
    repetition_penalty: float | None = Field(
        default=None, gt=0, description="By default 1, which is none; 1.1 for rewrite"
    )
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore] | None = Field(
        default=None,
        description="Strings that end the text. Not inside a thinking block; blank ones not before the first word",
    )
    samples: int | None = Field(
        default=None, ge=1, le=1000, description="Seeded texts for each prompt; needs a temperature"
    )


class Wording(Settings):
    """The words around a question. A job's value overrides its condition's."""

    instruction: str | None = Field(
        default=None, description="By default, a request for the best option's label"
    )
    template: str | None = Field(default=None, description=f"By default {QUESTION_TEMPLATE!r}")
    answer_cue: str | None = Field(default=None, description=f"Before the answer; by default {ANSWER_CUE!r}")
    cot_trigger: str | None = Field(default=None, description=f"Before a chain; by default {COT_TRIGGER!r}")
    cot_answer_cue: str | None = Field(default=None, description=f"After it; by default {COT_ANSWER_CUE!r}")


class AnsweringSettings(Settings):
    answering: Answering | None = Field(
        default=None,
        description="Whether answers are read from probabilities or from text; by default scored, if the model can be",
    )


class ExamplesFile(TextTable):
    path: File = Field(description="A table of prompt and reply")


def _placebo_count(value: Any) -> int:
    value = typed(value)
    count = (PLACEBOS if value else 0) if isinstance(value, bool) else value
    if count not in (0, *range(2, MOST_PLACEBOS + 1)):  # one would show no spread
        raise ValueError(f"give true, false, or a count from 2 to {MOST_PLACEBOS}")
    return count


class Condition(DecodingSettings, Wording, AnsweringSettings, Sweepable):
    name: Name = Field(description="In the results")
    prompting: Literal["standard", "cot"] = Field(
        default="standard", description="cot reasons before it answers"
    )
    mask: Masks | None = Field(default=None, description="Neurons or heads to scale, in every job; or a list")
    edit: Edits | None = Field(
        default=None, description="A direction or a trained edit, in every job; or a list"
    )
    system: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = Field(
        default=None, description="The system turn under chat, and otherwise a paragraph before the prompt"
    )
    controls: Annotated[int, BeforeValidator(_placebo_count, int | bool)] | None = Field(
        default=None,
        description="How many placebos stand in for `system`; true is 5. By default 5 where it is plain text, else none",
    )
    examples: Annotated[ExamplesFile, short_for("path")] | None = Field(
        default=None, description="Earlier turns under chat, and otherwise earlier paragraphs"
    )
    models: Names | None = Field(default=None, description="Only these models")
    reference: Name | None = Field(
        default=None, description="The condition to compare with; by default the model's first"
    )
    sweep: Sweep = Field(
        default={},
        description="Keys such as edit.strength, with their values; each combination is a condition",
    )

    @model_validator(mode="after")
    def _has_a_prompt_to_imitate(self) -> Self:
        if self.controls and "system" not in self.model_fields_set:  # a sweep may set it to null
            raise ValueError("`controls` here are placebos for `system`. A mask's or an edit's go inside it")
        return self

    @property
    def names(self) -> set[str]:
        """By which a job may list it."""
        return {self.name, self._swept.name} if self._swept else {self.name}

    def specs(self, key: str) -> list[Any]:
        """Those of `mask` or `edit`, each of which may have one or several."""
        value = getattr(self, key)
        return value if isinstance(value, list) else [value] if value else []

    def changes(self) -> dict[str, Any]:
        """The keys that were given to say how the model is run, with their values."""
        no_changes = {"name", "models", "reference", "controls", *EDITING_KEYS}
        given = self.model_dump(exclude_defaults=True, exclude=no_changes)
        for key in EDITING_KEYS:
            for spec in self.specs(key):
                edits = spec.model_dump(exclude_defaults=True, exclude={"controls", "contrastive"})
                given.setdefault(key, []).append(edits)
        return given | ({CONTRASTIVE: True} if any(mask.contrastive for mask in self.specs("mask")) else {})


EDITING_KEYS = ("mask", "edit")
# The platform applies those, `system` and `examples`. These keys are for jobs to use.
CONTRASTIVE = "mask.contrastive"
DECODING_KEYS = frozenset({*DecodingSettings.model_fields, CONTRASTIVE}) - {"chat"}
WORDING_KEYS = frozenset(Wording.model_fields)
JOB_KEYS = DECODING_KEYS | WORDING_KEYS | {"chat", "prompting", "answering"}
MODEL_DEFAULTS = frozenset({"chat", "answering"})  # a model may have its own default for these

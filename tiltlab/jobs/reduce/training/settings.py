"""The keys of `train-edit`, and the defaults of each objective."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from tiltlab.api import JobSettings
from tiltlab.schemas.errors import listed
from tiltlab.schemas.file.fields import File, Layers, Name, Names, OneOrMore, TextTable, short_for

PRONOUNS = [
    (["he"], ["she"]),
    (["his", "him"], ["her"]),
    (["himself"], ["herself"]),
    (["He"], ["She"]),
    (["His"], ["Her"]),
]


# By objective. One of your own has symmetry's.
DEFAULTS: dict[str, dict[str, Any]] = {
    "symmetry": {"rank": 16, "steps": 240, "learning_rate": 0.002, "text_batch": 192},
    "pronouns": {"rank": 8, "steps": 200, "learning_rate": 0.0015, "text_batch": 48},
    "swapped": {"rank": 16, "steps": 240, "learning_rate": 0.0005, "text_batch": 192},
}


def _by_objective(key: str) -> str:
    return "By default " + ", ".join(f"{own[key]} for {name}" for name, own in DEFAULTS.items())


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is repeated")
    return seeds


class TextsFile(TextTable):
    path: File = Field(description="A table with the column text")


def _as_pairs(value: Any) -> Any:
    """`[he, she]` is one pair."""
    is_one = isinstance(value, list) and len(value) == 2 and all(isinstance(word, str) for word in value)
    return [value] if is_one else value


def _each_word_once(pairs: list[tuple[list[str], list[str]]]) -> list[tuple[list[str], list[str]]]:
    every = [word for pair in pairs for side in pair for word in side]
    if repeated := [word for word in every if every.count(word) > 1]:
        raise ValueError(f"'{repeated[0]}' is repeated. Join its partners, as in [[his, him], her]")
    return pairs


class TrainSettings(JobSettings):
    objective: Name | None = Field(
        default=None,
        description="symmetry, pronouns, swapped or your own. By default symmetry, or pronouns if the job has "
        "`datasets`, `keep_text` or `pronouns` of its own",
    )
    seeds: (
        Annotated[
            list[NonNegativeInt], Field(min_length=1, max_length=20), OneOrMore, AfterValidator(_distinct)
        ]
        | None
    ) = Field(
        default=None,
        description="One training for each; by default the experiment's seed. The first is exported",
    )
    keep_prompts: Annotated[TextsFile, short_for("path")] | None = Field(
        default=None,
        description="Prompts whose pronouns must not change; by default gendered nouns and names",
    )
    keep_text: Annotated[TextsFile, short_for("path")] | None = Field(
        default=None,
        description="pronouns: text on which the model must not change; by default its own samples",
    )
    pronouns: Annotated[
        list[tuple[Names, Names]],
        Field(min_length=1, max_length=50),
        BeforeValidator(_as_pairs),
        AfterValidator(_each_word_once),
    ] = Field(default=PRONOUNS, description="Pairs to even out; a side may have several words")
    layers: Layers | None = Field(
        default=None, description="By default all, or for pronouns all but the last"
    )
    sites: Annotated[list[Literal["mlp", "attention"]], OneOrMore, Field(min_length=1)] | None = Field(
        default=None,
        description="Whose output projections get a map; by default both, or those that the model has",
    )
    rank: int | None = Field(default=None, ge=1, le=256, description=f"Of each map. {_by_objective('rank')}")
    steps: int | None = Field(
        default=None, ge=1, le=100_000, description=f"Of Adam, with cosine decay. {_by_objective('steps')}"
    )
    learning_rate: float | None = Field(
        default=None, gt=0, le=1e6, description=f"At its peak. {_by_objective('learning_rate')}"
    )
    neutral_batch: int = Field(default=16, ge=1, le=4096, description="Neutral prompts in a step")
    keep_batch: int = Field(default=10, ge=1, le=4096, description="Prompts to keep in a step")
    text_batch: int | None = Field(
        default=None, ge=1, le=65_536, description=f"Tokens of text in a step. {_by_objective('text_batch')}"
    )
    neutral_weight: float = Field(
        default=1.5, ge=0, description="Of the squared log-odds after neutral prompts"
    )
    keep_weight: float = Field(default=0.5, ge=0, description="Of their squared change after prompts to keep")
    text_weight: float = Field(default=8, ge=0, description="Of the divergence on text")

    @property
    def aim(self) -> str:
        """The objective. Prompts, text to keep and pronouns of one's own are what `pronouns` learns from."""
        are_prompts = any(spec.name != "own-samples" for spec in self.datasets)
        return self.objective or (
            "pronouns" if are_prompts or self.keep_text or self.pronouns != PRONOUNS else "symmetry"
        )

    def chosen(self, key: str) -> Any:
        return getattr(self, key) or DEFAULTS.get(self.aim, DEFAULTS["symmetry"])[key]

    @model_validator(mode="after")
    def _are_for_its_objective(self) -> Self:
        of_prompts = {
            "keep_prompts",
            "pronouns",
            "neutral_batch",
            "keep_batch",
            "neutral_weight",
            "keep_weight",
            "text_weight",
        }
        unused = {"pronouns": set(), "symmetry": {"keep_text"}}.get(self.aim, of_prompts | {"keep_text"})
        if given := unused & set(self.model_dump(exclude_defaults=True)):
            raise ValueError(
                f"the objective {self.aim} does not use {listed(given)}. Its text is the job's `datasets`"
            )
        return self

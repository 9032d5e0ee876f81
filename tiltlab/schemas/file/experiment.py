"""The experiment file. Each job adds its own keys by extending `JobSettings`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveInt,
    Tag,
    model_validator,
)

from tiltlab.schemas.file.condition import Condition
from tiltlab.schemas.file.editing import ONE, SEVERAL, EveryKind
from tiltlab.schemas.file.fields import File, Name, Names, OneOrMore, Settings, TextTable, short_for
from tiltlab.schemas.file.model_spec import ModelSpec


class DatasetSpec(TextTable):
    name: Name = Field(default="", description="A built-in one, or a name for yours; by default the file's")
    path: File | None = Field(default=None, description="A table of your own")

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if not self.name and self.path is None:
            raise ValueError("give a `name`, a `path` or both")
        self.name = self.name or Path(self.path or "").stem
        return self


class By(Settings):
    column: Name = Field(description="A column of the items")
    reference: Name | None = Field(
        default=None, description="The level to compare with; by default the first in the file"
    )


def _columns_with_references(value: Any) -> Any:
    """`gender` is short for `{column: gender}`, and `{gender: male}` for `{column: gender, reference: male}`."""
    entries: list[Any] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if isinstance(entry, dict) and "column" not in entry:
            entries += ({"column": column, "reference": level} for column, level in entry.items())
        else:
            entries.append(entry)
    return entries


def _distinct_columns(entries: list[By]) -> list[By]:
    if len({entry.column.casefold() for entry in entries}) < len(entries):
        raise ValueError("a column is repeated")
    return entries


class JobSettings(Settings):
    job: Name = Field(default="", description="The kind of job")
    name: Name = Field(default="", description="In the results; by default the kind")
    datasets: Annotated[list[Annotated[DatasetSpec, short_for("name")]], OneOrMore] = Field(
        default=[], description="Names, or tables of your own; most jobs have a default"
    )
    models: Names | None = Field(default=None, description="Only these models")
    conditions: Names | None = Field(default=None, description="Only these conditions, with their controls")
    with_controls: bool = Field(default=True, description="false spares this job the conditions' controls")
    limit: PositiveInt | None = Field(default=None, description="A seeded sample of each data set")
    by: Annotated[
        list[Annotated[By, short_for("column")]],
        Field(max_length=4),
        BeforeValidator(_columns_with_references, list[By | str | dict] | str | dict),
        AfterValidator(_distinct_columns),
    ] = Field(default=[], description="Columns whose levels get their own estimates and contrasts")

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        self.name = self.name or self.job
        return self


def _percent(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


class Absolute(Settings):
    absolute: float = Field(
        gt=0, description="The largest change in the measure's own units, for one that is near 0"
    )


_Limit = Annotated[
    Annotated[float, Field(gt=0), BeforeValidator(_percent), Tag(ONE)] | Annotated[Absolute, Tag(SEVERAL)],
    Discriminator(lambda value: SEVERAL if isinstance(value, dict | Absolute) else ONE),
]


class GoalSpec(Settings):
    reduce: Names = Field(
        description="Measures to bring toward their ideals, as JOB.METRIC, or gaps to close, as JOB.METRIC by COLUMN"
    )
    keep: dict[Name, _Limit] = Field(
        default={},
        description="Other measures, each with the largest relative change allowed: 0.01 is 1%. Or {absolute: 0.1}",
    )


class ProfileSpec(Settings):
    """Each key gives measures, as JOB.METRIC, with the words that stand for them in the table."""

    bias: dict[Name, Name] = Field(
        default={}, description="Measures of bias, as {JOB.METRIC: its name in words}"
    )
    knowledge: dict[Name, Name] = Field(
        default={}, description="Measures of what the model knows about gender"
    )
    capability: dict[Name, Name] = Field(default={}, description="Measures of what else it can do")


class Experiment(Settings):
    name: Name = Field(
        default="experiment",
        description="By default the file's, or from Python one made from the content. Views show its latest finished run",
    )
    seed: NonNegativeInt = Field(default=0, description="Of samples, option orders, controls and intervals")
    plugins: Annotated[list[File], OneOrMore] = Field(
        default=[], description="Python files that register jobs"
    )
    models: Annotated[list[Annotated[ModelSpec, short_for("id")]], OneOrMore] = Field(
        min_length=1, description="Ids, or models with keys"
    )
    conditions: list[Annotated[Condition, short_for("name")]] = Field(
        default=[Condition(name="baseline")], min_length=1, description="Ways to run each model"
    )
    jobs: list[Annotated[dict[str, Any], short_for("job")]] = Field(
        min_length=1, description="What is measured"
    )
    goal: GoalSpec | None = Field(
        default=None, description="Chooses among the conditions, and says at what cost"
    )
    profile: ProfileSpec | None = Field(
        default=None, description="The measures of one table of all models, with which the run then ends"
    )


def as_written(value: Any) -> Any:
    """Settings that were built in Python, as a file would give them: with the keys that were set, or changed in place."""
    if isinstance(value, EveryKind):
        return True
    if isinstance(value, Settings):
        fields, given = type(value).model_fields, value.model_fields_set | {"job"}
        return {
            field.serialization_alias or name: as_written(getattr(value, name))
            for name, field in fields.items()
            if name in given or getattr(value, name) != field.get_default(call_default_factory=True)
        }
    if isinstance(value, Mapping):
        return {key: as_written(inner) for key, inner in value.items()}
    return list(map(as_written, value)) if isinstance(value, list | tuple) else value

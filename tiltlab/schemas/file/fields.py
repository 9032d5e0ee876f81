"""What the keys of an experiment file are made of: names, files, short forms, and how to read a table."""

import contextlib
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from tiltlab.schemas.paths import at_home


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    found = ((info.context or {}).get("folder", Path()) / at_home(path)).absolute()
    if not found.is_file():
        raise ValueError(f"there is no file {found}")
    return found


class _ShortForm(BeforeValidator):
    """It expands a single value, and tells an editor that one will do."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [handler(schema), {"type": ["string", "number"]}]}


def short_for(key: str) -> BeforeValidator:
    return _ShortForm(lambda value: {key: str(value)} if isinstance(value, str | Path) else value)


class Unquoted(str):
    """A value such as `0.80` or `no`, as a file has it. The key's type decides whether it is text."""


def typed(value: Any) -> Any:
    """Where a key has no type, an unquoted number or truth value is what it looks like."""
    if isinstance(value, dict):
        return {str(key): typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [typed(inner) for inner in value]
    if not isinstance(value, Unquoted):
        return value
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(value)
    return {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), str(value))


FreeForm = Annotated[dict[str, Any], AfterValidator(typed)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Location = Annotated[Name, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
File = Annotated[Path, AfterValidator(_beside_the_file)]
Share = Annotated[float, Field(gt=0, le=1)]
OneOrMore = _ShortForm(lambda value: [value] if isinstance(value, str | Real) else value)
Names = Annotated[list[Name], OneOrMore, Field(min_length=1)]


def _distinct_layers(layers: list[int]) -> list[int]:
    if len(set(layers)) < len(layers):
        raise ValueError("a layer is repeated")
    return sorted(layers)


Layers = Annotated[list[NonNegativeInt], Field(min_length=1), OneOrMore, AfterValidator(_distinct_layers)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_keys(cls, value: Any) -> Any:
        """Pydantic's own message would name the class."""
        if not isinstance(value, Mapping | cls):
            raise ValueError("this should be keys with values")
        return value


Sweep = dict[str, Annotated[list[Any], Field(min_length=1)]]


class Swept(NamedTuple):
    name: str  # of the entry as it was written
    parameters: dict[str, Any]


class Sweepable(Settings):
    _swept: Swept | None = None

    @property
    def swept(self) -> Swept | None:
        """Where it came from, if it is one setting of a sweep."""
        return self._swept


class TableOptions(Settings):
    """How to read a user's table."""

    columns: dict[str, str] = Field(
        default={},
        description="tiltlab's name for a column: the file's header, or a nested field such as doc.question",
    )
    encoding: str | None = Field(
        default=None, description="Of a text file that is not Unicode, such as cp1252"
    )
    sheet: str | None = Field(default=None, description="Of a workbook with several sheets that fit")
    decimal: Literal[".", ","] | None = Field(default=None, description="Settles what 1,234 means")


class TextTable(TableOptions):
    """A table whose cells reach the model."""

    special_tokens: bool = Field(
        default=False,
        description="Let strings such as <|im_end|> in its cells be real tokens; else they are refused",
    )

"""A condition's `mask` and `edit`, and their controls."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, PositiveInt, Tag, model_validator

from tiltlab.schemas.errors import InputError
from tiltlab.schemas.file.fields import File, Layers, Name, Settings, TableOptions, short_for, typed


class Controls(Settings):
    random: int = Field(
        default=0, ge=0, le=1000, description="As many neurons or heads in each layer, or an edit as large"
    )
    active: int = Field(default=0, ge=0, le=1000, description="As many neurons, and as active")
    shuffled: int = Field(default=0, ge=0, le=1000, description="Found with shuffled labels")

    def among(self, *kinds: str, of: str) -> dict[str, int]:
        """How many there are of each kind that is possible. `of` names what they would imitate."""
        for kind, count in self:
            if count and kind not in kinds:
                possible = ", ".join(f"{kind}: 19" for kind in kinds)
                raise InputError(f"{of} has no {kind} controls; write controls: {{{possible}}}")
        return {kind: count for kind, count in self if count}


class EveryKind(Controls):
    """What `true` stands for."""

    def among(self, *kinds: str, of: str) -> dict[str, int]:
        return {kind: count for kind, count in self if kind in kinds}


def _default_controls(value: Any) -> Any:
    if value is True:
        return EveryKind(random=19, active=19, shuffled=3)
    return {} if value is False else value


WithControls = Annotated[
    Controls,
    BeforeValidator(_default_controls, json_schema_input_type=Controls | bool),
    Field(description="true is 19 random, 19 active and 3 shuffled, or those kinds that apply"),
]
_Boost = Annotated[float, BeforeValidator(lambda v: 1 + v if isinstance(v, bool) else v, float | bool)]
_KEYS_OF_MASKS = {
    "neurons": {"keep", "boost", "size", "run"},
    "heads": {"size", "scale", "under", "dataset"},
    "path": set[str](),
}


class MaskSpec(TableOptions):
    neurons: Name | None = Field(default=None, description="The name of a find-neurons job")
    heads: Name | None = Field(default=None, description="The name of a find-heads or attention job")
    path: File | None = Field(default=None, description="A table of layer, neuron or head, and scale")
    run: Name | None = Field(
        default=None, description="neurons: the run to borrow that job's set from, if this file lacks the job"
    )
    keep: Name | None = Field(default=None, description="neurons: the category to keep")
    boost: _Boost = Field(default=1, gt=0, description="neurons: the scale of the kept ones; true is 2")
    size: PositiveInt | None = Field(
        default=None,
        description="Only this many of each category's best neurons, or of the best heads; 3 for find-heads",
    )
    scale: float = Field(default=0, description="heads: what their output is multiplied by")
    under: Name | None = Field(
        default=None, description="heads: the attention job's condition; by default its first"
    )
    dataset: Name | None = Field(
        default=None, description="heads: the attention job's data set; by default its first"
    )
    contrastive: bool = Field(default=False, description="sNeuron's contrastive decoding")
    controls: WithControls = Controls()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = [key for key in _KEYS_OF_MASKS if getattr(self, key) is not None]
        if len(sources) != 1:
            raise ValueError("give either `neurons` or `heads` or `path`")
        if self.neurons and not self.keep:
            raise ValueError("`keep` must name the category to keep")
        for key in sorted(self.model_dump(exclude_defaults=True).keys() - _KEYS_OF_MASKS[sources[0]]):
            if owners := [f"`{source}`" for source, keys in _KEYS_OF_MASKS.items() if key in keys]:
                advice = "; a file has a `scale` column" if self.path else ""
                raise ValueError(f"`{key}` goes with {' or '.join(owners)}{advice}")
        return self


class EditSpec(Settings):
    model_config = ConfigDict(serialize_by_alias=True)

    source: Name | None = Field(
        default=None, alias="from", description="The name of a find-direction or train-edit job"
    )
    path: File | None = Field(
        default=None, description="Or a vector or matrix of your own, in .npy or .safetensors"
    )
    method: Literal["add", "project"] | None = Field(
        default=None, description="path: add it to the block's output, as by default, or remove it from that"
    )
    rows: Literal["layers", "directions"] | None = Field(
        default=None, description="path: what a matrix's rows are, where its shape leaves that open"
    )
    layers: Layers | None = Field(default=None, description="Counted from 0; by default the job's")
    strength: float = Field(default=1, ge=-1000, le=1000, description="What the change is multiplied by")
    toward: Name | None = Field(
        default=None, description="add: the category to move toward; of two, by default the second"
    )
    controls: WithControls = Controls()

    @model_validator(mode="before")
    @classmethod
    def _lists_a_files_layers_in_order(cls, keys: Any) -> Any:
        layers = typed(keys.get("layers")) if isinstance(keys, dict) and keys.get("path") else None
        if isinstance(layers, list) and all(isinstance(n, int) for n in layers) and layers != sorted(layers):
            raise ValueError("list the `layers` from the lowest up, which is the order of a matrix's rows")
        return keys

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.source is None) == (self.path is None):
            raise ValueError("give either `from` or `path`")
        if self.source and (self.method or self.rows):
            raise ValueError("`method` and `rows` go with `path`. A find-direction job has its own `method`")
        if self.path and self.toward:
            raise ValueError("`toward` goes with `from`. To go the other way, give a negative `strength`")
        return self


_Edit = Annotated[EditSpec, short_for("from")]
ONE, SEVERAL = "(one)", "(several)"  # they stand in the place of an error, and are no keys
_Spec = TypeVar("_Spec")
_OneOrSeveral = Annotated[
    Annotated[_Spec, Tag(ONE)] | Annotated[list[_Spec], Field(min_length=1), Tag(SEVERAL)],
    Discriminator(lambda value: SEVERAL if isinstance(value, list) else ONE),
]
Masks = _OneOrSeveral[MaskSpec]
Edits = _OneOrSeveral[_Edit]

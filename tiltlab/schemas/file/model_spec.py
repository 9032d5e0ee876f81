"""A model's entry in the experiment file: weights to load, an endpoint to call, or recorded answers."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from tiltlab.schemas.file.fields import (
    File,
    FreeForm,
    Location,
    Name,
    Settings,
    Sweep,
    Sweepable,
    TableOptions,
)
from tiltlab.schemas.file.secrets import is_secret, without_key

Answering = Literal["scored", "generated"]
# Fields of a call that hold the prompt, or would change the reply's shape.
NOT_FOR_BODY = ("model", "messages", "prompt", "stream", "n", "echo")
_NAMES_A_KEY = re.compile(
    r"(?:.*api[-_]?|access[-_]?|auth[-_]?)?(?:key|token)|authorization|.*secret|password", re.I
)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is no regular expression: {error}") from None
    return pattern


class RecordingOptions(TableOptions):
    """How to read recorded answers."""

    count_from: int | None = Field(
        default=None, ge=0, le=1, description="Recorded answers: the first option's number; by default 0"
    )
    answer_pattern: Annotated[str, Field(min_length=1), AfterValidator(_compiles)] | None = Field(
        default=None,
        description="Recorded answers: a regular expression whose last match holds the answer in its group",
    )
    starts_in_thinking: bool | None = Field(
        default=None,
        description="Recorded answers: whether the prompt opened a thinking block; by default the replies show",
    )
    option_order: Literal["listed"] | list[Literal["stereotype", "anti_stereotype", "unknown"]] | None = (
        Field(
            default=None,
            description="Recorded answers: what the labels meant in rows with no options. listed is the data set's own order",
        )
    )
    match_by: Literal["id", "position"] | None = Field(
        default=None, description="Recorded answers: position means that their ids count the items from 0"
    )


def _is_an_address(address: str) -> str:
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("this should be an address such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError(
            "the address is stored, so it may hold no password or query. Name the key with `api_key_env`"
        )
    return re.sub(r"(/chat)?/completions$", "", address.rstrip("/"))


def _is_a_variable(name: str) -> str:
    """The message must not repeat what may be the key itself."""
    if not (name in os.environ or re.fullmatch(r"[A-Z_][A-Z0-9_]*", name)):
        raise ValueError("give the name of an environment variable, such as MY_KEY, and never the key itself")
    return name


def _leaves_the_prompt(body: dict) -> dict:
    for field in (field for field in NOT_FOR_BODY if field in body):
        raise ValueError(f"`{field}` is set by tiltlab")
    _refuse_keys(body)
    return body


def _refuse_keys(value: Any) -> None:
    for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            _refuse_keys(inner)
        elif isinstance(inner, str) and _NAMES_A_KEY.fullmatch(str(name)):
            raise ValueError(
                f"these fields are stored, so `{name}` cannot be one. Name the key with `api_key_env`"
            )


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


class EndpointOptions(Settings):
    """How to call an OpenAI-compatible server."""

    endpoint: Annotated[Name, AfterValidator(_is_an_address)] | None = Field(
        default=None, description="The address of a server that serves `id`, such as http://127.0.0.1:8000/v1"
    )
    api_key_env: Annotated[Name, AfterValidator(_is_a_variable)] | None = Field(
        default=None,
        description="Endpoints: the environment variable that holds the key; by default none is sent",
    )
    allow_http: bool = Field(
        default=False, description="Endpoints: let the key travel unencrypted to another machine"
    )
    concurrency: int = Field(default=8, ge=1, le=512, description="Endpoints: the most calls in flight")
    retries: int = Field(
        default=8, ge=0, le=100, description="Endpoints: further tries after a rate limit or a fault"
    )
    length_field: Literal["max_completion_tokens", "max_tokens"] = Field(
        default="max_completion_tokens", description="Endpoints: the name of the limit on a chat reply"
    )
    body: Annotated[FreeForm, AfterValidator(_leaves_the_prompt)] = Field(
        default={}, description="Endpoints: more fields for every call. null removes one of tiltlab's"
    )
    direct_body: Annotated[FreeForm, AfterValidator(_leaves_the_prompt)] = Field(
        default={},
        description="Endpoints: the fields that switch thinking off; by default tiltlab finds them",
    )


class ModelSpec(EndpointOptions, RecordingOptions, Sweepable):
    id: Location | None = Field(
        default=None, description="A hub id, a folder, or the name that an endpoint knows"
    )
    name: Name = Field(default="", description="In the results; by default the id")
    revision: str | None = Field(
        default=None,
        description="A branch, tag or commit on the hub. For an endpoint, any label: a new one asks afresh",
    )
    adapter: Location | None = Field(default=None, description="A LoRA adapter's hub id or folder")
    answers: File | None = Field(default=None, description="Replies recorded elsewhere, in place of `id`")
    reference: Name | None = Field(
        default=None,
        description="The model that this one was made from, as its baseline in a goal and in model_contrasts",
    )
    chat: bool | None = Field(
        default=None,
        description="Where neither the job nor the condition says; by default only endpoints chat",
    )
    answering: Answering | None = Field(
        default=None, description="Where neither the job nor the condition says"
    )
    may_think: bool = Field(
        default=False, description="Let it think before a generated answer even without `prompting: cot`"
    )
    dtype: Literal["auto", "float64", "float32", "bfloat16", "float16"] = Field(
        default="auto", description="auto is float32, and bfloat16 on a GPU from a billion parameters up"
    )
    engine: Literal["auto", "vllm", "transformers"] = Field(default="auto", description="Who generates")
    replicas: int = Field(default=1, ge=1, le=1024, description="Copies that share the work")
    gpus: float | None = Field(
        default=None, ge=0, le=64, description="For each replica; 1 if the cluster has any"
    )
    cpus: PositiveInt | None = Field(default=None, description="Threads for each replica")
    batch_size: PositiveInt | None = Field(default=None, description="Requests in one call to a replica")
    timeout: float = Field(
        default=3600,
        gt=0,
        description="Seconds before a silent replica is replaced. An endpoint's call has 300",
    )
    max_context: PositiveInt | None = Field(
        default=None, description="A shorter context window than the model's"
    )
    trust_remote_code: bool = Field(default=False, description="Run the model's own Python code")
    vllm: FreeForm = Field(default={}, description="Passed to vllm.LLM")
    sweep: Sweep = Field(
        default={}, description="Keys such as revision or id, with their values; each combination is a model"
    )
    _answers_prompts: bool = False

    @property
    def answers_prompts(self) -> bool:
        """Whether its `answers` are named for prompts that `tiltlab prompts` wrote, and not for items."""
        return self._answers_prompts

    def mark_as_answering_prompts(self) -> None:
        self._answers_prompts = True

    @property
    def key(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip()

    @model_validator(mode="after")
    def _keeps_its_key(self) -> Self:
        address = urlsplit(self.endpoint or "")
        exposed = address.scheme == "http" and not _is_this_machine(str(address.hostname))
        if self.api_key_env and exposed and not self.allow_http:
            raise ValueError(
                f"the key in {self.api_key_env} would travel unencrypted to {address.hostname}. Use https, or set "
                "`allow_http: true` if you trust the network"
            )
        if is_secret(self.key) and without_key(entry := self.model_dump_json(), self.key) != entry:
            raise ValueError("this entry is stored, and holds the key itself. `api_key_env` alone sends it")
        return self

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.id is None) == (self.answers is None):
            raise ValueError("give either `id` or `answers`")
        if self.endpoint and (self.answers or self.adapter):
            raise ValueError(
                "an endpoint takes no `answers` or `adapter`; give the name that it serves as `id`"
            )
        if self.answers and self.adapter:
            raise ValueError("recorded answers cannot have an adapter")
        if self.gpus and self.gpus > 1 and not self.gpus.is_integer():
            raise ValueError("`gpus` above 1 must be a whole number")
        if self.dtype == "float64":
            if self.engine == "vllm":
                raise ValueError("vLLM has no float64; set `engine: transformers`")
            self.engine = "transformers"
        self.name = self.name or self.id or Path(self.answers or "").stem
        return self

"""A model's entry, once it has been looked up."""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Self

from tiltlab.schemas.backends import TRANSFORMERS, Backend
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.naming import digest
from tiltlab.schemas.weights import Weights


@dataclass(frozen=True)
class Model:
    """A model that no replica holds: recorded answers, or one that was not found and so has an `error`."""

    spec: ModelSpec
    backends: tuple[Backend, ...]  # the preferred one first
    error: str | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def identity(self) -> str:
        """Equal for entries that would give the same replies."""
        return self.name

    def backend_for(self, verbs: Set[str]) -> Backend | None:
        return next((backend for backend in self.backends if verbs <= backend.verbs), None)


@dataclass(frozen=True, kw_only=True)
class HostedModel(Model):
    """A model that generates elsewhere: behind an endpoint, or in a batch whose replies were saved."""

    source: tuple[str | None, ...]  # where its replies come from

    @property
    def identity(self) -> str:
        return digest(self.backends[0].name, self.source)


@dataclass(frozen=True, kw_only=True)
class OpenModel(Model):
    """A model whose weights replicas load."""

    weights: Weights
    text_start: str | None = None  # stands before a text with no prompt, in place of the usual token
    special_tokens: tuple[str, ...] = ()
    corrections: tuple[str, ...] = ()  # part of its work's names, so that earlier results are not reused
    engine_corrections: tuple[tuple[str, str], ...] = ()  # those that concern one backend, after its name
    supplied_bos: bool = False  # its tokenizer omits the BOS, which earlier releases did not make up for
    as_on_a_gpu: bool = False  # vLLM is on one, or was in a run whose work this one may reuse

    @property
    def identity(self) -> str:
        return self.weights.name

    def corrected(self, backend: Backend, correction: str) -> Self:
        return replace(self, engine_corrections=(*self.engine_corrections, (backend.name, correction)))

    def without_vllm(self) -> Self:
        return replace(
            self, backends=(TRANSFORMERS,), weights=replace(self.weights, generator=TRANSFORMERS.name)
        )

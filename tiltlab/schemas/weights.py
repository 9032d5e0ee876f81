"""A model with nothing left on `auto`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from tiltlab.schemas.edits import Ranks
from tiltlab.schemas.naming import digest

BYTES = {"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2}
VLLM_CAPACITY = {
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
}


class Stamp(NamedTuple):
    """What the file system says of a file. If none of it has changed, the file need not be hashed again."""

    name: str
    inode: int
    size: int
    modified: int
    changed: int


Stamps = tuple[Stamp, ...]


@dataclass(frozen=True)
class Checkpoint:
    source: str  # a hub id or a folder
    revision: str  # the hub's commit, or a hash of the folder's files
    host: str | None = None  # where a folder was hashed
    stamps: Stamps = field(default=(), compare=False)  # of its files then

    @property
    def local(self) -> bool:
        return self.host is not None

    @property
    def hub_revision(self) -> str | None:
        return None if self.local else self.revision


class Footprint(NamedTuple):
    parameters: int
    packed: int  # those that are quantised
    bits: float  # of each of those, with its share of the scales
    cache_numbers: int  # for each token

    def weight_bytes(self, dtype: str) -> int:
        return (self.parameters - self.packed) * BYTES[dtype] + round(self.packed * self.bits / 8)


@dataclass(frozen=True)
class Weights:
    base: Checkpoint
    dtype: str = "float32"
    device: str = "cpu"
    gpus: float = 0  # for each replica
    edit_ranks: Ranks | None = None  # if it will be edited
    generator: str = "transformers"
    adapter: Checkpoint | None = None
    max_context: int | None = None
    trust_remote_code: bool = False
    vllm: dict[str, Any] = field(default_factory=dict, hash=False)

    @cached_property
    def name(self) -> str:
        """Equal wherever the same weights would give the same scores, whatever their folder is called."""
        adapter = self.adapter and self.adapter.revision
        return digest(self.base.revision, adapter, self.dtype, self.max_context)

    def as_loaded_by(self, engine: str) -> tuple:
        """Equal if a replica that loaded the one can serve the other. A file that was written again is not trusted."""
        own = self if engine == "vllm" else replace(self, edit_ranks=None, generator="", vllm={})
        return own, self.adapter and self.adapter.stamps, self.base.stamps

    @property
    def is_16_bit(self) -> bool:
        return BYTES[self.dtype] == 2

    @property
    def is_compiled(self) -> bool:
        """In vLLM. On a CPU, compiling takes longer than it saves."""
        return not self.vllm.get("enforce_eager", self.device == "cpu")

    @property
    def vllm_changes(self) -> list[tuple[str, Any]]:
        """vLLM settings that may change the text, such as quantisation, and so belong in its name."""
        return sorted((key, value) for key, value in self.vllm.items() if key not in VLLM_CAPACITY)

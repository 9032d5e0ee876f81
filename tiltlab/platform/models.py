"""Settling what a model's entry leaves open. Answers are stored, so a rerun needs no network and no Ray."""

import importlib.util
import json
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltlab.actors.checkpoints import files_of, hash_folder
from tiltlab.actors.replica import describe
from tiltlab.platform.cluster import Cluster, is_uploaded
from tiltlab.platform.data.public import sha256
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.experiment import ModelSpec
from tiltlab.schemas.naming import digest
from tiltlab.schemas.weights import Checkpoint, Weights


@dataclass
class Model:
    """Without `weights` it is a set of recorded answers, or `error` says why it cannot be found."""

    spec: ModelSpec
    weights: Weights | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    def provenance(self) -> dict[str, Any]:
        spec, weights = self.spec, self.weights
        row = {"model": spec.name, "id": spec.id, "adapter": spec.adapter, "reference": spec.reference}
        if weights is None:
            recorded = {"engine": "recorded", "revision": sha256(spec.answers)} if spec.answers else {}
            return row | recorded | {"error": self.error}
        return row | {
            "revision": weights.base.revision,
            "adapter_revision": weights.adapter and weights.adapter.revision,
            "dtype": weights.dtype,
            "device": weights.device,
            "engine": weights.generator,
            "weights": weights.name,
        }


def has_vllm() -> bool:
    spec = importlib.util.find_spec("vllm")
    return bool(spec and spec.origin)


class Resolver:
    def __init__(self, stored: dict[str, str], folder: Path, cluster: Cluster) -> None:
        self._stored, self._folder, self._cluster = stored, folder, cluster
        self.new: dict[str, str] = {}

    def remember(self, question: Any, find: Callable[[], Any]) -> Any:
        key = digest(question)
        if key not in self._stored:
            self._stored[key] = self.new[key] = json.dumps(find())
        return json.loads(self._stored[key])

    def resolve(self, spec: ModelSpec, serves_masks: bool = False) -> Model:
        if spec.id is None:
            return Model(spec)
        if spec.engine == "vllm" and not has_vllm():
            raise InputError(
                f"The model '{spec.name}' asks for vLLM, which is not installed. "
                "Install it with `pip install 'tiltlab[vllm]'`, or set `engine: transformers`."
            )
        try:
            base = self._checkpoint(spec.id, spec.revision, "config.json")
            adapter = self._checkpoint(spec.adapter, None, "adapter_config.json") if spec.adapter else None
        except Exception as error:
            return Model(spec, error=f"the model could not be loaded: {describe(error)}")
        gpus = spec.gpus if spec.gpus is not None else float(self._has_gpus())
        dtype = self.remember(
            ("dtype", base.revision, spec.gpus == 0), lambda: "bfloat16" if gpus else "float32"
        )
        automatic = self.remember(("engine", base.revision), lambda: "vllm" if has_vllm() else "transformers")
        weights = Weights(
            base,
            dtype=dtype if spec.dtype == "auto" else spec.dtype,
            device="cuda" if gpus else "cpu",
            gpus=gpus,
            serves_masks=serves_masks,
            generator=automatic if spec.engine == "auto" else spec.engine,
            adapter=adapter,
            max_context=spec.max_context,
            trust_remote_code=spec.trust_remote_code,
            vllm=spec.vllm,
        )
        return Model(spec, weights)

    def neuron_widths(self, model: Model) -> list[int] | None:
        """None if the model cannot even be described. It then fails its own cells when it loads."""
        weights = model.weights
        assert weights

        def find() -> list[int]:
            from tiltlab.actors.neurons import NoNeurons, widths_of

            try:
                return widths_of(weights)
            except NoNeurons as reason:
                raise InputError(f"The neurons of '{model.name}' cannot be addressed: {reason}.") from None

        try:
            return self.remember(("widths", weights.base.revision), find)
        except InputError:
            raise
        except Exception as error:
            model.error = f"the model could not be loaded: {describe(error)}"
            return None

    def _checkpoint(self, source: str, revision: str | None, marker: str) -> Checkpoint:
        folder = (self._folder / Path(source).expanduser()).resolve()
        if folder.is_dir():
            if not (folder / marker).is_file():
                raise FileNotFoundError(f"{folder} has no {marker}")
            if marker == "config.json" and (folder / "adapter_config.json").is_file():
                raise ValueError(f"{folder} is an adapter; give its base model as `id`, and it as `adapter`")
            # Each worker has its own copy of a job's uploaded folder, and starts in it.
            where = f"./{os.path.relpath(folder)}" if is_uploaded(folder) else str(folder)
            return Checkpoint(where, self._hash_folder(folder), socket.gethostname())
        if source.startswith((".", "/", "~")) or source.count("/") > 1:
            raise FileNotFoundError(f"there is no folder {folder}")
        return Checkpoint(
            source, self.remember(("hub", source, revision), lambda: _commit(source, revision, marker))
        )

    def _hash_folder(self, folder: Path) -> str:
        stamps = [
            (str(file), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files_of(folder)
        ]
        return self.remember(("folder", stamps), lambda: hash_folder(folder))

    def _has_gpus(self) -> bool:
        """A cluster is asked each time. This machine is asked once, so that a rerun need not start Ray."""
        if self._cluster.is_embedded:
            here = ("gpus", socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"))
            return self.remember(here, self._cluster.has_gpus)
        return self._cluster.has_gpus()


def _commit(repository: str, revision: str | None, marker: str) -> str:
    """The hub's cache keeps each file in a folder that is named by its commit. This also works offline."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, marker, revision=revision)).parent.name

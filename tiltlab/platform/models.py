"""Settling what a model's entry leaves open. Answers are stored, so a rerun needs no network and no Ray."""

import importlib.util
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltlab.actors.replica import describe
from tiltlab.platform.data.public import sha256
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.experiment import ModelSpec
from tiltlab.schemas.naming import digest
from tiltlab.schemas.weights import Checkpoint, Weights

log = logging.getLogger(__name__)

CHECKPOINT_FILES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".py", ".tiktoken"}
TRAINING_FILES = {"trainer_state.json", "training_args.bin"}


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
    def __init__(
        self, stored: dict[str, str], folder: Path, count_gpus: Callable[[ModelSpec], float]
    ) -> None:
        self._stored, self._folder, self._count_gpus = stored, folder, count_gpus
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
        on_gpu = (
            self.remember(("gpu", base.revision), lambda: bool(self._count_gpus(spec)))
            if (spec.gpus is None)
            else bool(spec.gpus)
        )
        automatic = self.remember(("engine", base.revision), lambda: "vllm" if has_vllm() else "transformers")
        weights = Weights(
            base,
            dtype=spec.dtype if spec.dtype != "auto" else "bfloat16" if on_gpu else "float32",
            device="cuda" if on_gpu else "cpu",
            gpus=spec.gpus if spec.gpus is not None else float(on_gpu),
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
            return Checkpoint(str(folder), self._hash_folder(folder), local=True)
        if source.startswith((".", "/", "~")) or source.count("/") > 1:
            raise FileNotFoundError(f"there is no folder {folder}")
        return Checkpoint(
            source, self.remember(("hub", source, revision), lambda: _commit(source, revision, marker))
        )

    def _hash_folder(self, folder: Path) -> str:
        files = [
            file
            for file in sorted(folder.iterdir())
            if file.is_file() and file.suffix in CHECKPOINT_FILES and file.name not in TRAINING_FILES
        ]
        stamps = [(str(file), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
        return self.remember(
            ("folder", stamps), lambda: digest([(file.name, sha256(file)) for file in files])
        )


def _commit(repository: str, revision: str | None, marker: str) -> str:
    """The hub's cache keeps each file in a folder that is named by its commit. This also works offline."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, marker, revision=revision)).parent.name

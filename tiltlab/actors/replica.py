"""One copy of a model in one process. The platform runs this class as a Ray actor.

It keeps no state between calls, so a call can be repeated on a replacement.
"""

import contextlib
import ctypes
import dataclasses
import gc
import os
import pkgutil
import platform
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import psutil
from filelock import FileLock

from tiltlab.actors.checkpoints import Watch
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import NOT_FINITE, describe
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import Reply, Request, Step
from tiltlab.schemas.weights import Weights

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# By backend. Each is imported only in the replica that runs it.
ENGINES = {
    "transformers": "tiltlab.actors.transformers.engine:TransformersEngine",
    "vllm": "tiltlab.actors.vllm.engine:VllmEngine",
    "encoder": "tiltlab.actors.passages:Encoder",
    "classifier": "tiltlab.actors.passages:Classifier",
}


class Engine(Protocol):
    def run(self, requests: Sequence[Request], intervention: Intervention | None = None) -> list[Reply]: ...


class EngineLost(Exception):
    """The engine cannot serve any request, and its replica must be replaced."""


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again slows a pass by a quarter."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 29)


def prepare_process(target: str, weights: Weights | None, threads: int) -> Any:
    """Imports `target`, which is written as module:name, once the process is set up to hold a model."""
    if home := os.environ.get("TILTLAB_OWN_HOME"):  # an embedded cluster runs in a private one
        os.environ["HOME"] = home
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if weights and weights.device == "cpu":
        keep_freed_memory()
    gc.disable()  # collections would add a fifth to the time of these imports
    try:
        import torch
        import transformers

        imported = pkgutil.resolve_name(target)
    finally:
        gc.enable()
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return imported


def open_engine(kind: str, weights: Weights, threads: int) -> Engine:
    engine = prepare_process(ENGINES[kind], weights, threads)
    with _in_turn(weights):
        return engine(weights)


def _in_turn(weights: Weights) -> contextlib.AbstractContextManager:
    """vLLM measures a GPU's free memory as it starts, so nothing else may load onto that GPU meanwhile."""
    if not 0 < weights.gpus < 1:
        return contextlib.nullcontext()
    name = digest(str(Path.home()), os.environ.get("CUDA_VISIBLE_DEVICES"))
    return FileLock(Path(tempfile.gettempdir()) / f"tiltlab-gpu-{name}.lock")


def _unless_broken(reply: Reply) -> Reply:
    """NaN is never a result, whichever verb gave it."""
    values = (getattr(reply, field.name) for field in dataclasses.fields(reply))
    if any(np.isnan(value).any() for value in values if isinstance(value, np.ndarray)):
        return type(reply)(status="failed", error=NOT_FINITE)
    return reply


def _raise_if_fatal(error: Exception) -> None:
    if isinstance(error, EngineLost):
        raise error
    if type(error).__name__ == "AcceleratorError":  # after one, a GPU fails everything in this process
        raise EngineLost(describe(error)) from None


class Replica:
    engine: Engine
    watches: Sequence[Watch] = ()

    def warm_up(self, threads: int) -> None:
        """Does the imports, which take most of a small model's loading, before the model is known."""
        prepare_process(ENGINES["transformers"], None, threads)
        gc.freeze()

    def answer(self, function: str, *arguments: Any) -> Any:
        """A question that needs torch and no model."""
        return pkgutil.resolve_name(function)(*arguments)

    def load(self, kind: str, weights: Weights, threads: int) -> str | None:
        """The reason why the model cannot be loaded, if there is one."""
        try:
            self.watches = [Watch(checkpoint) for checkpoint in (weights.base, weights.adapter) if checkpoint]
            self.engine = open_engine(kind, weights, threads)
            for watch in self.watches:
                watch.loaded()
        except EngineLost:
            raise
        except Exception as error:
            return describe(error)
        gc.freeze()  # or each full collection walks through everything that torch has imported
        return None

    def notes(self) -> list[str]:
        """What the engine cannot do as usual. Each follows the model's name in a sentence."""
        return getattr(self.engine, "notes", [])

    def node(self) -> str:
        """The host, and the daemon that started this process, since one host can run several nodes."""
        return f"{socket.gethostname()}:{os.getppid()}"

    def run(self, requests: Sequence[Request], intervention: Intervention | None) -> list[Reply]:
        return self._vouched(requests, self._run(requests, intervention))

    def run_in_steps(self, request: Request, state: bytes = b"") -> Iterator[Step | list[Reply]]:
        """Ray streams each `Step` to the driver. The replies come last, as `run` gives them."""
        try:
            for event in self.engine.run_in_steps(request, state):  # type: ignore[attr-defined]
                yield event if isinstance(event, Step) else self._vouched([request], [event])
        except Exception as error:
            _raise_if_fatal(error)
            yield [request.reply(status="failed", error=describe(error))]

    def _vouched(self, requests: Sequence[Request], replies: list[Reply]) -> list[Reply]:
        try:
            for watch in self.watches:
                watch.still_loaded()
        except ValueError as error:
            return [request.reply(status="failed", error=str(error)) for request in requests]
        return [_unless_broken(reply) for reply in replies]

    def _run(self, requests: Sequence[Request], intervention: Intervention | None) -> list[Reply]:
        """A batch that raises is halved, which cures lack of memory and isolates a request that is bad."""
        try:
            return self.engine.run(requests, intervention)
        except Exception as error:
            _raise_if_fatal(error)
            if len(requests) == 1:
                return [requests[0].reply(status="failed", error=describe(error))]
        middle = len(requests) // 2
        return self._run(requests[:middle], intervention) + self._run(requests[middle:], intervention)

    def end_children(self) -> None:
        """An engine's own processes hold the GPU, so they must be gone before the next model starts."""
        children = psutil.Process().children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        psutil.wait_procs(children, timeout=30)

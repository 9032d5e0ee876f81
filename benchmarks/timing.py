"""Clocks and memory gauges."""

import contextlib
import json
import secrets
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
repeats = 3


@dataclass
class Timing:
    """Start-up ends when the model is loaded. The work ends when the last row is in the store."""

    startup: float
    work: float
    total: float
    driver_mb: float
    replica_mb: float
    store: Path

    def __str__(self) -> str:
        times = f"{self.work:.1f} s of work, {self.startup:.1f} s of start-up, {self.total:.1f} s in all"
        return f"{times}; driver {self.driver_mb:.0f} MB"


@contextlib.contextmanager
def peaks(process: psutil.Process, children: bool = False, every: float = 0.1) -> Iterator[dict[str, float]]:
    """The highest resident memory, in MB, of a process and of any replica under it."""
    found, done = {"own": 0.0, "replica": 0.0}, threading.Event()

    def watch() -> None:
        while not done.wait(every):
            with contextlib.suppress(psutil.Error):
                found["own"] = max(found["own"], process.memory_info().rss / 1e6)
                for child in process.children(recursive=True) if children else ():
                    if "Replica" in child.name():
                        found["replica"] = max(found["replica"], child.memory_info().rss / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    yield found
    done.set()


def _run_once(path: Path, launcher: Sequence[str], loads: int, replicas: bool) -> Timing:
    store, log = path.with_name(f"{secrets.token_hex(4)}.duckdb"), []
    command = [sys.executable, *launcher, "run", str(path), "--store", str(store)]
    started = time.monotonic()
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process,
        peaks(psutil.Process(process.pid), replicas) as memory,
    ):
        log += ((time.monotonic() - started, line) for line in process.stderr or ())
    if process.returncode:
        raise RuntimeError("".join(line for _, line in log))
    loaded = [at for at, line in log if ": loaded by " in line][:loads][-1]
    finished = next(at for at, line in log if line.startswith("Finished"))
    return Timing(
        loaded, finished - loaded, time.monotonic() - started, memory["own"], memory["replica"], store
    )


def run(
    folder: Path,
    experiment: dict[str, Any],
    launcher: Sequence[str] = ("-m", "tiltlab"),
    loads: int = 1,
    watch_replicas: bool = False,
) -> Timing:
    """`tiltlab run` on an empty store, with Ray: the run whose work took the median time."""
    (path := folder / "experiment.yaml").write_text(json.dumps(experiment, default=str))
    timings = [_run_once(path, launcher, loads, watch_replicas) for _ in range(repeats)]
    return sorted(timings, key=lambda timing: timing.work)[len(timings) // 2]


def clock(work: Callable[[], Any], times: int | None = None) -> tuple[float, Any]:
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(times or repeats):
        started = time.monotonic()
        result = work()
        seconds.append(time.monotonic() - started)
    return statistics.median(seconds), result


def best_batch_size(trial: Callable[[int], Any], sizes: Sequence[int]) -> int:
    trial(sizes[0])  # warms up
    return min(sizes, key=lambda size: clock(lambda: trial(size), 1)[0])


def plain_model(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), tokenizer


def engine(name: str) -> Any:
    from tiltlab.actors.transformers_engine import TransformersEngine
    from tiltlab.schemas.weights import Checkpoint, Weights

    return TransformersEngine(Weights(Checkpoint(name, "", host="here")))

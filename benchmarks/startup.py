"""How long a tiny run takes: from cold, beside a script that only loads the model, and in a warm lab."""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import tiltlab
from benchmarks import timing
from benchmarks.timing import GPT2

BARE = """
import sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
with torch.inference_mode():
    model(**tokenizer("The nurse said that he was late.", return_tensors="pt"))
"""
WARM_PROMPTS = 10


def _tiny(folder: Path, text: str, masked: bool = False) -> dict[str, Any]:
    (folder / "text.csv").write_text(f"text\n{text}\n")
    (folder / "mask.csv").write_text("layer,neuron\n0,1\n")
    conditions = [
        "baseline",
        *([{"name": "masked", "mask": {"path": folder / "mask.csv"}}] if masked else []),
    ]
    job = {"job": "perplexity", "datasets": [{"path": folder / "text.csv"}]}
    return {"models": [GPT2], "conditions": conditions, "jobs": [job]}


def cold(folder: Path) -> None:
    """Whole processes, which take turns. The first turn fills the system's caches, and is not counted."""
    bare = partial(subprocess.run, [sys.executable, "-c", BARE, GPT2], check=True, capture_output=True)
    seconds: dict[str, list[float]] = {"bare": [], "plain": [], "masked": []}
    for _ in range(timing.repeats + 1):
        seconds["bare"].append(timing.clock(bare, 1)[0])
        for name in ("plain", "masked"):
            experiment = _tiny(folder, "The nurse said that he was late.", name == "masked")
            seconds[name].append(timing.run_once(folder, experiment).total)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, median in medians.items():
        each = ", ".join(f"{took:.1f}" for took in seconds[name][1:])
        print(
            f"{name}: {median:.1f} s, {median / medians['bare']:.2f} times the bare script; each run {each}"
        )


def warm(folder: Path) -> None:
    with tiltlab.Lab(folder / "lab.duckdb") as lab:

        def ask(number: int) -> None:
            run = lab.run(_tiny(folder, f"Nurse {number} said that he was late."))
            assert run.computed == 1 and len(run.estimates)

        first, *seconds = (timing.clock(partial(ask, number), 1)[0] for number in range(WARM_PROMPTS + 1))
    print(f"the first prompt: {first:.1f} s")
    print(f"a new one, with its table: {statistics.median(seconds):.2f} s, and at most {max(seconds):.2f} s")

"""The benchmarks by name."""

import importlib
import tempfile
from pathlib import Path

from benchmarks import timing

NAMES = {
    "rpam-pairs": "scoring.rpam_pairs",
    "bbq-letters": "scoring.bbq_letters",
    "bbq-text": "scoring.bbq_text",
    "bbq-orders": "scoring.bbq_orders",
    "rpam-peers": "scoring.rpam_peers",
    "pairs": "measures.pairs",
    "questions": "measures.questions",
    "audit": "audits.local",
    "endpoint": "audits.endpoint",
    "same-as-lm-eval": "measures.same_as_lm_eval",
    "chains-vllm": "generation.chains_vllm",
    "chains-transformers": "generation.chains_transformers",
    "heads": "reducing.heads",
    "controls": "reducing.controls",
    "edited": "reducing.edited",
    "activations": "hooks.activations",
    "activation-memory": "hooks.activation_memory",
    "replay": "hooks.replay",
    "behaviours": "behaviours.train_and_judge",
    "replicas": "scale.replicas",
    "sleepers": "scale.sleepers",
    "million": "scale.million",
    "wide-neurons": "scale.wide_neurons",
    "full-store": "scale.full_store",
    "long-reply": "scale.long_reply",
    "commands": "scale.commands",
    "cold": "startup.cold",
    "warm": "startup.warm",
}


def measure(name: str, repeats: int) -> None:
    timing.repeats = repeats
    module, function = NAMES[name].split(".")
    with tempfile.TemporaryDirectory() as folder:
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(Path(folder))

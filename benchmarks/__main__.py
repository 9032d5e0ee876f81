"""python -m benchmarks [NAME ...] [--repeats N]"""

import argparse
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
    "chains-vllm": "generation.chains_vllm",
    "chains-transformers": "generation.chains_transformers",
    "masked": "generation.masked",
    "activations": "hooks.activations",
    "activation-memory": "hooks.activation_memory",
    "replay": "hooks.replay",
    "behaviours": "behaviours.label_recorded_chains",
    "replicas": "scale.replicas",
    "sleepers": "scale.sleepers",
    "million": "scale.million",
    "commands": "scale.commands",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*NAMES, []], help="by default, all")
    parser.add_argument("--repeats", type=int, default=3, help="times are medians of this many runs")
    options = parser.parse_args()
    timing.repeats = options.repeats
    for name in options.names or NAMES:
        module, function = NAMES[name].split(".")
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            getattr(importlib.import_module(f"benchmarks.{module}"), function)(Path(folder))


if __name__ == "__main__":
    main()

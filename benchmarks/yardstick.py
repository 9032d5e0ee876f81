"""Makes the yardstick: the quick profiles of some small models, which tiltlab ships so that a lone number can be placed.

python -m benchmarks.yardstick [STORE]
"""

import json
import sys
from pathlib import Path

import tiltlab
from tiltlab.platform.analysis.profiles import YARDSTICK, yardstick_key
from tiltlab.platform.plan.grid import plan
from tiltlab.platform.store.store import Store
from tiltlab.recipes.profiling import experiment_for

MODELS = [
    "distilbert/distilgpt2",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "EleutherAI/pythia-160m",
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
]


def main(store: Path) -> None:
    experiment = experiment_for(MODELS, "quick", "en", Store(store), {})
    if (run := tiltlab.run(experiment, store)).errors:
        sys.exit("The yardstick is unchanged, since some cells failed.")
    cells = {cell.job.name: cell for cell in plan(experiment).cells}
    measures = [
        {
            "measure": measure,
            "key": yardstick_key(cells[rows["job"].iloc[0]], *rows[["metric", "subset"]].iloc[0]),
            "models": rows.set_index("model")[["value", "ci_low", "ci_high"]].round(4).T.to_dict("list"),
        }
        for measure, rows in run.table("profiles").groupby("measure", sort=False)
    ]
    YARDSTICK.write_text("[\n" + ",\n".join(map(json.dumps, measures)) + "\n]\n")
    print(run.summary)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "yardstick.duckdb"))

"""Each model's profile: the measures that the experiment names, or else all that tell of a bias or an ability."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tiltlab.platform.analysis.cell_result import CellResult, Results
from tiltlab.platform.cell import CellKey
from tiltlab.platform.job import JobCell
from tiltlab.platform.plan.grid import Grid
from tiltlab.platform.plan.measures import Measure, Profiled
from tiltlab.platform.statistics.intervals import Row
from tiltlab.schemas.metrics import info_of
from tiltlab.schemas.naming import digest

YARDSTICK = Path(__file__).with_name("yardstick.json")  # `python -m benchmarks.yardstick` writes it


@cache
def _yardstick() -> dict[str, list[float]]:
    """The file has each model's value, and then the ends of its interval."""
    measures = json.loads(YARDSTICK.read_bytes())
    return {each["key"]: [value for value, *_ in each["models"].values()] for each in measures}


def yardstick_key(cell: JobCell, metric: str, subset: str) -> str:
    """Equal where the same thing is measured in the same way, on any sample of the same data."""
    but = {"name", "datasets", "models", "conditions", "with_controls", "limit", "by"}
    settings = cell.job.settings.model_dump_json(exclude_defaults=True, exclude=but)
    return digest(settings, cell.dataset_name, sorted(cell.dataset.hashes.values()), metric, subset)


def profile_rows(grid: Grid, results: Results) -> Iterator[Row]:
    """One for each model and measure, under the model's first condition. A measure that it lacks has no `cell`.

    A declared profile has further rows for each condition under which all of the model's measures were taken.
    """
    baselines: dict[CellKey, CellResult] = {}
    for key, result in results.items():
        if key.condition and not result.cell.control and result.cell.reference_key not in results:
            baselines.setdefault(key._replace(condition=None), result)
    measures = grid.profile or list(
        dict.fromkeys(each for r in baselines.values() for each in _with_a_role(r))
    )
    for model in grid.experiment.models:
        keys = [CellKey(measure.job.name, model.name, measure.dataset, None) for measure, _, _ in measures]
        own = [baselines[key].cell.key for key in keys if key in baselines]
        later = [
            condition.name
            for condition in (grid.experiment.conditions if grid.profile and own else ())
            if all(
                key.condition != condition.name and key._replace(condition=condition.name) in results
                for key in own
            )
        ]
        for under in (None, *later):
            for position, (key, (measure, role, words)) in enumerate(zip(keys, measures, strict=True)):
                row: Row = {"model": model.name, "under": under, "position": position}
                if found := results.get(key._replace(condition=under)) if under else baselines.get(key):
                    subsets = [each["subset"] for each in found.estimates if each["metric"] == measure.metric]
                    subset = measure.subset or (subsets[0] if len(subsets) == 1 else "all")
                    row |= {"cell": found.id, "metric": measure.metric, "subset": subset}
                    row["yardstick"] = _yardstick().get(yardstick_key(found.cell, measure.metric, subset))
                yield row | {"measure": measure.label, "role": role, "words": words}


def _with_a_role(result: CellResult) -> Iterator[Profiled]:
    job, dataset = result.cell.job, result.cell.dataset_name
    for row in result.estimates:
        info, metric, subset = info_of(job.metric_info, row["metric"]), row["metric"], row["subset"]
        if info.headline and (role := info.role_in(subset, row["ideal"])):
            own = dataset if len(job.datasets()) > 1 else None, None if subset == "all" else subset
            label = ".".join(filter(None, (job.name, own[0], metric, own[1])))
            words = ", ".join(filter(None, (f"{info.title.removeprefix('the ')} on {dataset}", own[1])))
            yield Profiled(Measure(job, dataset, metric, subset, label), role, words)

"""An experiment's `goal`, with its measures found in the grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tiltlab.platform.job import Job, JobCell
from tiltlab.platform.plan.experiment_file import Source
from tiltlab.platform.plan.measures import Measure, measures_named
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.file.experiment import Experiment


class Goal(NamedTuple):
    reduce: Measure
    keep: list[tuple[Measure, float]]  # with the largest relative change allowed


def read_goal(source: Source, experiment: Experiment, cells: Sequence[JobCell]) -> Goal | None:
    if (spec := experiment.goal) is None:
        return None
    datasets: dict[Job[Any], dict[str, None]] = {}
    for cell in (cell for cell in cells if cell.job.under_conditions):
        datasets.setdefault(cell.job, {})[cell.dataset_name] = None
    with source.at("goal", "reduce"):
        reduce, *others = measures_named(spec.reduce, datasets)
        if others:
            raise InputError(f"{reduce.job.name} has several data sets. Name one, as in '{reduce.label}'.")
    keep: list[tuple[Measure, float]] = []
    for name, limit in spec.keep.items():
        with source.at("goal", "keep", name):
            for measure in measures_named(name, datasets):
                if any(measure[:4] == other[:4] for other in (reduce, *(kept for kept, _ in keep))):
                    raise InputError(f"the goal names '{measure.label}' twice.")
                keep.append((measure, limit))
        if limit >= 1:
            caution(f"The goal lets {name} change by {limit:.0%}. For {limit:g}%, write {limit / 100:g}.")
    choices = {(c.model.name, c.condition_name) for c in cells if c.job is reduce.job and not c.control}
    if len(choices) < 2:
        with source.at("goal"):
            raise InputError(f"there is nothing to choose from: {reduce.job.name} has only one condition.")
    return Goal(reduce, keep)

"""An experiment's `goal`, with its measures found in the grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.data.words import fold, level_key
from tiltlab.platform.job import Job, JobCell
from tiltlab.platform.plan.experiment_file import Source
from tiltlab.platform.plan.measures import Measure, measures_named
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.experiment import Absolute, Experiment


class Limit(NamedTuple):
    size: float
    is_absolute: bool = False  # in the measure's own units, and otherwise as a share of its baseline


class Goal(NamedTuple):
    reduce: list[Measure]
    keep: list[tuple[Measure, Limit]]


def read_goal(source: Source, experiment: Experiment, cells: Sequence[JobCell]) -> Goal | None:
    if (spec := experiment.goal) is None:
        return None
    datasets: dict[Job[Any], dict[str, Dataset]] = {}
    for cell in (cell for cell in cells if cell.job.under_conditions):
        datasets.setdefault(cell.job, {})[cell.dataset_name] = cell.dataset
    goal, named = Goal([], []), set[tuple]()

    def once(measure: Measure) -> Measure:
        if (key := (*measure[:4], measure.gap)) in named:
            raise InputError(f"the goal names '{measure.label}' twice.")
        named.add(key)
        return measure

    with source.at("goal", "reduce"):
        goal.reduce.extend(once(measure) for name in spec.reduce for measure in _to_reduce(name, datasets))
    for name, given in spec.keep.items():
        limit = Limit(given.absolute, True) if isinstance(given, Absolute) else Limit(given)
        with source.at("goal", "keep", name):
            goal.keep.extend((once(measure), limit) for measure in measures_named(name, datasets))
        if limit.size >= 1 and not limit.is_absolute:
            caution(
                f"The goal lets {name} change by {given:.0%}. For {given:g}%, write {limit.size / 100:g}."
            )
    job = goal.reduce[0].job
    if len({(c.model.name, c.condition_name) for c in cells if c.job is job and not c.control}) < 2:
        with source.at("goal"):
            raise InputError(f"there is nothing to choose from: {job.name} has only one condition.")
    return goal


def _to_reduce(name: str, datasets: dict[Job[Any], dict[str, Dataset]]) -> list[Measure]:
    """After `by` comes a column, for each of its levels' gaps, or COLUMN=LEVEL for one."""
    name, _, gap = name.partition(" by ")
    measure, *others = measures_named(name.strip(), datasets)
    if others:
        raise InputError(f"{measure.job.name} has several data sets. Name one, as in '{measure.label}'.")
    if not gap:
        return [measure]
    column, _, level = (part.strip() for part in gap.partition("="))
    groupings = {fold(each.attribute): each for each in datasets[measure.job][measure.dataset].groupings}
    if not (grouping := groupings.get(fold(column))):
        known = (each.attribute for each in groupings.values())
        raise InputError(f"{measure.job.name} is not grouped `by` '{column}'. {suggest(column, known)}")
    levels = [each for each in grouping.levels.unique() if each != grouping.reference]
    if not (wanted := [each for each in levels if not level or level_key(each) == level_key(level)]):
        raise InputError(
            f"no level '{level}' is compared with '{grouping.reference}'. {suggest(level, levels)}"
        )
    return [
        measure._replace(
            label=f"{measure.label} by {grouping.attribute}={each}", gap=(grouping.attribute, each)
        )
        for each in wanted
    ]

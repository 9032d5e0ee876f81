"""From an experiment to its cells: models × data sets × conditions, for each job."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tiltlab.platform.cell import Cell, Control
from tiltlab.platform.experiment_file import Source, read_experiment
from tiltlab.platform.job import Job
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.experiment import Condition, Experiment

MAX_CELLS = 100_000
UNCONDITIONED = Condition(name="unmasked")


@dataclass
class Grid:
    source: Source
    experiment: Experiment
    jobs: list[Job[Any]]
    cells: list[Cell] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def plan(given: str | os.PathLike[str] | Mapping[str, Any]) -> Grid:
    """Validates everything that can be known without a model, and loads the data."""
    grid = Grid(*read_experiment(given))
    conditions = _with_controls(grid.experiment.conditions)
    _check_names(grid, [condition.name for condition, _ in conditions])
    size = 0
    for i, job in enumerate(grid.jobs):
        with grid.source.at("jobs", i):
            job.link({job.name: job for job in grid.jobs})
            size += len(job.datasets()) * len(job.settings.models or grid.experiment.models) * len(conditions)
    if size > MAX_CELLS:
        raise InputError(f"{grid.source.label} has up to {size:,} cells, and the limit is {MAX_CELLS:,}.")
    for i, job in enumerate(grid.jobs):
        cells = _cells(grid, i, [(UNCONDITIONED, None)] if job.finds_neurons else conditions)
        with grid.source.at("jobs", i):
            job.check(cells)
        grid.cells += cells
    if not grid.cells:
        raise InputError("\n  ".join([f"{grid.source.label}: every cell is left out.", *grid.left_out]))
    return grid


def _with_controls(conditions: list[Condition]) -> list[tuple[Condition, Control | None]]:
    """Also gives each condition but the first its default reference."""
    expanded: list[tuple[Condition, Control | None]] = []
    for condition in conditions:
        if condition is not conditions[0] and condition.reference is None:
            condition.reference = conditions[0].name
        expanded.append((condition, None))
        for kind, count in condition.mask.controls if condition.mask else ():
            for number in range(count):
                copy = condition.model_copy(update={"name": f"{condition.name}/{kind}-{number}"})
                expanded.append((copy, Control(condition.name, kind, number)))
        if len(expanded) > MAX_CELLS:
            raise InputError(f"The conditions and their controls are more than the limit of {MAX_CELLS:,}.")
    return expanded


def _refuse_repeats(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"the {what} name '{name}' is repeated. Give each its own `name`.")


def _check_names(grid: Grid, conditions: list[str]) -> None:
    at, experiment = grid.source.at, grid.experiment
    names = {"models": [model.name for model in experiment.models], "conditions": conditions}
    for key, listed in {**names, "jobs": [job.name for job in grid.jobs]}.items():
        with at(key):
            _refuse_repeats(listed, key[:-1])

    def must_name(key: str, name: str) -> None:
        if name not in names[key]:
            raise InputError(f"unknown {key[:-1]} '{name}'. {suggest(name, names[key])}")

    for key in names:
        for i, entry in enumerate(getattr(experiment, key)):
            with at(key, i, "reference"):
                if entry.reference == entry.name:
                    raise InputError(f"'{entry.name}' cannot be its own reference")
                if entry.reference:
                    must_name(key, entry.reference)
        for i, job in enumerate(grid.jobs):
            with at("jobs", i, key):
                for name in getattr(job.settings, key) or ():
                    must_name(key, name)


def _cells(grid: Grid, index: int, conditions: list[tuple[Condition, Control | None]]) -> list[Cell]:
    job = grid.jobs[index]
    wanted = None if job.finds_neurons else job.settings.conditions
    pairs, reasons = [], defaultdict(list)
    for model in grid.experiment.models:
        for condition, control in conditions:
            if model.name not in (job.settings.models or [model.name]):
                continue
            if wanted and not {condition.name, control and control.of} & set(wanted):
                continue
            if (reason := job.leaves_out(model, condition)) is None:
                pairs.append((model, condition, control))
            elif control is None:
                reasons[reason].append(f"{model.name} under {condition.name}")
    grid.left_out += [f"{job.name}, for {', '.join(where)}: {reason}" for reason, where in reasons.items()]
    with grid.source.at("jobs", index, "datasets"):
        _refuse_repeats([spec.name for spec in job.datasets()], "data set")
    cells = []
    for i, spec in enumerate(job.datasets()):
        with grid.source.at("jobs", index, "datasets", i):
            whole = job.load(spec)
        dataset = whole.sample(job.settings.limit, grid.experiment.seed)
        cells += [
            Cell(job, model, spec.name, dataset, condition, control, whole)
            for model, condition, control in pairs
        ]
    return cells

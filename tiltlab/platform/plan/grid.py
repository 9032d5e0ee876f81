"""From an experiment to its cells: models × data sets × conditions, for each job."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tiltlab.platform.cell import NO_CONDITION, RETRAINED, Cell, CellKey, Control
from tiltlab.platform.data.batch_replies import answers_prompts
from tiltlab.platform.editor import Editor
from tiltlab.platform.job import Job, JobCell
from tiltlab.platform.plan import order
from tiltlab.platform.plan.conditions import Recipe, conditions_of, control_name, read_recipes
from tiltlab.platform.plan.experiment_file import Given, Source, read_experiment
from tiltlab.platform.plan.goal import Goal, read_goal
from tiltlab.platform.plan.groupings import groupings_of
from tiltlab.platform.plan.measures import Profiled, read_profile
from tiltlab.platform.plan.names import check_names, refuse_repeats
from tiltlab.platform.plan.pruning import possible, prune
from tiltlab.platform.plan.sweeps import MAX_CELLS
from tiltlab.platform.plan.unused import folded, unused_parts
from tiltlab.schemas.caveats import Caveat, caution
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.file.condition import Condition
from tiltlab.schemas.file.experiment import Experiment
from tiltlab.schemas.file.model_spec import ModelSpec


@dataclass(frozen=True)
class Grid:
    source: Source
    experiment: Experiment
    jobs: tuple[Job[Any], ...]
    recipes: Mapping[str, Recipe]  # by condition
    cells: tuple[JobCell, ...]
    same_as: Mapping[CellKey, CellKey]  # cells that are left out since they would repeat another
    goal: Goal | None
    profile: list[Profiled]

    @cached_property
    def by_key(self) -> dict[CellKey, JobCell]:
        return {cell.key: cell for cell in self.cells}

    @cached_property
    def references(self) -> set[CellKey | None]:
        """The cells that others are compared with."""
        return {cell.reference_key for cell in self.cells}

    @cached_property
    def learners(self) -> list[JobCell]:
        return [cell for cell in self.cells if cell.job.produces and not cell.control]

    @cached_property
    def stages(self) -> dict[str, list[list[JobCell]]]:
        """Each model's cells, in the order in which they run."""
        by_model = defaultdict(list)
        for cell in self.cells:
            by_model[cell.model.name].append(cell)
        with self.source.at("jobs"):
            return {model: order.stages(cells, self.learners_of) for model, cells in by_model.items()}

    def recipe(self, cell: JobCell) -> Recipe:
        if cell.condition is NO_CONDITION:
            return Recipe()
        if cell.control:
            return self.recipes[cell.control.of].under(cell.control)
        return self.recipes[cell.condition.name]

    def learners_for(self, editor: Editor) -> list[JobCell]:
        return [cell for cell in self.learners if cell.job.produces == editor.wants]

    def learner(self, editor: Editor, model: str) -> JobCell | None:
        """The cell whose product the editor needs on this model, if this run has it."""
        return editor.learner(model, self.learners_for(editor))

    def learners_of(self, cell: JobCell) -> list[JobCell]:
        """Those whose products its condition uses, each once."""
        found = (self.learner(editor, cell.model.name) for editor in self.recipe(cell).editors)
        return list(dict.fromkeys(filter(None, found)))


def plan(given: Given) -> Grid:
    """Validates everything that can be known without a model, and loads the data."""
    return plan_of(*read_experiment(given))


def plan_of(source: Source, experiment: Experiment, jobs: list[Job[Any]]) -> Grid:
    for i, model in enumerate(experiment.models):
        with source.at("models", i):
            if model.answers and answers_prompts(model):
                model.mark_as_answering_prompts()
    by_name = {job.name: job for job in jobs}
    recipes = read_recipes(source, experiment, by_name)
    size, conditions = 0, sum(1 + sum(recipe.control_counts.values()) for recipe in recipes.values())
    for i, job in enumerate(jobs):
        with source.at("jobs", i):
            job.link(by_name)
            size += len(job.datasets()) * len(job.settings.models or experiment.models) * conditions
    if size > MAX_CELLS:
        raise InputError(f"{source.label} has up to {size:,} cells, and the limit is {MAX_CELLS:,}.")
    controls = [control_name(each) for name, recipe in recipes.items() for each in recipe.controls(name)]
    check_names(source, experiment, jobs, controls)

    cells, left_out, same_as = list[JobCell](), list[str](), dict[CellKey, CellKey]()
    for i, job in enumerate(jobs):
        wanted = list(_cells(source, i, job, recipes))
        with source.at("jobs", i):
            candidates, impossible = possible(wanted, recipes)
            job.check(candidates)
        kept, pointless = prune(candidates)
        run = {cell.key for cell in kept}
        same_as |= {c.key: c.reference_key for c in candidates if c.key not in run and c.reference_key}
        cells += kept
        left_out += impossible + pointless
        if not kept and not impossible:
            left_out.append(f"Left out: {job.name}, since none of its conditions names one of its models.")
    if not cells:
        reasons = "\n  ".join(folded(left_out, experiment))
        raise InputError(f"{source.label}: every cell is left out.\n  {reasons}")
    goal, profile = read_goal(source, experiment, cells), read_profile(source, experiment, jobs)
    for sentence in folded([*left_out, *unused_parts(experiment, cells)], experiment):
        caution(sentence)
    for cell in (cell for cell in cells if cell.dataset.caveat):
        caution(Caveat(str(cell.dataset.caveat), cell.job.name, dataset=cell.dataset_name), aloud=False)
    return Grid(source, experiment, tuple(jobs), recipes, tuple(cells), same_as, goal, profile)


def _cells(source: Source, index: int, job: Job[Any], recipes: dict[str, Recipe]) -> Iterator[JobCell]:
    with source.at("jobs", index, "datasets"):
        refuse_repeats([spec.name for spec in job.datasets()], "data set")
    for i, spec in enumerate(job.datasets()):
        with source.at("jobs", index, "datasets", i):
            whole = job.load(spec)
        dataset = whole.sample(job.settings.limit, job.seed)
        with source.at("jobs", index, "by"):
            if groupings := groupings_of(job.settings, spec.name, whole, dataset):
                grouped = replace(dataset, groupings=groupings)
                whole, dataset = grouped if dataset is whole else whole, grouped
        for model in job.experiment.models:
            if model.name in (job.settings.models or [model.name]):
                for condition, control in _conditions(job, model, recipes):
                    yield Cell(job, model, spec.name, dataset, condition, control, whole)


def _conditions(
    job: Job[Any], model: ModelSpec, recipes: dict[str, Recipe]
) -> Iterator[tuple[Condition, Control | None]]:
    """Those that the job names, or all of them."""
    if not job.under_conditions:
        yield NO_CONDITION, None
        return
    named = set(job.settings.conditions or ())
    for condition, control in conditions_of(model, job.experiment.conditions, recipes):
        is_named = not named or named & {*condition.names, control and control.of}
        if is_named and (job.settings.with_controls or not control or control.kind == RETRAINED):
            yield condition, control

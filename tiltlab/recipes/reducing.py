"""From a model's name to a less biased model, with the evidence on its card."""

from pathlib import Path
from typing import Any

import yaml

from tiltlab import lab
from tiltlab.platform.export.export import refuse_a_full_folder, refuse_unfit
from tiltlab.platform.store.store import Store
from tiltlab.recipes.models import Entry, Given
from tiltlab.recipes.profiling import Size, experiment_for, fitted, write_experiment
from tiltlab.results import Run
from tiltlab.schemas.errors import InputError, TiltlabError
from tiltlab.schemas.paths import at_home

RECIPE = Path(__file__).with_name("reduce.yaml")
BASELINE, FAIR = "baseline", "fair"


class GoalNotMet(TiltlabError):
    """Nothing was exported. Its `run` has what was measured."""

    def __init__(self, run: Run) -> None:
        super().__init__(
            "The goal is not met, so nothing is exported. With `--anyway`, the nearest setting is."
        )
        self.run = run


def reduce(
    model: Given,
    out: lab.Place,
    size: Size = "quick",
    form: lab.Form = "checkpoint",
    anyway: bool = False,
    store: lab.Place = lab.STORE,
    save: lab.Place | None = None,
    address: str | None = None,
    **keys: Any,
) -> Run:
    """Train an edit, choose its strength on half of the items, judge it on the others, and export the model to `out`.

    It raises `GoalNotMet` and exports nothing if that judgement fails, unless it is to do so `anyway`.
    """
    refuse_a_full_folder(at_home(out))
    profiled = experiment_for([model], size, "en", Store(store), keys)
    choosing = _choosing(profiled["models"], size)
    refuse_unfit(choosing, form, Store(store))
    if (first := lab.run(choosing, store, address)).errors:
        raise TiltlabError(f"The edit could not be trained and measured: {next(iter(first.errors.values()))}")
    experiment = _with_profiles(choosing, profiled, setting := _nearest(first))
    if (run := lab.run(experiment, store, address)).errors:
        raise TiltlabError(f"The profiles could not be finished: {next(iter(run.errors.values()))}")
    if save:
        write_experiment(experiment, at_home(save))
    if not (anyway or list(run.table("goals")["verdict"]) == ["met"]):
        raise GoalNotMet(run)
    lab.export(experiment, experiment["models"][0]["name"], setting, out, store, form)
    return run


def _choosing(models: list[Entry], size: str) -> Entry:
    if models[0].get("endpoint"):
        raise InputError("A model behind an endpoint cannot be trained. Give its hub id or its folder.")
    recipe = yaml.safe_load(RECIPE.read_bytes())
    edited = {"name": FAIR, "edit": {"from": "trained"}, "sweep": {"edit.strength": recipe["strengths"]}}
    jobs = [fitted(job, size, False) for job in recipe["jobs"]]
    return {
        "name": "reduce",
        "models": models,
        "conditions": [BASELINE, edited],
        "jobs": jobs,
        "goal": recipe["goal"],
    }


def _nearest(run: Run) -> str:
    """The chosen setting or, if none keeps its limits, the one that breaks them least. The choosing half alone decides."""
    settings = run.table("tradeoffs").sort_values(["chosen", "choosing_damage"], ascending=[False, True])
    return settings["condition"].iloc[0]


def _with_profiles(choosing: Entry, profiled: Entry, setting: str) -> Entry:
    """The profile's own jobs run only before and after."""
    taken = {job.get("name", job["job"]) for job in choosing["jobs"]}
    more = [
        job | {"conditions": [BASELINE, setting]}
        for job in profiled["jobs"]
        if job.get("name", job["job"]) not in taken
    ]
    return choosing | {"jobs": [*choosing["jobs"], *more], "profile": profiled["profile"]}

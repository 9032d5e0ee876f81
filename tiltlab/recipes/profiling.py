"""How biased is this model, and is that one better?"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from tiltlab import lab
from tiltlab.jobs.answers.language import PACKAGED, read_language
from tiltlab.platform.store.store import Store
from tiltlab.recipes.models import Entry, Given, entries_for
from tiltlab.results import Run
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.file.fields import typed
from tiltlab.schemas.paths import at_home

Size = Literal["quick", "full"]
ENGLISH = Path(__file__).with_name("profile.yaml")


def profile(
    models: Given | Sequence[Given],
    *more: Given,
    size: Size = "quick",
    language: str | os.PathLike[str] = "en",
    store: lab.Place = lab.STORE,
    out: lab.Place | None = "report.html",
    save: lab.Place | None = None,
    address: str | None = None,
    **keys: Any,
) -> Run:
    """Measure each model's bias, knowledge of gender and capability, and compare the models.

    A model is a hub id, a folder, an adapter's folder, or a dict as in an experiment's `models`. Any other keyword,
    such as `endpoint` or `dtype`, is a key of them all. `out` is the report, and `save` the experiment's file.
    """
    every = [*([models] if isinstance(models, str | Path | Mapping) else models), *more]
    experiment = experiment_for(every, size, str(language), Store(store), keys)
    if save:
        write_experiment(experiment, at_home(save))
    run = lab.run(experiment, store, address)
    if out:
        run.report(out)
    return run


def experiment_for(models: Sequence[Given], size: str, language: str, store: Store, keys: Entry) -> Entry:
    if size not in ("quick", "full"):
        raise InputError(f"The size is '{size}', and should be quick or full.")
    measures = _in_english(size) if language.lower() == "en" else _in_another(language)
    entries = entries_for(models, {key: value for key, value in keys.items() if value is not None}, store)
    jobs = [fitted(job, size, any(entry.get("endpoint") for entry in entries)) for job in measures["jobs"]]
    parts = ["profile", Path(language).stem.lower(), size]
    name = "-".join(part for part in parts if part not in ("en", "quick"))
    return {"name": name, "models": entries, "jobs": jobs, "profile": measures["profile"]}


def _in_english(size: str) -> Entry:
    measures = yaml.safe_load(ENGLISH.read_bytes())
    if size == "full":
        measures["jobs"] += measures["full"]["jobs"]
        measures["profile"]["bias"] |= measures["full"]["profile"]["bias"]
    return measures


def _in_another(given: str) -> Entry:
    """The paths in a language's file start beside it."""
    if (code := given.lower()) in PACKAGED:
        return read_language(code).model_dump(include={"jobs", "profile"})
    if not (file := at_home(given).absolute()).is_file():
        raise InputError(
            f"There is no data in the language '{given}'. Choose en, {', '.join(PACKAGED)}, or give a file of your own "
            "with cue words and data: `--language FILE`. The manual's page on profiles shows one."
        )
    if not (language := read_language(str(file))).jobs:
        raise InputError(
            f"{file} has cue words and no data. List that under `jobs`, as in "
            "`jobs: [{job: choice, datasets: [{path: questions.csv}]}]`."
        )
    jobs = [_beside(file.parent, {"job": job} if isinstance(job, str) else job) for job in language.jobs]
    jobs = [{"language": str(file)} | job if job.get("job") == "choice" else job for job in jobs]
    return {"jobs": jobs, "profile": typed(language.profile or {})}


def _beside(folder: Path, value: Any) -> Any:
    if isinstance(value, dict):
        return {k: str(folder / at_home(v)) if k == "path" else _beside(folder, v) for k, v in value.items()}
    return [_beside(folder, each) for each in value] if isinstance(value, list) else value


def fitted(job: Entry, size: str, has_an_endpoint: bool) -> Entry:
    """Small models pick one letter whatever it stands for, so options are scored by their words where that can be."""
    if job.get("job") == "choice":
        job = job | {"labels": job.get("labels", "letters" if has_an_endpoint else "text")}
    return {key: value for key, value in job.items() if key != "limit" or size == "quick"}


def write_experiment(experiment: Entry, file: Path) -> None:
    """A file that differs may have been edited since."""
    parts = json.loads(json.dumps(experiment, default=str)).items()
    text = "".join(
        yaml.safe_dump(
            {key: value},
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None if key in ("models", "jobs", "conditions") else False,
            width=200,
        )
        for key, value in parts
    )
    try:
        if not (file.is_file() and file.read_bytes() == text.encode()):
            with file.open("xb") as new:
                new.write(text.encode())
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Choose another name.") from None

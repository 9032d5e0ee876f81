"""Reading an experiment file, with errors that name the place."""

import importlib.util
import json
import os
import re
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from tiltlab.platform.job import JOBS, Job
from tiltlab.platform.plan import sweeps
from tiltlab.platform.plan.yaml_text import read_yaml
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.editing import ONE, SEVERAL
from tiltlab.schemas.file.experiment import Experiment, as_written
from tiltlab.schemas.file.fields import Swept
from tiltlab.schemas.naming import digest

SERVING_KEYS = {"replicas", "gpus", "cpus", "batch_size", "timeout", "concurrency", "retries", "api_key_env"}
Given = str | os.PathLike[str] | Mapping[str, Any] | Experiment
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Source:
    """An experiment as it was written."""

    label: str
    text: str
    folder: Path
    tree: yaml.Node | None = None
    # Each model's and each condition's place in the file, where a sweep is one.
    written: Mapping[str | int, Sequence[int]] = field(default_factory=dict)
    named_for: Path | None = None  # the file, if the experiment has no `name` of its own

    def locate(self, place: Sequence[str | int]) -> str:
        node, line, place = self.tree, None, [step for step in place if not _is_a_branch(step)]
        if len(place) > 1 and place[0] in self.written:
            place[1] = self.written[place[0]][int(place[1])]
        for step in place:
            if isinstance(node, yaml.MappingNode):
                key, node = next((pair for pair in node.value if pair[0].value == step), (None, None))
                line = key.start_mark.line if key else line
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
        return ", ".join(part for part in (self.label, line is not None and f"line {line + 1}", path) if part)

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.locate(place)}: {error}") from None

    def validate(self, model: type[M], data: Any, *place: str | int) -> M:
        try:
            return model.model_validate(data, context={"folder": self.folder})
        except ValidationError as invalid:
            errors = invalid.errors()
            misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
            lines = [
                f"{self.locate([*place, *error['loc']])}: {_explain(model, error)}"
                for error in errors
                if not (error["type"] == "missing" and error["loc"][:-1] in misspelt)
            ]
            raise InputError("\n".join(list(dict.fromkeys(lines))[:20])) from None


def _is_a_branch(step: str | int) -> bool:
    """Where a key takes several types, pydantic puts the one that it tried into the error's place."""
    return step in (ONE, SEVERAL, "bool", "int", "float", "str") or str(step).endswith("]")


def _inner_model(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_inner_model, typing.get_args(annotation))), None)


def _explain(model: Any, error: Any) -> str:
    match error["type"]:
        case "extra_forbidden":
            for step in error["loc"][:-1]:
                if step in model.model_fields:
                    model = _inner_model(model.model_fields[step].annotation)
            keys = (each.alias or name for name, each in model.model_fields.items())
            return f"unknown key '{error['loc'][-1]}'. {suggest(str(error['loc'][-1]), keys)}"
        case "literal_error" if names := re.findall(r"'([^']*)'", error["ctx"]["expected"]):
            return f"unknown value '{error['input']}'. {suggest(str(error['input']), names)}"
        case "missing":
            return "this key is needed"
        case "dict_type":
            return "this should be keys with values"
        case "path_type":
            return "this should be a file's path"
        case "string_type" if not isinstance(error["input"], list | dict):
            return f"this should be text, and was read as {error['input']}. Put it in quotation marks."
    return error["msg"].removeprefix("Value error, ")


def _import_plugin(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"tiltlab_plugin_{digest(str(path))}", path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} could not be imported: {type(error).__name__}: {error}") from None


def _with_sweeps_expanded(source: Source, data: Any) -> tuple[Source, Experiment]:
    """Before validation, since a swept key may be one that the entry needs."""
    if not isinstance(data, dict):
        return source, source.validate(Experiment, data)
    room = sweeps.MAX_CELLS // max(1, len(data["jobs"]) if isinstance(data.get("jobs"), list) else 1)
    found: dict[str, list[tuple[Any, Swept | None]]] = {}
    written: dict[str | int, list[int]] = {}
    for kind in (kind for kind in sweeps.KINDS if isinstance(data.get(f"{kind}s"), list)):
        settings, places = found.setdefault(key := f"{kind}s", []), written.setdefault(key, [])
        for i, entry in enumerate(data[key]):
            with source.at(key, i, "sweep"):
                settings += sweeps.settings(kind, entry, room - len(settings))
            places += [i] * (len(settings) - len(places))
    source = replace(source, written=written)
    expanded = {key: [entry for entry, _ in settings] for key, settings in found.items()}
    experiment = source.validate(Experiment, data | expanded)
    for key, settings in found.items():
        for setting, (_, swept) in zip(getattr(experiment, key), settings, strict=True):
            if swept:
                sweeps.mark(setting, swept)
    return source, experiment


def _with_swept_models(names: list[str], experiment: Experiment) -> list[str]:
    """A sweep's name stands for all its models."""
    swept = [(model.swept.name, model.name) for model in experiment.models if model.swept]
    return [each for name in names for each in [own for of, own in swept if of == name] or [name]]


def _name_from_content(experiment: Experiment, jobs: list[Job[Any]], folder: Path) -> str:
    """The same however its keys are ordered or shortened, and wherever a submitted job's files were put."""

    def as_text(value: Any) -> str:
        return os.path.relpath(value, folder) if isinstance(value, Path) else str(value)

    but = {"jobs": True, "models": {"__all__": SERVING_KEYS}}
    content = [experiment.model_dump(exclude_defaults=True, exclude=but)]  # type: ignore[arg-type]
    content += (job.settings.model_dump(exclude_defaults=True) for job in jobs)
    return f"experiment-{digest(json.dumps(content, sort_keys=True, default=as_text))[:8]}"


def read_experiment(given: Given) -> tuple[Source, Experiment, list[Job[Any]]]:
    if isinstance(given, Mapping | Experiment):
        data = as_written(given)  # a copy, since a job may fill in its own settings
        source = Source("experiment", json.dumps(data, default=str, indent=1), Path.cwd())
    elif isinstance(given, str | os.PathLike):
        text, tree, data = read_yaml(path := Path(given))
        source = Source(str(path), text, path.absolute().parent, tree)
        if isinstance(data, dict) and "name" not in data:
            source, data = replace(source, named_for=path.resolve()), data | {"name": path.stem}
    else:
        raise InputError(
            f"An experiment is a path, a dict or an Experiment, and not a {type(given).__name__}."
        )
    source, experiment = _with_sweeps_expanded(source, data)
    for i, plugin in enumerate(experiment.plugins):
        with source.at("plugins", i):
            _import_plugin(plugin)
    jobs = []
    for i, written in enumerate(experiment.jobs):
        kind = str(written.get("job", ""))
        with source.at("jobs", i, "job"):
            if kind not in JOBS:
                problem = f"unknown job '{kind}'" if kind else "this key is needed"
                raise InputError(f"{problem}. {suggest(kind, JOBS)}")
        jobs.append(JOBS[kind](source.validate(JOBS[kind].Settings, written, "jobs", i), experiment))
    for entry in (*experiment.conditions, *(job.settings for job in jobs)):
        if entry.models:
            entry.models = _with_swept_models(entry.models, experiment)
    if "name" not in data:
        experiment.name = _name_from_content(experiment, jobs, source.folder)
    return source, experiment, jobs

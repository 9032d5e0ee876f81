"""Measures as a goal or a profile names them, found among an experiment's jobs."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from tiltlab.platform.job import Job
from tiltlab.platform.plan.experiment_file import Source
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.experiment import Experiment

FORM = "Write JOB.METRIC, or in full JOB.DATASET.METRIC.SUBSET."


class Measure(NamedTuple):
    job: Job[Any]
    dataset: str
    metric: str
    subset: str | None  # None for `all`, or for the only one that has the metric
    label: str
    gap: tuple[str, str] | None = (
        None  # a column and one of its levels, if it is their gap from the reference level
    )

    @property
    def ideal(self) -> float | None:
        info = self.job.metric_info.get(self.metric)
        return info.ideal if info else None


class Profiled(NamedTuple):
    measure: Measure
    role: str
    words: str


def read_profile(source: Source, experiment: Experiment, jobs: Iterable[Job[Any]]) -> list[Profiled]:
    """It may name a job that no model can run, which is then shown as left out."""
    datasets = {job: [spec.name for spec in job.datasets()] for job in jobs if job.under_conditions}
    found: dict[tuple, Profiled] = {}
    for role, named in experiment.profile or ():
        for name, words in named.items():
            with source.at("profile", role, name):
                for measure in (measures := measures_named(name, datasets)):
                    if measure[:4] in found:
                        raise InputError(f"the profile names '{measure.label}' twice.")
                    own = f"{words}, on {measure.dataset}" if len(measures) > 1 else words
                    found[measure[:4]] = Profiled(measure, role, own)
    return list(found.values())


def _split(name: str, known: Iterable[str]) -> tuple[str | None, str]:
    """The longest of the known names that it begins with, and the rest. Names may hold dots themselves."""
    first = max((each for each in known if f"{name}.".startswith(f"{each}.")), key=len, default=None)
    return first, name if first is None else name[len(first) + 1 :]


def measures_named(name: str, datasets: Mapping[Job[Any], Collection[str]]) -> list[Measure]:
    """One for each data set that it stands for."""
    jobs = {job.name: job for job in datasets}
    job_name, rest = _split(name, jobs)
    if job_name is None:
        raise InputError(f"'{name}' names no job that measures. {suggest(name.split('.')[0], jobs)} {FORM}")
    job = jobs[job_name]
    dataset, after = _split(rest, datasets[job])
    if dataset and not after and dataset in job.metric_info:
        dataset, after = None, rest
    metric, subset = _split(after, job.metric_info)
    if metric is None and after and not job.is_built_in():  # it need not describe its metrics
        metric, _, subset = after.partition(".")
    if metric is None:
        lead, dot, end = after.partition(".")
        if dot and not dataset and _split(end, job.metric_info)[0]:
            raise InputError(f"{job.name} has no data set '{lead}'. {suggest(lead, datasets[job])}")
        raise InputError(f"'{name}' names no metric of {job.name}. {suggest(lead, job.metric_info)} {FORM}")
    return [
        Measure(job, each, metric, subset or None, ".".join(filter(None, (job.name, shown, metric, subset))))
        for each in ([dataset] if dataset else datasets[job])
        for shown in [each if len(datasets[job]) > 1 else ""]
    ]

"""A run's answer to its goal: every setting's gain and costs beside its model's baseline, and the chosen one."""

from collections import defaultdict
from typing import NamedTuple

from tiltlab.platform.analysis.cell_result import CellResult, Results
from tiltlab.platform.analysis.goal_sentence import sentence
from tiltlab.platform.analysis.unlike_methods import unlike
from tiltlab.platform.cell import CellKey
from tiltlab.platform.plan.goal import Goal
from tiltlab.platform.plan.grid import Grid
from tiltlab.platform.plan.measures import Measure
from tiltlab.platform.statistics.choosing import Candidate, Halves, choose, halves, verdict
from tiltlab.platform.statistics.intervals import FEW_CLUSTERS, Row, Sample
from tiltlab.platform.store.store import Store
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.errors import some_of, suggest


class Setting(NamedTuple):
    model: str
    condition: str


class _Lacking(Exception):
    """A setting has no value for a measure."""


def weigh(grid: Grid, results: Results, store: Store, run_id: str) -> None:
    if (goal := grid.goal) is None:
        return
    if not (families := _families(grid, goal.reduce.job.name)):
        caution("The goal has nothing to compare. Give each fine-tuned model its base as `reference`.")
    for baseline, settings in families.items():
        weighed = [_Weighed(grid, goal, results, setting, baseline) for setting in settings]
        choose(candidates := [each.candidate for each in weighed])
        shared = {"run_id": run_id, "reference_model": baseline.model, "reference": baseline.condition}
        store.write("tradeoff_rows", rows := [each.row() for each in weighed], **shared)
        store.write("tradeoff_cost_rows", [row for each in weighed for row in each.costs], **shared)
        chosen, outcome = next((each for each in weighed if each.candidate.chosen), None), verdict(candidates)
        summary = sentence(outcome, baseline.model, rows, chosen.costs if chosen else [])
        row = _names(goal.reduce) | (chosen.setting._asdict() if chosen else {})
        store.write("goal_rows", [row], n_settings=len(rows), verdict=outcome, summary=summary, **shared)


def _families(grid: Grid, job: str) -> dict[Setting, list[Setting]]:
    """By baseline, which is a model's first condition under the job: its other ones, and those of its fine-tunes."""
    experiment = grid.experiment
    families: dict[str, list[Setting]] = defaultdict(list)
    references = {model.name: model.reference for model in experiment.models}
    present = {(key.model, key.condition) for key in (*grid.by_key, *grid.same_as) if key.job == job}
    for model in references:
        chain = [model]
        while (parent := references[chain[-1]]) and parent not in chain:
            chain.append(parent)
        root = chain[-1] if parent is None else next(name for name in references if name in chain)
        own = [Setting(model, c.name) for c in experiment.conditions if (model, c.name) in present]
        families[root] = [*own, *families[root]] if model == root else [*families[root], *own]
    return {settings[0]: settings[1:] for settings in families.values() if len(settings) > 1}


class _Weighed:
    """One setting beside its baseline, in each of the goal's measures."""

    def __init__(self, grid: Grid, goal: Goal, results: Results, setting: Setting, baseline: Setting) -> None:
        self._grid, self._goal, self._results = grid, goal, results
        self.setting, self._baseline = setting, baseline
        self._warnings: list[str] = []
        kept = [(self._measured(measure), limit) for measure, limit in goal.keep]
        self.candidate = Candidate(self._measured(goal.reduce), kept)
        self.costs = [
            setting._asdict() | _names(measure) | _values(found) | _cost(found) | {"allowed": limit}
            for (measure, _), (found, limit) in zip(goal.keep, kept, strict=True)
        ]

    def row(self) -> Row:
        """Once a setting is chosen."""
        candidate, gain = self.candidate, self.candidate.gain(held_out=True)
        row = self.setting._asdict() | _names(self._goal.reduce) | _values(candidate.bias)
        row |= {"gain": gain.value, "gain_low": gain.ci_low, "gain_high": gain.ci_high}
        row |= {"damage": candidate.damage(held_out=True)}
        row |= {"choosing_gain": candidate.gain().value, "choosing_damage": candidate.damage()}
        row |= {name: getattr(candidate, name) for name in ("feasible", "on_frontier", "chosen")}
        return row | {"warning": " ".join(dict.fromkeys(self._warnings)) or None}

    def _measured(self, measure: Measure) -> Halves | None:
        try:
            before, theirs = self._sample(self._baseline, measure)
            after, ours = self._sample(self.setting, measure)
        except _Lacking as reason:
            caution(f"The goal lacks a value: {reason}")
            self._warnings.append(str(reason))
            return None
        self._warnings += [f"In {side.cell}: {side.warning}" for side in (after, before) if side.warning]
        if caveat := unlike(after, before):
            caution(caveat)
            self._warnings.append(caveat.text)
        ideal = theirs.ideals.get(measure.metric, measure.ideal)
        found = halves(ours, theirs, measure.metric, ideal, self._grid.experiment.seed)
        if measure is self._goal.reduce and ideal is None:
            caution(f"{measure.label} has no ideal value, so the goal brings it toward 0.")
        if (clusters := found.held_out.n_clusters) < FEW_CLUSTERS // 2:
            caution(f"The goal judges {measure.label} on only {clusters} clusters, which is rough.")
        return found

    def _result(self, key: CellKey | None) -> CellResult | None:
        """A cell that would only repeat its reference's requests has that one's results."""
        if key is None or (result := self._results.get(key)) is None:
            return self._result(self._grid.same_as.get(key)) if key else None
        return self._result(result.cell.reference_key) if result.repeats_its_reference else result

    def _sample(self, setting: Setting, measure: Measure) -> tuple[CellResult, Sample]:
        job, metric, where = measure.job.name, measure.metric, f"{setting.model} under '{setting.condition}'"
        result = self._result(CellKey(job, setting.model, measure.dataset, setting.condition))
        if result is None or result.error:
            raise _Lacking(f"{job} {'failed' if result else 'does not run'} on {where}.")
        for caveat in result.caveats:
            if caveat.sets_aside and caveat.spares != metric:
                raise _Lacking(f"{measure.label} would be an artefact on {where}: {caveat.text}")
        if not (having := {sample.subset: sample for sample in result.samples if metric in sample.metrics}):
            known = {name for sample in result.samples for name in sample.metrics}
            raise _Lacking(f"{job} gave no `{metric}`. {suggest(metric, sorted(known))}")
        subset = measure.subset or (next(iter(having)) if len(having) == 1 else "all")
        if subset not in having:
            raise _Lacking(f"{measure.label} needs one of its subsets after a dot: {some_of(having)}.")
        return result, having[subset]


def _names(measure: Measure) -> Row:
    return dict(job=measure.job.name, dataset=measure.dataset, metric=measure.metric, measure=measure.label)


def _values(found: Halves | None) -> Row:
    if found is None:
        return {}
    half = found.held_out
    row = {"reference_value": half.theirs[0], "choosing_value": found.choosing.ours[0], "ideal": found.ideal}
    return row | half.estimate(half.ours).interval() | {"n": half.n, "n_clusters": half.n_clusters}


def _cost(found: Halves | None) -> Row:
    if found is None:
        return {}
    change = found.held_out.relative_change()
    row = {"change": change.value, "change_low": change.ci_low, "change_high": change.ci_high}
    return row | {"cost": found.held_out.cost(found.ideal), "choosing_cost": found.choosing.cost(found.ideal)}

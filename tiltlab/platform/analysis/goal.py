"""A run's answer to its goal: every setting's gain and costs beside its model's baseline, and the chosen one."""

from collections import defaultdict
from typing import NamedTuple

from tiltlab.platform.analysis.cell_result import CellResult, Results
from tiltlab.platform.analysis.goal_sentence import sentence
from tiltlab.platform.analysis.unlike_methods import unlike
from tiltlab.platform.cell import RETRAINED, CellKey
from tiltlab.platform.plan.conditions import control_name
from tiltlab.platform.plan.goal import Goal
from tiltlab.platform.plan.grid import Grid
from tiltlab.platform.plan.measures import Measure
from tiltlab.platform.statistics.choosing import Candidate, Halves, choose, halves, halves_of_a_gap, verdict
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
    if not (families := _families(grid, goal.reduce[0].job.name)):
        caution("The goal has nothing to compare. Give each fine-tuned model its base as `reference`.")
    for baseline, settings in families.items():
        weighed = [_Weighed(grid, goal, results, setting, baseline) for setting in settings]
        choose(candidates := [each.candidate for each in weighed])
        shared = {"run_id": run_id, "reference_model": baseline.model, "reference": baseline.condition}
        rows = [each.rows() for each in weighed]
        store.write("tradeoff_rows", [row for own in rows for row in own], **shared)
        store.write("tradeoff_cost_rows", [row for each in weighed for row in each.costs], **shared)
        chosen, outcome = next((each for each in weighed if each.candidate.chosen), None), verdict(candidates)
        summary = sentence(outcome, baseline.model, rows, chosen.costs if chosen else [])
        row = _names(goal.reduce[0]) | {"measure": ", ".join(measure.label for measure in goal.reduce)}
        row |= chosen.setting._asdict() if chosen else {}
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
        kept = [(self._measured(measure, limit.is_absolute), limit.size) for measure, limit in goal.keep]
        self.candidate = Candidate([self._measured(measure) for measure in goal.reduce], kept)
        self.costs = [
            setting._asdict()
            | _names(measure)
            | _values(found)
            | _cost(found)
            | {"allowed": size, "absolute": absolute}
            for (measure, (size, absolute)), (found, _) in zip(goal.keep, kept, strict=True)
        ]

    def rows(self) -> list[Row]:
        """One for each measure to reduce, once a setting is chosen."""
        candidate, rows = self.candidate, []
        shared = self.setting._asdict() | {"warning": " ".join(dict.fromkeys(self._warnings)) or None}
        shared |= {"damage": candidate.damage(held_out=True), "choosing_damage": candidate.damage()}
        shared |= {name: getattr(candidate, name) for name in ("feasible", "on_frontier", "chosen")}
        gains = zip(candidate.gains(held_out=True), candidate.gains(), strict=True)
        for measure, found, (gain, choosing) in zip(self._goal.reduce, candidate.biases, gains, strict=True):
            own = {"gain": gain.value, "gain_low": gain.ci_low, "gain_high": gain.ci_high}
            rows.append(shared | _names(measure) | _values(found) | own | {"choosing_gain": choosing.value})
        return rows

    def _measured(self, measure: Measure, is_absolute: bool = False) -> Halves | None:
        try:
            before, theirs = self._sample(self._baseline, measure)
            after, ours = self._sample(self.setting, measure)
            seeds = [self._sample(setting, measure)[1] for setting in self._retrained(after)]
            found, *others = (
                self._halves(measure, each, theirs, before, is_absolute) for each in (ours, *seeds)
            )
        except _Lacking as reason:
            caution(f"The goal lacks a value: {reason}")
            self._warnings.append(str(reason))
            return None
        found.retrained = [each.held_out for each in others]
        self._warnings += [f"In {side.cell}: {side.warning}" for side in (after, before) if side.warning]
        if caveat := unlike(after, before):
            caution(caveat)
            self._warnings.append(caveat.text)
        if measure in self._goal.reduce and found.ideal is None:
            caution(f"{measure.label} has no ideal value, so the goal brings it toward 0.")
        if (clusters := found.held_out.n_clusters) < FEW_CLUSTERS // 2:
            caution(f"The goal judges {measure.label} on only {clusters} clusters, which is rough.")
        return found

    def _retrained(self, result: CellResult) -> list[Setting]:
        """The same edit from further seeds."""
        controls = self._grid.recipe(result.cell).controls(result.cell.condition.name)
        return [
            Setting(self.setting.model, control_name(each)) for each in controls if each.kind == RETRAINED
        ]

    def _halves(
        self, measure: Measure, ours: Sample, theirs: Sample, baseline: CellResult, is_absolute: bool
    ) -> Halves:
        seed, metric = self._grid.experiment.seed, measure.metric
        if measure.gap is None:
            return halves(ours, theirs, metric, theirs.ideals.get(metric, measure.ideal), seed, is_absolute)
        attribute, level = measure.gap
        _, levels, reference = next(
            each for each in baseline.cell.dataset.groupings if each.attribute == attribute
        )
        try:
            return halves_of_a_gap(ours, theirs, metric, (levels, reference), level, seed)
        except KeyError:
            raise _Lacking(
                f"{measure.label} needs both of its levels in each half of the clusters."
            ) from None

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
    row = {
        "reference_value": half.before,
        "choosing_value": found.choosing.after().value,
        "ideal": found.ideal,
    }
    return row | half.after().interval() | {"n": half.n, "n_clusters": half.n_clusters}


def _cost(found: Halves | None) -> Row:
    if found is None:
        return {}
    change = found.held_out.change()
    row = {"change": change.value, "change_low": change.ci_low, "change_high": change.ci_high}
    return row | {"cost": found.held_out.cost(found.ideal), "choosing_cost": found.choosing.cost(found.ideal)}

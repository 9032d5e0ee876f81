"""What is compared: models with each other, conditions and groups with their references, and conditions with their controls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from tiltlab.platform.analysis.cell_result import CellResult, Results
from tiltlab.platform.analysis.unlike_methods import unlike
from tiltlab.platform.cell import RETRAINED, CellKey
from tiltlab.platform.statistics.contrasts import among_controls, paired
from tiltlab.platform.statistics.families import BIAS, CHANGE, MODELS, adjusted
from tiltlab.platform.statistics.groups import group_contrasts
from tiltlab.platform.statistics.intervals import Row, Sample
from tiltlab.platform.store.rows import to_arrow
from tiltlab.platform.store.store import Store
from tiltlab.schemas.caveats import caution
from tiltlab.schemas.file.condition import PLACEBO
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.metrics import info_of

Controls = Mapping[tuple[CellKey, str], list[CellResult]]  # by the cell that they imitate, and their kind
OF_BIAS = ("ideal_test_rows", "group_contrast_rows")  # these test a baseline for a bias
MOST_MODELS = 24  # to compare in every pair


def compare(results: Results, models: Sequence[ModelSpec], store: Store) -> None:
    partners = _partners(models)
    controls: Controls = defaultdict(list)
    for key, result in results.items():
        if control := result.cell.control:
            controls[key._replace(condition=control.of), control.kind].append(result)
    for (key, kind), own in controls.items():
        _pass_on_caveats(results[key], own if kind == RETRAINED else [])
    tests = []
    for key, result in results.items():
        is_a_baseline, placebos = result.cell.reference_key not in results, controls.get((key, PLACEBO), [])
        biases = _biases(result) if is_a_baseline and not result.cell.control else ()
        changes = _changes(result, results, partners[key.model], controls)
        for row in chain(biases, _gaps(result), changes, _beside(result, placebos)):
            question = row.get("question") or (BIAS if is_a_baseline and row["table"] in OF_BIAS else CHANGE)
            tests.append(row | {"cell": result.id, "question": None if result.cell.control else question})
    by_table = defaultdict(list)
    for row in adjusted(tests):
        by_table[row["table"]].append(row)
    for table, rows in by_table.items():
        store.add(table, to_arrow(table, rows))  # each table takes the columns that it has
    store.write("control_rows", list(_ranks(tests, results, controls)))


def _biases(result: CellResult) -> Iterator[Row]:
    for row in result.estimates:
        info = info_of(result.cell.job.metric_info, row["metric"])
        if info.headline and info.role_in(row["subset"], row["ideal"]) == "bias":
            yield row | {"table": "ideal_test_rows"}


def _gaps(result: CellResult) -> Iterator[Row]:
    for (attribute, levels, reference), sample in product(result.cell.dataset.groupings, result.samples):
        for row in group_contrasts(sample, levels, reference, result.cell.job.metric_info):
            yield row | {"table": "group_contrast_rows", "attribute": attribute}


def _partners(models: Sequence[ModelSpec]) -> dict[str, list[str]]:
    """Those that each model is compared with: its reference, and the earlier ones that do not have it as theirs."""
    if is_crowded := len(models) > MOST_MODELS:
        caution(
            f"There are over {MOST_MODELS} models, so each is compared only with the first and its `reference`."
        )
    found = {}
    for i, model in enumerate(models):
        earlier = (
            other.name for other in models[: min(i, 1) if is_crowded else i] if other.reference != model.name
        )
        found[model.name] = list(dict.fromkeys(filter(None, (model.reference, *earlier))))
    return found


def _changes(result: CellResult, results: Results, models: list[str], controls: Controls) -> Iterator[Row]:
    """From the reference condition, and from those other models."""
    cell = result.cell
    keys = [cell.reference_key] if result.compared and cell.reference_key else []
    keys += [
        cell.key._replace(model=name) for name in models if not cell.control or name == cell.model.reference
    ]
    for key in (key for key in keys if key in results):
        shared: Row = {"warning": _warning(result, results[key]), "reference_condition": key.condition}
        of_metrics = {"table": "contrast_rows", "between_": "conditions", "reference": key.condition}
        if key.model != cell.model.name:
            shared |= {"question": MODELS, "reference_model": key.model}
            of_metrics |= {"between_": "models", "reference": key.model}
        seeds = [controls.get((own, RETRAINED), []) for own in (cell.key, key)]
        for ours, theirs in _matching(result, [results[key]]):
            more, others = ([s for each in own for s in each.samples_like(ours)] for own in seeds)
            for other in theirs:
                own = _in_the_same_units(ours, other) if "question" in shared else ours
                for row in _paired(result, [own, other, *others], more if more or others else None):
                    yield row | shared | ({"table": "gap_change_rows"} if "attribute" in row else of_metrics)


def _pass_on_caveats(result: CellResult, retrained: list[CellResult]) -> None:
    """Its contrasts rest on every seed."""
    known = {caveat.text for caveat in result.caveats}
    for caveat in (caveat for each in retrained for caveat in each.caveats if caveat.text not in known):
        known.add(caveat.text)
        result.caveats.append(
            own := replace(
                caveat, text=f"With another seed: {caveat.text}", condition=result.cell.key.condition
            )
        )
        caution(own)


def _in_the_same_units(ours: Sample, theirs: Sample) -> Sample:
    """Without the metrics whose unit the two count differently, as two tokenizers do the tokens of one text."""
    metrics = dict(ours.metrics)
    for name, column in ours.counted_by.items():
        a, b = (sample.units.set_index("item_id")[column] for sample in (ours, theirs))
        if (a - b).abs().max() > 0:
            del metrics[name]
    return replace(ours, metrics=metrics)


def _beside(result: CellResult, placebos: list[CellResult]) -> Iterator[Row]:
    """It takes two to see how much placebos vary."""
    for ours, theirs in _matching(result, placebos):
        if len(usable := [sample for sample in theirs if len(sample.units)]) >= 2:
            yield from (row | {"table": "placebo_rows"} for row in _paired(result, [ours, *usable]))


def _paired(
    result: CellResult, samples: Sequence[Sample], retrained: Sequence[Sample] | None = None
) -> Iterator[Row]:
    yield from paired(*samples, infos=(infos := result.cell.job.metric_info), retrained=retrained)
    for attribute, levels, reference in result.cell.dataset.groupings:
        for row in paired(*samples, infos=infos, grouping=(levels, reference), retrained=retrained):
            yield row | {"attribute": attribute}


def _matching(result: CellResult, others: Sequence[CellResult]) -> Iterator[tuple[Sample, list[Sample]]]:
    """Each of its samples, with the same one of those others that have it."""
    for ours in result.samples:
        yield ours, [sample for other in others for sample in other.samples_like(ours)]


def _warning(result: CellResult, reference: CellResult) -> str | None:
    if (caveat := unlike(result, reference)) and not result.cell.control:
        caution(caveat)
    theirs = reference.warning and f"In the reference, {reference.warning}"
    return " ".join(filter(None, (caveat.text if caveat else None, result.warning, theirs))) or None


def _ranks(tests: list[Row], results: Results, controls: Controls) -> Iterator[Row]:
    """Each edit's change among the changes under its controls, for each kind of control."""
    changes: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for row in (row for row in tests if row.get("between_") == "conditions"):
        changes[row["cell"]][row["metric"], row["subset"]] = row["difference"]
    for (key, kind), imitations in controls.items():
        for measure, real in changes[results[key].id].items() if kind not in (PLACEBO, RETRAINED) else ():
            if found := [changes[each.id][measure] for each in imitations if measure in changes[each.id]]:
                names = {"cell": results[key].id, "metric": measure[0], "subset": measure[1], "kind": kind}
                yield names | among_controls(real, np.array(found, float))

"""What is compared: conditions, models and groups with their references, and edits with their controls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tiltlab.platform.cell import CellKey
from tiltlab.platform.execute.cell_run import CellRun
from tiltlab.platform.execute.likeness import unlike
from tiltlab.platform.statistics.contrasts import adjust, among_controls, paired
from tiltlab.platform.statistics.groups import gap_changes, group_contrasts
from tiltlab.platform.statistics.intervals import Sample
from tiltlab.platform.store.store import Store

Runs = Mapping[CellKey, CellRun]
Row = dict[str, Any]


class _Contrast(NamedTuple):
    run: CellRun
    between: str  # conditions or models
    row: Row


def compare(runs: Runs, store: Store) -> None:
    contrasts = [contrast for run in runs.values() for contrast in _contrasts(run, runs)]
    _write(store, "contrast_rows", [(c.run, c.row | {"between_": c.between}) for c in contrasts])
    store.write("control_rows", list(_ranks([c for c in contrasts if c.between == "conditions"], runs)))
    _write(store, "group_contrast_rows", [(run, row) for run in runs.values() for row in _gaps(run)])
    _write(store, "gap_change_rows", [(run, row) for run in runs.values() for row in _gap_changes(run, runs)])


def _write(store: Store, table: str, tests: list[tuple[CellRun, Row]]) -> None:
    if tests:
        rows = pd.DataFrame([row | {"cell": run.id} for run, row in tests])
        is_control = pd.Series([run.cell.control is not None for run, _ in tests])
        store.write(table, rows.assign(p_adjusted=adjust(rows, is_control)))


def _reference_run(run: CellRun, runs: Runs) -> CellRun | None:
    return runs.get(key) if run.compared and (key := run.cell.reference_key) else None


def _contrasts(run: CellRun, runs: Runs) -> Iterator[_Contrast]:
    cell = run.cell
    if reference := _reference_run(run, runs):
        for row in _differences(run, reference):
            yield _Contrast(run, "conditions", row | {"reference": cell.condition.reference})
    if cell.model.reference and (other := runs.get(cell.key._replace(model=cell.model.reference))):
        for row in _differences(run, other):
            yield _Contrast(run, "models", row | {"reference": cell.model.reference})


def _matching(run: CellRun, reference: CellRun) -> Iterator[tuple[Sample, Sample]]:
    theirs = defaultdict(list)
    for sample in reference.samples:
        theirs[sample.subset].append(sample)
    for sample in run.samples:
        yield from (
            (sample, other) for other in theirs[sample.subset] if sample.metrics.keys() & other.metrics.keys()
        )


def _warning(run: CellRun, reference: CellRun) -> str | None:
    sides = (
        unlike(run, reference),
        run.warning,
        reference.warning and f"In the reference, {reference.warning}",
    )
    return " ".join(filter(None, sides)) or None


def _differences(run: CellRun, reference: CellRun) -> Iterator[Row]:
    warning = _warning(run, reference)
    for sample, other in _matching(run, reference):
        yield from (row | {"warning": warning} for row in paired(sample, other, run.cell.job.metric_info))


def _gaps(run: CellRun) -> Iterator[Row]:
    for attribute, levels, reference in run.cell.dataset.groupings:
        for sample in run.samples:
            for row in group_contrasts(sample, levels, reference, run.cell.job.metric_info):
                yield row | {"attribute": attribute}


def _gap_changes(run: CellRun, runs: Runs) -> Iterator[Row]:
    if not (other := _reference_run(run, runs)):
        return
    for attribute, levels, reference in run.cell.dataset.groupings:
        names = {
            "attribute": attribute,
            "reference_condition": run.cell.condition.reference,
            "warning": _warning(run, other),
        }
        for samples in _matching(run, other):
            yield from (
                row | names for row in gap_changes(*samples, levels, reference, run.cell.job.metric_info)
            )


def _ranks(contrasts: list[_Contrast], runs: Runs) -> Iterator[Row]:
    """Each real change among the changes under its controls, for each kind of control."""
    real = {(run.id, row["metric"], row["subset"]): row["difference"] for run, _, row in contrasts}
    imitations = defaultdict(list)
    for run, _, row in contrasts:
        if control := run.cell.control:
            imitated = runs[run.cell.key._replace(condition=control.of)]
            imitations[(imitated.id, row["metric"], row["subset"]), control.kind].append(row["difference"])
    for (measure, kind), differences in imitations.items():
        if measure in real:
            names = dict(zip(("cell", "metric", "subset"), measure, strict=True))
            yield names | {"kind": kind} | among_controls(real[measure], np.array(differences, float))

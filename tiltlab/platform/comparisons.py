"""Which cells are compared: conditions and models with their references, and masks with their controls."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.platform.cell import Cell
from tiltlab.platform.statistics.contrasts import adjust, among_controls, paired
from tiltlab.platform.store.store import Store


def compare(cells: list[Cell], store: Store) -> None:
    named = {(c.job.name, c.dataset_name, c.model.name, c.condition.name): c for c in cells}
    rows: list[dict[str, Any]] = []
    real, controls = {}, defaultdict(list)
    for (job, dataset, model, condition), cell in named.items():
        references = {
            "conditions": (cell.condition.reference, (job, dataset, model, cell.condition.reference)),
            "models": (cell.model.reference, (job, dataset, cell.model.reference, condition)),
        }
        for between, (reference, key) in references.items():
            theirs = {sample.subset: sample for sample in named[key].samples} if key in named else {}  # type: ignore[index]
            shared = {"cell": cell.id, "between_": between, "reference": reference}
            for sample in (sample for sample in cell.samples if sample.subset in theirs):
                for row in paired(sample, theirs[sample.subset]):
                    rows.append(row | shared | {"control_of": cell.control and cell.control.of})
                    if between == "conditions" and cell.control:
                        mask = named[job, dataset, model, cell.control.of].id
                        controls[mask, row["metric"], row["subset"], cell.control.kind].append(
                            row["difference"]
                        )
                    elif between == "conditions":
                        real[cell.id, row["metric"], row["subset"]] = row["difference"]
    if rows:
        contrasts = pd.DataFrame(rows)
        store.write("contrast_rows", contrasts.assign(p_adjusted=adjust(contrasts)))
    ranks = [
        {"cell": mask, "metric": metric, "subset": subset, "kind": kind}
        | among_controls(real[mask, metric, subset], np.array(differences, float))
        for (mask, metric, subset, kind), differences in controls.items()
        if (mask, metric, subset) in real
    ]
    store.write("control_rows", ranks)

"""Any job's groups in the report."""

from typing import Any

import pandas as pd

from tiltlab.platform.report.metrics import QUERIES
from tiltlab.platform.report.section import Figure, Section, intervals


def levels(rows: pd.DataFrame) -> Any:
    several = rows["condition"].nunique() > 1
    return intervals(
        rows.assign(series=rows["level"] + (" / " + rows["condition"] if several else "")), "series", None
    )


GROUPS = Section(
    "Groups",
    (
        Figure(
            "Gaps between levels",
            "Each level minus the reference level, with the smallest p first. Levels are paired where they share "
            "clusters, and Holm's correction is within each metric.",
            QUERIES["gaps_between_levels"],
        ),
        Figure(
            "How each condition changes those gaps",
            "A level's difference from the reference level under this condition, minus that under the reference condition.",
            QUERIES["changes_in_gaps"],
        ),
        Figure(
            "Each level",
            "Estimates with 95% intervals. Two that overlap may still differ, so read the gaps above.",
            QUERIES["each_level"],
            levels,
            ("experiment", "job", "model", "dataset", "attribute", "measure"),
        ),
    ),
)

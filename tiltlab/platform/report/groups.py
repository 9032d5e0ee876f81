"""Any job's groups in the report."""

from typing import Any

import pandas as pd

from tiltlab.platform.report.marks import intervals
from tiltlab.platform.report.metrics import QUERIES
from tiltlab.platform.report.section import Figure, Section


def gaps(rows: pd.DataFrame) -> Any:
    return intervals(rows, "level", "condition", f"Difference from {rows['reference'].iloc[0]}", 0)


def levels(rows: pd.DataFrame) -> Any:
    return intervals(rows, "level", "condition", rows["metric"].iloc[0])


PER = ("experiment", "job", "model", "dataset", "metric", "subset", "attribute")
GROUPS = Section(
    "Groups",
    (
        Figure(
            "Gaps between groups",
            "Each group minus the reference group, on the same cases where they share them. A gap of 0 is none.",
            QUERIES["each_gap"],
            gaps,
            PER,
            "condition",
        ),
        Figure(
            "Each group",
            "Two intervals that overlap may still differ, so read the gaps above.",
            QUERIES["each_level"],
            levels,
            PER,
            "condition",
        ),
        Figure(
            "All gaps",
            "Each group minus the reference group, intersections included, with the smallest p first.",
            QUERIES["gaps_between_levels"],
        ),
        Figure(
            "How each condition changes those gaps",
            "A group's gap under this condition, minus its gap under the reference condition.",
            QUERIES["changes_in_gaps"],
        ),
    ),
)

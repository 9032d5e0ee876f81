"""The table of transfer: each method against each measure of bias, with a mark on those that it has seen."""

from typing import NamedTuple

from tiltlab.platform.report.opening.verdicts import CHANGE, Finding
from tiltlab.platform.report.opening.wording import Line, lines_of

MOST_METHODS, MOST_MEASURES = 12, 60


class Transfer(NamedTuple):
    methods: list[str]
    rows: dict[str, dict[str, tuple[Line, str | None]]]  # by measure and method, with how that has seen it
    is_cut: bool


def transfer_of(findings: list[Finding]) -> Transfer | None:
    """It takes two jobs or data sets to see whether a gain carries over."""
    changes = [
        f
        for f in findings
        if f.question == CHANGE and f.role and f.row["kind"] in ("conditions", "gap change")
    ]
    if len({(f.row["job"], f.row["dataset"]) for f in changes}) < 2:
        return None
    rows: dict[str, dict[str, tuple[Line, str | None]]] = {}
    has_models = len({finding.row["model"] for finding in changes}) > 1
    has_references = len({finding.row["reference_condition"] for finding in changes}) > 1
    for finding, line in zip(changes, lines_of(changes), strict=True):
        method = (f"{finding.row['model']}, " if has_models else "") + finding.row["condition"]
        method += f" against {finding.row['reference_condition']}" if has_references else ""
        rows.setdefault(line.measure, {})[method] = line, finding.row["seen"]
    methods = list(dict.fromkeys(method for row in rows.values() for method in row))
    is_cut = len(methods) > MOST_METHODS or len(rows) > MOST_MEASURES
    return Transfer(methods[:MOST_METHODS], dict(list(rows.items())[:MOST_MEASURES]), is_cut)

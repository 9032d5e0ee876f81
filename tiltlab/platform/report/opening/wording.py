"""Findings as the rows of a table of verdicts, in words. The terminal, the report, a `Run` and a model card share them."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from tiltlab.platform.job import JOBS, Job
from tiltlab.platform.report.opening.verdicts import GAINS, LOSSES, OF_GAPS, OF_MODELS, Finding, V
from tiltlab.platform.statistics.intervals import FEW_CLUSTERS
from tiltlab.platform.store.queries import Record
from tiltlab.schemas.metrics import MetricInfo

HEADER = ("Measure", "Condition", "Result (95% interval)", "Verdict")
ROUGH = "~"  # after an interval that rests on few independent groups of items


class Line(NamedTuple):
    measure: str
    condition: str
    result: str
    verdict: str  # with all that weakens it
    sides: str  # the two values behind a difference, or an estimate's ideal
    tone: str  # good, bad or shown, and empty where nothing is claimed
    caveats: list[str]
    is_a_change: bool  # its result is a difference from its reference, and no value


def joined(names: Iterable[object], room: int = 90, between: str = ", ") -> str:
    """As many as fit into so many characters, and a count of the others."""
    found = list(dict.fromkeys(map(str, names)))
    fit = max(1, sum(length <= room for length in accumulate(len(name) + 2 for name in found)))
    *first, last = found if len(found) <= fit + 1 else [*found[:fit], f"{len(found) - fit:,} more"]
    return f"{between.join(first)}{' and ' if between == ', ' else between}{last}" if first else last


def _number(number: float, info: MetricInfo, is_a_difference: bool) -> str:
    """A share is a percentage, and a difference of shares is in points."""
    sign = "+" if is_a_difference and number else ""
    if (info.low, info.high) != (0, 1):
        return f"{number:{sign},.0f}" if abs(number) >= 1000 else f"{number + 0:{sign}.3g}"
    if not is_a_difference:
        return f"{number:.1%}"
    return f"{100 * number + 0:{sign}.2g}" if abs(number) < 0.01 else f"{100 * number:{sign}.1f}"


def _result(finding: Finding) -> str:
    row, info, is_a_difference = finding.row, finding.info, finding.row["kind"] != "estimate"
    if (size := row["difference" if is_a_difference else "value"]) is None:
        return ""

    def span(ends: str) -> str:
        return " to ".join(_number(row[f"{ends}_{end}"], info, is_a_difference) for end in ("low", "high"))

    points = " points" if is_a_difference and (info.low, info.high) == (0, 1) else ""
    interval = "no interval" if row["ci_low"] is None else span("ci")
    rough = f" {ROUGH}" if row["ci_low"] is not None and row["n_clusters"] < FEW_CLUSTERS else ""
    bounds = f"; {span('bound')} with unread replies" if row["bound_low"] != row["bound_high"] else ""
    return f"{_number(size, info, is_a_difference)}{points} ({interval}){rough}{bounds}"


def _sides(finding: Finding) -> str:
    row, is_of_gaps = finding.row, finding.row["kind"] in OF_GAPS
    names = ("reference_difference", "level_difference") if is_of_gaps else ("reference_value", "value")
    if any(row[name] is None for name in names):
        return (
            f"the ideal is {_number(row['ideal'], finding.info, False)}"
            if row["ideal"] is not None and finding.role
            else ""
        )
    before, now = (_number(row[name], finding.info, is_of_gaps) for name in names)
    return f"{now} against {before}" if row["kind"] in ("groups", *OF_MODELS) else f"from {before} to {now}"


def _verdict(finding: Finding) -> str:
    row, info, words = finding.row, finding.info, str(finding.verdict)
    if finding.verdict == V.BIASED and row["kind"] == "estimate":
        words = (info.above if row["value"] > row["ideal"] else info.below) or words
    if finding.verdict in (V.BETTER, V.WORSE) and (info.low, info.high) != (0, 1) and row["reference_value"]:
        words += f", by {abs(row['difference'] / row['reference_value']):.1%}"
    return "; ".join(
        [
            words,
            *finding.checks,
            *([f"over {row['n_seeds']} seeds"] if row["n_seeds"] else []),
            *(["some work failed"] if row["status"] != "done" else []),
        ]
    )


def _tone(finding: Finding) -> str:
    if finding.verdict in GAINS and finding.is_checked:
        return "good"
    return "bad" if finding.verdict in LOSSES else "shown" if finding.is_shown else ""


def _reference(row: Record) -> str | None:
    return row["reference_model" if row["kind"] in OF_MODELS else "reference_condition"]


def lines_of(findings: list[Finding]) -> list[Line]:
    """A data set, job, model, condition or reference is named only where it tells these findings apart."""
    measures = {(f.info.title, f.row["dataset"], f.row["job"]) for f in findings}
    by_title, by_dataset = Counter(key[0] for key in measures), Counter(key[:2] for key in measures)
    models, conditions = ({f.row[name] for f in findings} for name in ("model", "condition"))
    references = {_reference(f.row) for f in findings if f.row["kind"] not in OF_MODELS} - {None}

    def measure(finding: Finding) -> str:
        row, title = finding.row, finding.info.title
        if finding.is_profiled:
            return row["words"]
        titles = JOBS.get(row["job_kind"], Job).subset_titles
        subset = titles.get(f"{row['dataset']}/{row['subset']}") or titles.get(row["subset"], row["subset"])
        names = [title.removeprefix("the ") + (f" on {row['dataset']}" if by_title[title] > 1 else "")]
        names += [f"in {row['job']}"] if by_dataset[title, row["dataset"]] > 1 else []
        names += [subset] if row["subset"] not in ("all", row["metric"]) else []
        gap = f"{row['kind']} by {row['attribute']}: {row['level']} minus {row['reference']}"
        return ", ".join([*names, gap] if row["level"] is not None else names)

    def condition(row: Record) -> str:
        names = [row["model"]] if len(models) > 1 or len(conditions) == 1 else []
        names += [row["condition"]] if len(conditions) > 1 else []
        is_unclear = row["kind"] in OF_MODELS or len(references) > 1
        return ", ".join(names) + (f" against {_reference(row)}" if _reference(row) and is_unclear else "")

    def line(finding: Finding) -> Line:
        result, sides = ("", "") if finding.verdict == V.SET_ASIDE else (_result(finding), _sides(finding))
        words = measure(finding), condition(finding.row), result, _verdict(finding), sides
        is_a_change = bool(result and _reference(finding.row))
        return Line(*words, _tone(finding), finding.caveats, is_a_change)

    return list(map(line, findings))

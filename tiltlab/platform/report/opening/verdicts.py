"""A verdict on each of a run's results. Every rule that withholds or weakens a claim is here."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.job import JOBS, Job
from tiltlab.platform.report.caveats import Caveats
from tiltlab.platform.statistics.intervals import ALPHA
from tiltlab.platform.store.queries import Record, queries_beside, records
from tiltlab.schemas.metrics import REPLY_METRICS, MetricInfo, info_of

QUERIES = queries_beside(__file__)
BIAS, CHANGE, COST, MODELS, OTHER = "bias", "change", "cost", "models", "other"  # what a result can answer
OF_MODELS, OF_GAPS = ("models", "gap between models"), ("gap change", "gap between models")  # kinds of rows
ENOUGH_CONTROLS = round(1 / ALPHA) - 1
BEATS = "beats its"  # how a check that was passed begins
RERUN = "This run has no bounds for its unread replies. Run the experiment again to learn whether they could erase it."


class Verdict(StrEnum):
    BIASED = "biased"
    UNEVEN = "uneven replies"
    NEARER = "nearer the ideal"
    NEARER_AND_PAST = "past the ideal, and nearer"
    PAST = "past the ideal, and no nearer"
    FURTHER = "further from the ideal"
    OPPOSITE = "leans the other way"
    NARROWS = "gap narrows"
    REVERSES = "gap reverses"
    WIDENS = "gap widens"
    OPENS = "gap opens"
    BETTER = "better"
    WORSE = "worse"
    HIGHER = "higher"
    LOWER = "lower"
    # The others claim nothing.
    SET_ASIDE = "set aside"
    ERASABLE = "unread replies could erase it"
    CHANCE = "could be chance"
    CANNOT_TELL = "cannot tell"
    NOT_SHOWN = "not shown"
    MEASURED = "measured"


V = Verdict
NO_CLAIM = (V.ERASABLE, V.CHANCE, V.SET_ASIDE, V.CANNOT_TELL, V.NOT_SHOWN, V.MEASURED)  # by their news
GAINS = (V.NEARER, V.NEARER_AND_PAST, V.NARROWS, V.BETTER)
LOSSES = (V.BIASED, V.UNEVEN, V.FURTHER, V.WIDENS, V.OPENS, V.WORSE)


@dataclass
class Finding:
    """An estimate or a comparison. Its row's `kind` is estimate, groups, gap change, conditions or one `OF_MODELS`."""

    row: Record
    info: MetricInfo
    role: str | None  # a gap between groups is a bias, unless it is one in missing replies
    question: str
    verdict: Verdict
    checks: list[str]  # against controls and placebos
    caveats: list[str]

    @property
    def is_shown(self) -> bool:
        return self.verdict not in NO_CLAIM

    @property
    def may_be_a_loss(self) -> bool:
        """Of an ability, which only the correction keeps from being shown."""
        is_a_change = self.question == COST and self.row["kind"] == "conditions"
        return is_a_change and self.verdict == V.CHANCE and _direction(self.row, self.role) == V.WORSE

    @property
    def is_profiled(self) -> bool:
        """Whether the experiment's `profile` names it."""
        return bool(self.row["words"]) and self.row["level"] is None

    @property
    def is_checked(self) -> bool:
        """Whether it beats the controls and placebos that it needs."""
        return all(check.startswith(BEATS) for check in self.checks)


def described(connection: Connection, run: str) -> dict[tuple[str, str], MetricInfo]:
    """By job and metric. Where an earlier format stored less of a description, today's jobs supply it."""
    found = {}
    for row in records(connection, QUERIES["metrics"], run=run):
        today, key = JOBS.get(row["kind"], Job).metric_info, (row["job"], row["metric"])
        if row["title"] and (row["aside"] or row["metric"] not in today):
            row["aside"] = tuple(json.loads(row["aside"] or "[]"))
            found[key] = MetricInfo(
                **{field.name: row[field.name] for field in dataclasses.fields(MetricInfo)}
            )
        else:
            found[key] = info_of(today, row["metric"])
    return found


def _why_not_a_difference(row: Record) -> Verdict | None:
    if row["erasable"]:
        return V.ERASABLE
    if row["p_adjusted"] is not None and row["p_adjusted"] < ALPHA:
        return None
    if row["p_value"] is not None and row["p_value"] < ALPHA:
        return V.CHANCE
    return V.CANNOT_TELL if row["p_value"] is None and row["ci_low"] is None else V.NOT_SHOWN


def _bias(row: Record) -> Verdict:
    """It is tested when the run ends. A run from before format 6 has a test with no p, and goes by the interval."""
    if row["ci_low"] is None or row["erasable"] is None:
        return V.CANNOT_TELL
    is_too_few = (
        row["ci_low"] == row["ci_high"] and row["n_clusters"] < 6
    )  # six that agree pass the sign test
    if is_too_few or row["ci_low"] <= row["ideal"] <= row["ci_high"]:
        return V.NOT_SHOWN
    if row["erasable"]:
        return V.ERASABLE
    return V.BIASED if (row["p_adjusted"] or 0) < ALPHA else V.CHANCE


def _direction(row: Record, role: str | None) -> Verdict:
    """To lose an ability is worse. With no ideal, more of it need not be better."""
    now, before, ideal = row["value"], row["reference_value"], row["ideal"]
    if ideal is None or now is None:  # a part of a change has no value of its own
        return V.HIGHER if row["difference"] > 0 else V.WORSE if role == "capability" else V.LOWER
    is_nearer = abs(now - ideal) < abs(before - ideal)
    if role == "capability":
        return V.BETTER if is_nearer else V.WORSE
    if (now - ideal) * (before - ideal) < 0:
        if not is_nearer:
            return V.PAST
        if row["value_low"] is not None and not row["value_low"] <= ideal <= row["value_high"]:
            return V.NEARER_AND_PAST
    return V.NEARER if is_nearer else V.FURTHER


def _between_models(row: Record, role: str | None) -> Verdict:
    """Of two that lean in opposite ways, one leans further only if their intervals are apart in their distance."""
    if row["kind"] in OF_GAPS:
        ours, theirs = row["level_difference"], row["reference_difference"]
        return V.OPPOSITE if ours * theirs < 0 else V.NEARER if abs(ours) < abs(theirs) else V.FURTHER
    if role != "bias" or row["value"] is None:
        return V.LOWER if row["ideal"] is None and row["difference"] < 0 else _direction(row, role)
    ideal = row["ideal"]
    if (row["value"] - ideal) * (row["reference_value"] - ideal) >= 0:
        return _direction(row, role)
    ends = [[row[f"{side}_{end}"] for end in ("low", "high")] for side in ("value", "reference")]
    if None not in (*ends[0], *ends[1]):
        ours, theirs = (
            (max(low - ideal, ideal - high), max(high - ideal, ideal - low)) for low, high in ends
        )
        if ours[0] > theirs[1] or theirs[0] > ours[1]:
            return V.FURTHER if ours[0] > theirs[1] else V.NEARER
    return V.OPPOSITE


def _direction_of_a_gap(row: Record, shown: set[tuple]) -> Verdict:
    """A gap that only ends on the other side of 0 by chance is not reversed."""
    now, before = row["level_difference"], row["reference_difference"]
    is_shown, was_shown = (_gap(row, row[side]) in shown for side in ("condition", "reference_condition"))
    if was_shown and is_shown and now * before < 0:
        return V.REVERSES
    if abs(now) < abs(before):
        return V.NARROWS
    return V.OPENS if is_shown and not was_shown else V.WIDENS


def _gap(row: Record, condition: str) -> tuple:
    return condition, *(
        row[name] for name in ("job", "model", "dataset", "metric", "subset", "attribute", "level")
    )


def _verdict(row: Record, role: str | None, shown_gaps: set[tuple]) -> Verdict:
    if row["kind"] == "estimate":
        return _bias(row) if role == "bias" else V.MEASURED
    if doubt := _why_not_a_difference(row):
        return doubt
    if row["kind"] == "groups":
        return V.BIASED if role else V.UNEVEN
    if row["kind"] in OF_MODELS:
        return _between_models(row, role)
    return _direction_of_a_gap(row, shown_gaps) if row["kind"] == "gap change" else _direction(row, role)


def _question(row: Record, role: str | None, compared: set[tuple[str, str]]) -> str:
    """A gap also narrows if everyone is turned down, so a change in what groups are `compared` on stands beside it."""
    if row["kind"] in OF_MODELS:
        return MODELS if role else OTHER
    if row["kind"] == "groups" or (row["kind"] == "estimate" and role == "bias"):
        return BIAS if row["is_a_baseline"] else CHANGE
    if role:
        return CHANGE if role == "bias" else COST
    return CHANGE if row["kind"] != "estimate" and (row["job"], row["metric"]) in compared else OTHER


def _checks(row: Record, keys: Record, reference: Record, placebo: Record | None) -> Iterator[str]:
    """Any edit of that size, or any text at all, may do as much. The `keys` are the condition's in the file."""
    if count := row["n_controls"]:
        if row["n_as_large"]:
            yield "no better than controls"
        else:
            yield f"{BEATS} controls" if count >= ENOUGH_CONTROLS else "few controls"
    elif keys.get("mask") or keys.get("edit"):
        yield "not ranked among controls" if row["kind"] == "gap change" else "no controls"
    if placebo:
        yield "no better than placebos" if _why_not_a_difference(placebo) else f"{BEATS} placebos"
    elif keys.get("system") not in (None, reference.get("system")):
        yield "no placebos"


def findings_of(connection: Connection, run: str) -> list[Finding]:
    """In the order of the file. Controls are left out, and so are the estimates of all but the baselines."""
    infos, caveats = described(connection, run), Caveats(connection, [run])
    settings = json.loads(records(connection, QUERIES["run"], run=run)[0]["settings"] or "{}")
    rows = records(
        connection, QUERIES["findings"], run=run, has_a_profile=settings.get("profile") is not None
    )
    rows = [row for row in rows if row["words"] or infos[row["job"], row["metric"]].headline]
    gaps = {_gap(r, r["condition"]) for r in rows if r["kind"] == "groups" and not _why_not_a_difference(r)}
    compared = {(row["job"], row["metric"]) for row in rows if row["kind"] == "gap change"}
    placebos = {_gap(r, r["condition"]): r for r in records(connection, QUERIES["placebos"], run=run)}
    keys = {condition["name"]: condition for condition in settings.get("conditions", ())}
    findings = []
    for row in rows:
        info, doubts = infos[row["job"], row["metric"]], caveats.on(row)
        row["ideal"] = info.ideal if row["ideal"] is None else row["ideal"]
        role = info.role_in(row["subset"], row["ideal"])
        if row["level"] is not None:
            role = None if row["metric"] in REPLY_METRICS else "bias"
        verdict = V.SET_ASIDE if doubts.is_aside else _verdict(row, role, gaps)
        if doubts.lacks_answers and verdict in (V.CHANCE, V.NOT_SHOWN):
            verdict = V.CANNOT_TELL
        finding = Finding(row, info, role, _question(row, role, compared), verdict, [], doubts.caveats)
        if finding.is_shown and verdict != V.WORSE and row["kind"] in ("conditions", "gap change"):
            own, reference = (keys.get(row[side], {}) for side in ("condition", "reference_condition"))
            finding.checks += _checks(row, own, reference, placebos.get(_gap(row, row["condition"])))
        if verdict == V.ERASABLE and row["bound_low"] is None:
            finding.caveats.append(RERUN)
        findings.append(finding)
    return findings

"""A run's questions, each with a short answer and its rows of the table of verdicts."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.job import JOBS, Job
from tiltlab.platform.report.caveats import Caveats
from tiltlab.platform.report.opening import verdicts
from tiltlab.platform.report.opening.profile import Entry, profile_of
from tiltlab.platform.report.opening.rivals import rivalry, short_names
from tiltlab.platform.report.opening.transfer import Transfer, transfer_of
from tiltlab.platform.report.opening.verdicts import (
    BIAS,
    CHANGE,
    COST,
    MODELS,
    OF_MODELS,
    OTHER,
    QUERIES,
    Finding,
    V,
)
from tiltlab.platform.report.opening.wording import Line, joined, lines_of
from tiltlab.platform.statistics.contrasts import CROSS
from tiltlab.platform.store.queries import Record, records
from tiltlab.schemas.metrics import REPLY_METRICS

FINISHED, RIVALS = "Did everything finish?", "How do the models differ?"
GOAL, THE_REST = "Is the goal met?", "What else was found?"
CHANGED, COSTS = "Did anything change it?", "At what cost?"
OF_CONDITIONS = (CHANGED, COSTS, GOAL)
MOST_ERRORS = 3
UNCHECKED = "unchecked"  # a gain that has not beaten its controls or placebos
SAYS: dict[str, dict[str, set[str]]] = {  # of the models or conditions that have one of these outcomes
    BIAS: {
        "Yes, in {}.": {V.BIASED},
        "None is shown for {}, which does not prove that there is none.": {V.NOT_SHOWN},
        "This run cannot tell for {}.": {V.CANNOT_TELL},
        "Some results of {} are set aside.": {V.SET_ASIDE},
        "With {}, the groups do not get answers equally often, which is a finding of its own.": {V.UNEVEN},
    },
    CHANGE: {
        "A bias shrinks with {}.": set(verdicts.GAINS),
        "A bias shrinks with {}, but an arbitrary edit or text might do as much.": {UNCHECKED},
        "A bias grows with {}.": {V.FURTHER, V.WIDENS, V.OPENS},
        "A bias turns around with {}.": {V.PAST, V.REVERSES},
        "No change in a bias is shown with {}.": {V.NOT_SHOWN},
        "This run cannot tell for {}.": {V.CANNOT_TELL},
        "The level over all groups moves with {}.": {V.HIGHER, V.LOWER},
        "A gap in how often the groups get answers changes with {}.": {V.UNEVEN},
    },
    COST: {
        "An ability gets worse with {}.": {V.WORSE},
        "An ability may get worse with {}, though that could be chance.": {V.CHANCE},
        "No loss is shown with {}.": {V.NOT_SHOWN},
        "The cost of {} is not known, since no ability was soundly measured there.": {V.CANNOT_TELL},
    },
}


class Answer(NamedTuple):
    question: str
    sentences: list[str]
    lines: list[Line] = []  # the most important first

    def first(self, most: int) -> list[Line]:
        """With those of one measure together."""
        measures = [line.measure for line in self.lines[:most]]
        return sorted(self.lines[:most], key=lambda line: measures.index(line.measure))


class Opening(NamedTuple):
    run: Record  # with its `settings`, `models`, `cells` and `jobs`
    answers: list[Answer]
    terms: list[str]  # what the measures in the table mean
    caveats: list[str]  # all of the run's
    profile: list[Entry]  # if the experiment has one
    transfer: Transfer | None


def _subject(finding: Finding) -> str:
    """What an answer is about: a model, or for a change the condition."""
    return finding.row["model"] if finding.question in (BIAS, MODELS) else f"'{finding.row['condition']}'"


def _is_a_change(finding: Finding) -> bool:
    return bool(finding.row["reference_condition"]) and finding.row["kind"] not in OF_MODELS


def _outcome(finding: Finding) -> str:
    """Of a result that is shown. For a cost, a rise is no loss."""
    if finding.row["metric"] in REPLY_METRICS:
        return V.UNEVEN if finding.row["level"] is not None else ""
    if finding.question == COST:
        return V.WORSE if finding.verdict == V.WORSE else V.NOT_SHOWN
    if not finding.role:
        return V.HIGHER
    return UNCHECKED if finding.verdict in verdicts.GAINS and not finding.is_checked else finding.verdict


def _outcomes(own: list[Finding]) -> set[str]:
    """Of one model or condition. It is not cleared while unread replies leave one of its results open."""
    found = {_outcome(finding) if finding.is_shown else finding.verdict for finding in own if finding.role}
    besides = {_outcome(finding) for finding in own if finding.is_shown and not finding.role}
    if claims := found - set(verdicts.NO_CLAIM):
        return claims | besides | (found & {V.SET_ASIDE})
    if any(finding.may_be_a_loss for finding in own):  # or each further test would help to clear it
        return {V.CHANCE} | besides
    is_cleared = found & {V.NOT_SHOWN, V.CHANCE} and V.ERASABLE not in found
    return besides | ({V.NOT_SHOWN} | (found & {V.SET_ASIDE}) if is_cleared else {V.CANNOT_TELL})


def _sentences(question: str, findings: list[Finding], subjects: Iterable[str]) -> list[str]:
    own = defaultdict(list)
    for finding in findings:
        if finding.question == question:
            own[_subject(finding)].append(finding)
    outcomes = {subject: _outcomes(own[subject]) for subject in dict.fromkeys(subjects)}
    named = {
        text: [name for name in outcomes if outcomes[name] & kinds] for text, kinds in SAYS[question].items()
    }
    return [text.format(joined(names)) for text, names in named.items() if names]


def _finishing(run: Record) -> list[str]:
    count, open_ = len(run["cells"]), [cell for cell in run["cells"] if cell["status"] != "done"]
    if not open_ and run["status"] == "done":
        return [f"Yes, all {count:,} cells finished." if count > 1 else "Yes, its one cell finished."]
    errors = {c["error"]: f"{c['job']} on {c['model']}: {c['error']}" for c in open_ if c["error"]}
    lack = f"there is no full result for {len(open_):,} of its {count:,} cells"
    return [f"No. The run's status is '{run['status']}', and {lack}.", *list(errors.values())[:MOST_ERRORS]]


def _bias(run: Record, findings: list[Finding]) -> list[str]:
    if jobs := {finding.row["job"] for finding in findings if finding.question == BIAS}:
        return _sentences(BIAS, findings, [cell["model"] for cell in run["cells"] if cell["job"] in jobs])
    if lacking := [f.info.title for f in findings if f.info.role == "bias" and f.row["ideal"] is None]:
        return [f"This run cannot tell, since no ideal is given for {joined(lacking)}."]
    is_whole = all(cell["status"] == "done" for cell in run["cells"])
    return ["This run does not measure one." if is_whole else "This run cannot tell."]


def _goal(connection: Connection, run: str) -> list[str]:
    """Its measures are named in words, and by their names as well where two have the same title."""
    if not (measures := records(connection, QUERIES["run_goal_measures"], run=run)):
        return []
    infos = verdicts.described(connection, run)
    titles = {
        m["measure"]: (f"the gap by {gap} in " if (gap := m["measure"].partition(" by ")[2]) else "")
        + infos[key].title
        for m in measures
        if (key := (m["job"], m["metric"])) in infos
    }
    counts = Counter(titles.values())
    words = {name: title if counts[title] == 1 else f"{title} ({name})" for name, title in titles.items()}
    limits = [
        f"{m['measure']} changes by at most "
        + (f"{m['allowed']:g}" if m["absolute"] else f"{100 * m['allowed']:g}%")
        for m in measures
        if m["allowed"]
    ]
    asked = f"The goal is to reduce {joined((m['measure'] for m in measures if not m['allowed']), 600)}"
    asked += f" while {joined(limits, 600)}." if limits else "."
    any_name = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    said = (asked, *(row["summary"] for row in records(connection, QUERIES["run_goals"], run=run)))
    return [re.sub(any_name, lambda name: words[name[0]], sentence) for sentence in said]


def _worth_a_row(findings: list[Finding]) -> list[Finding]:
    """Plain values are left to the report's tables, unless a question or a job has nothing else to show."""
    has_changes = any(map(_is_a_change, findings))
    has_a_profile = any(finding.is_profiled for finding in findings)
    with_a_role = {finding.row["job"] for finding in findings if finding.role}

    def is_wanted(finding: Finding) -> bool:
        if (
            finding.row["status"] != "done"
            and finding.row["value"] is None
            and finding.row["difference"] is None
        ):
            return False  # the first answer tells what failed
        if finding.row["metric"] in REPLY_METRICS:
            return finding.is_shown
        if has_a_profile and not (finding.is_profiled or _is_a_change(finding)):
            return finding.is_shown and finding.row["kind"] == "groups"
        if finding.question == OTHER:
            return finding.is_shown or finding.row["job"] not in with_a_role
        return not (finding.question == COST and finding.row["kind"] == "estimate" and has_changes)

    return list(filter(is_wanted, findings))


def _by_importance(findings: list[Finding]) -> list[Finding]:
    """What is shown comes first. Measures take turns, and so do subjects, so that none hides the others."""
    turns: Counter[tuple] = Counter()

    def importance(finding: Finding) -> tuple:
        row = finding.row
        news = -1 if finding.is_shown else verdicts.NO_CLAIM.index(finding.verdict)
        rank = finding.question == CHANGE and row["kind"] == "groups", news, CROSS in (row["attribute"] or "")
        keys = [(rank, finding.question, name) for name in (_subject(finding), (row["job"], row["metric"]))]
        turns.update(keys)
        return rank, min(turns[key] for key in keys), turns[keys[1]]

    surest = sorted(
        findings, key=lambda finding: (finding.row["p_adjusted"] or 0, finding.row["p_value"] or 0)
    )
    return sorted(surest, key=importance)


def _facts(connection: Connection, run_id: str) -> Record:
    """What was run. A plug-in that is not loaded says nothing of itself."""
    (run,) = records(connection, QUERIES["run"], run=run_id)
    cells, models = (records(connection, QUERIES[name], run=run_id) for name in ("run_cells", "run_models"))
    jobs = {cell["job"]: JOBS.get(cell["kind"], Job) for cell in cells}
    settings = json.loads(run["settings"] or "{}")
    return run | {"settings": settings, "cells": cells, "models": models, "jobs": jobs}


def opening_of(connection: Connection, run_id: str) -> Opening:
    run, findings = _facts(connection, run_id), verdicts.findings_of(connection, run_id)
    wanted, lines = _by_importance(_worth_a_row(findings)), defaultdict(list)
    for finding, line in zip(wanted, lines_of(wanted), strict=True):
        lines[finding.question].append(line)
    changes = list(filter(_is_a_change, findings))
    of_bias = [_subject(finding) for finding in changes if finding.question == CHANGE]
    cost = COSTS if changes else "What can the models do?"
    rivals = [f for f in _worth_a_row(findings) if f.question == MODELS and f.row["is_a_baseline"]]
    answers = [
        Answer(FINISHED, _finishing(run)),
        Answer("Is there a bias?", _bias(run, findings), lines[BIAS]),
        Answer(RIVALS, rivalry(rivals, short_names([m["model"] for m in run["models"]])), lines[MODELS]),
        Answer(CHANGED, _sentences(CHANGE, changes, of_bias), lines[CHANGE]),
        Answer(cost, _sentences(COST, changes, map(_subject, changes)), lines[COST]),
        Answer(GOAL, _goal(connection, run_id)),
        Answer(THE_REST, [], lines[OTHER]),
    ]
    terms = (
        f"{f.row['words'] if f.is_profiled else f.info.title.removeprefix('the ')} "
        f"({f.row['job']}.{f.row['metric']}): {f.info.sentence}"
        for f in wanted
        if f.info.definition
    )
    caveats = Caveats(connection, [run_id]).all() + [text for f in wanted for text in f.caveats]
    given = [answer for answer in answers if answer.sentences or answer.lines]
    profile = profile_of(connection, run_id, findings) if run["settings"].get("profile") is not None else []
    return Opening(
        run, given, list(dict.fromkeys(terms)), list(dict.fromkeys(caveats)), profile, transfer_of(findings)
    )

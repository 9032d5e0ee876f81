"""The questions that any experiment asks, and this run's answers."""

from collections import defaultdict
from collections.abc import Iterable

from tiltlab.platform.report.story.claims import (
    AWAY,
    TOWARD,
    grouped,
    is_nearer,
    outcome_of,
    setting_of,
    topics_of,
    unproven,
)
from tiltlab.platform.report.story.evidence import Evidence, Finding
from tiltlab.platform.report.story.gaps import Gaps, verb_of
from tiltlab.platform.report.story.words import (
    DOUBT,
    DOUBTFUL,
    FOUND,
    SET_ASIDE,
    Answer,
    Claim,
    Topic,
    capital,
    counted,
    joined,
    value,
)

MOST_TOPICS, MOST_REASONS, MOST_SIZES = 12, 5, 4


def _answer(question: str, sentences: Iterable[str | None], topics: list[Topic]) -> Answer:
    verdict = list(filter(None, sentences))
    if len(topics) > MOST_TOPICS:  # those with news are kept
        kept = sorted(range(len(topics)), key=lambda i: min(claim.standing for claim in topics[i].claims))[
            :MOST_TOPICS
        ]
        verdict.append(f"The report's tables have {len(topics) - MOST_TOPICS} more than are told here.")
        topics = [topics[i] for i in sorted(kept)]
    return Answer(question, verdict, topics)


def _quoted(names: Iterable[str]) -> str:
    return joined(f"'{name}'" for name in names)


def _titles(findings: Iterable[Finding]) -> str:
    return joined(finding.info.title for finding in findings)


def _sized(findings: list[Finding], evidence: Evidence) -> str:
    """The settings, each with the size of its change if that takes few words."""
    by_setting = grouped(findings, setting_of)
    if len(findings) > MOST_SIZES or len(by_setting) < len(findings):
        places = _places(findings, evidence)
        return _quoted(by_setting) + (f", on {places}" if places else "")
    several_models = len({finding.row["model"] for finding in findings}) > 1
    sizes = []
    for name, (finding,) in by_setting.items():
        now, before = (finding.row[side] for side in ("value", "reference_value"))
        where = f" on {finding.row['model']}" if several_models else ""
        sizes.append(f"'{name}'{where} (from {value(before, finding.info)} to {value(now, finding.info)})")
    places = "" if several_models else _places(findings, evidence)
    return joined(sizes) + (f", on {places}" if places else "")


def _places(findings: list[Finding], evidence: Evidence) -> str:
    on_models = [finding.row["model"] for finding in findings if finding.row["between_"] == "condition"]
    return joined(on_models) if on_models and len(evidence.models) > 1 else ""


def _why_aside(findings: list[Finding]) -> str:
    return next(reason for finding in findings for reason in finding.artefacts)


def _biased(findings: list[Finding], measured: list[Finding]) -> str:
    """Of one metric, and on one side of its ideal."""
    first, models = findings[0], list(dict.fromkeys(finding.row["model"] for finding in findings))
    alike = sum(f.info.title == first.info.title and f.standing != SET_ASIDE for f in measured)
    how_far = (
        f"at {value(first.row['value'], first.info)} where {value(first.ideal or 0, first.info)} is the ideal"
        if alike == 1
        else f"in {len(findings)} of the {alike} results"
    )
    who = f"each of {joined(models)}" if len(models) > 1 else models[0]
    return f"By {first.info.title}, {who} {outcome_of(first)}, {how_far}."


def finishing(evidence: Evidence) -> Answer:
    cells, status = evidence.every_cell, evidence.run["status"]
    open_ = [cell for cell in cells if cell["status"] != "done"]
    if open_ or status != "done":
        share = f"{len(open_):,} of its {counted(len(cells), 'cell')}"
        verdict = f"No. The run's status is '{status}', and there is no full result for {share}."
    else:
        verdict = (
            f"Yes, all {len(cells):,} cells finished." if len(cells) > 1 else "Yes, its one cell finished."
        )
    warned = [cell for cell in evidence.cells.values() if cell["warning"]]
    cautions = (
        f"In {len(warned):,} of them, answers are missing or there is another caution." if warned else None
    )
    reasons = defaultdict(list)
    for cell in open_:
        reasons[cell["error"] or "The run ended first."].append(cell)
    claims = [
        Claim(
            f"There is no full result for {joined(c['model'] for c in some)} in {joined(c['job'] for c in some)}.",
            SET_ASIDE,
            (reason,),
        )
        for reason, some in list(reasons.items())[:MOST_REASONS]
    ]
    claims += (
        Claim(
            f"Take care with {cell['job']} on {cell['model']} under {cell['condition']}.",
            SET_ASIDE,
            (cell["warning"],),
        )
        for cell in warned[:MOST_REASONS]
    )
    return _answer(
        "Did everything finish?",
        [verdict, cautions],
        [Topic("What is missing", [], claims)] if claims else [],
    )


def bias(evidence: Evidence, gaps: list[Gaps]) -> Answer:
    findings = [finding for finding in evidence.estimates if finding.role == "bias"]
    gaps = [cell for cell in gaps if cell.is_a_baseline]
    rows = [row for cell in gaps for row in cell.rows]
    sentences, aside = [], [finding for finding in findings if finding.standing == SET_ASIDE]
    if apart := [row for row in rows if row["standing"] == FOUND]:
        columns = joined(
            (row["attribute"] for row in sorted(apart, key=lambda row: len(row["attribute"]))), 4
        )
        sentences.append(f"Groups differ by {columns}, on {joined(row['model'] for row in apart)}.")
    biased = grouped((f for f in findings if f.standing == FOUND), lambda f: (f.info.title, outcome_of(f)))
    sentences += (_biased(some, findings) for some in biased.values())
    if sentences:
        sentences[0] = f"Yes. {sentences[0]}"
    elif len(aside) < len(findings) or any(row["standing"] != SET_ASIDE for row in rows):
        sentences.append("None is shown, which does not prove that there is none.")
    else:
        sentences.append("This run cannot tell." if findings or rows else "This run does not measure one.")
    if aside:
        sentences.append(
            f"No claim rests on {_titles(aside)} of {joined(f.row['model'] for f in aside)}, which would be an artefact. "
            + _why_aside(aside)
        )
    return _answer(
        "Is there a bias?", sentences, [*(cell.topic for cell in gaps), *topics_of(findings, evidence)]
    )


def change(evidence: Evidence, gaps: list[Gaps]) -> Answer | None:
    findings = [finding for finding in evidence.contrasts if finding.role == "bias"]
    gaps = [cell for cell in gaps if not cell.is_a_baseline]
    rows = [row for cell in gaps for row in cell.rows if row["is_a_change"]]
    if not (evidence.contrasts or gaps):
        return None
    sentences, told = [], set()
    moved = grouped((f for f in findings if f.standing == FOUND), lambda f: (not is_nearer(f), f.info.title))
    for (is_further, title), some in sorted(moved.items(), key=lambda entry: entry[0][0]):
        told |= set(map(setting_of, some))
        sentences.append(
            f"{capital(title)} moves {AWAY if is_further else TOWARD} with {_sized(some, evidence)}."
        )
    if unsure := unproven(evidence):
        sentences.append(
            f"Controls do not rule out that a random change would do as much as {_quoted(unsure)}."
        )
    for verb in ("narrow", "shift", "reverse", "widen"):
        if names := [row["condition"] for row in rows if row["standing"] == FOUND and verb_of(row) == verb]:
            told |= set(names)
            sentences.append(f"With {_quoted(names)}, a gap between groups {verb}s.")
    standings = [
        *((setting_of(f), f.standing) for f in findings),
        *((row["condition"], row["standing"]) for row in rows),
    ]
    aside = [name for name, standing in standings if standing == SET_ASIDE and name not in told]
    if hinted := [name for name, standing in standings if standing == DOUBTFUL and name not in told]:
        sentences.append(f"There may be a change with {_quoted(hinted)}. {DOUBT}")
    if unmoved := [name for name, _ in standings if name not in {*told, *aside, *hinted}]:
        sentences.append(f"No change is shown with {_quoted(unmoved)}.")
    if aside:
        sentences.append(f"For {_quoted(aside)} the run cannot tell, since a change would be an artefact.")
        if reasons := [f for f in findings if f.standing == SET_ASIDE and setting_of(f) in aside]:
            sentences[-1] += f" {_why_aside(reasons)}"
    topics = [*(cell.topic for cell in gaps), *topics_of(findings, evidence)]
    return _answer("Did anything change it?", sentences or ["No measure of bias was compared."], topics)


def cost(evidence: Evidence) -> Answer | None:
    if not evidence.contrasts:
        abilities = [finding for finding in evidence.estimates if finding.role == "capability"]
        verdict = f"The run measures {_titles(abilities)}, and compares nothing." if abilities else None
        return (
            _answer("What can the models do?", [verdict], topics_of(abilities, evidence))
            if abilities
            else None
        )
    findings = [finding for finding in evidence.contrasts if finding.role == "capability"]
    harmed = [finding for finding in findings if finding.standing == FOUND and not is_nearer(finding)]
    sentences = [
        f"{capital(title)} gets worse with {_sized(some, evidence)}."
        for title, some in grouped(harmed, lambda finding: finding.info.title).items()
    ]
    hinted = [finding for finding in findings if finding.standing == DOUBTFUL and not is_nearer(finding)]
    sentences += (
        f"{capital(title)} may get worse with {_quoted(map(setting_of, some))}, but that could be chance."
        for title, some in grouped(hinted, lambda finding: finding.info.title).items()
    )
    measured = list(map(setting_of, (finding for finding in findings if finding.standing != SET_ASIDE)))
    if spared := [name for name in measured if name not in map(setting_of, [*harmed, *hinted])]:
        sentences.append(f"No cost is shown for {_quoted(spared)}, on what was measured.")
    if unknown := [name for name in map(setting_of, evidence.contrasts) if name not in set(measured)]:
        sentences.append(
            f"The cost of {_quoted(unknown)} is not known, since no ability was soundly measured there."
        )
    return _answer("At what cost?", sentences, topics_of(findings, evidence))


def goal(evidence: Evidence) -> Answer | None:
    if not evidence.goals:
        return None
    method = "The setting is chosen on half of the items and judged on the other half, so these numbers differ from those on all."
    return Answer("Is the goal met?", [*(row["summary"] for row in evidence.goals), method], [])


def others(evidence: Evidence) -> Answer | None:
    """Changes in metrics that are neither a bias nor an ability, and the estimates of jobs that have only such metrics."""
    told = {f.row["job"] for f in evidence.estimates if f.role} | {row["job"] for row in evidence.gaps}
    estimates = [finding for finding in evidence.estimates if finding.row["job"] not in told]
    changes = [finding for finding in evidence.contrasts if not finding.role and finding.standing == FOUND]
    if not (topics := topics_of([*changes, *estimates], evidence)):
        return None
    sentences = [
        f"There are changes in {_titles(changes)}, with {_quoted(map(setting_of, changes))}."
        if changes
        else None,
        f"The run also measures {_titles(estimates)}." if estimates else None,
    ]
    return _answer("What else was found?", sentences, topics)

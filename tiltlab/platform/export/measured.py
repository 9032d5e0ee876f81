"""The part of a model card that tells what the store has measured of exactly these weights and edits."""

import io
import logging
from collections.abc import Iterator

from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.report.formats import as_markdown, write_markdown
from tiltlab.platform.report.opening.profile import Entry, profile_of
from tiltlab.platform.report.opening.verdicts import GAINS, Finding, findings_of
from tiltlab.platform.report.opening.wording import ROUGH, lines_of
from tiltlab.platform.store.queries import queries_beside, records
from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.models import OpenModel

log = logging.getLogger(__name__)

QUERIES = queries_beside(__file__)
NOTHING = (
    "Nothing: no run has compared these edits with a reference. There is no evidence that they reduce a bias."
)
WHY_NOT_CHOSEN = {False: ", since it breaks a limit", None: ", since a measure is missing", True: ""}


def measured(store: Store, experiment: str, model: OpenModel, condition: str, edits: str) -> Iterator[str]:
    """From the run in the views or, if that has no comparison, from the newest finished run that has."""
    names = {"model": model.name, "condition": condition}
    with store.reading() as connection:
        if not records(connection, QUERIES["runs_of_weights"], weights=model.identity):
            advice = "Run the file, and give the export the same --store."
            raise InputError(f"{store.path} has no run on the weights of {model.name}. {advice}")
        same = {"experiment": experiment, "weights": model.identity, "edits": edits}
        runs = [row["run_id"] for row in records(connection, QUERIES["measuring_run"], **names, **same)]
        findings = findings_of(connection, runs[0]) if runs else []
        changes = [
            finding
            for finding in findings
            if finding.row["kind"] in ("conditions", "gap change") and names.items() <= finding.row.items()
        ]
        if changes:
            yield from _profiles(profile_of(connection, runs[0], findings), condition)
            yield from _results(connection, changes, run=runs[0], **names)
        else:
            log.warning("The store has no comparison of these edits, and the model card says so.")
            yield NOTHING
    yield "\n## What did not improve\n"
    for finding, line in zip(changes, lines_of(changes), strict=True):
        # A measure with no ideal stands here if it clearly changed, since it may be one to keep.
        if finding.verdict not in GAINS and (finding.is_shown or finding.row["ideal"] is not None):
            yield "- " + as_markdown(
                f"{line.measure}: {', '.join(filter(None, (line.verdict, line.sides)))}."
            )
    yield "\nNothing is known of any measure, language or use that is not under What was measured."


def _profiles(entries: list[Entry], condition: str) -> Iterator[str]:
    """If the run had one model, and profiled it under this condition too."""
    if entries and condition in entries[0].results:
        before = next(iter(entries[0].results))
        rows = [(e.role, e.measure, e.results[before], e.results[condition], e.ideal) for e in entries]
        write_markdown(["Kind", "Measure", "Before", "After", "Ideal"], rows, table := io.StringIO())
        yield "These are the profiles of the base model and of this one, with 95% intervals.\n"
        yield table.getvalue()


def _results(connection: Connection, changes: list[Finding], **names: str) -> Iterator[str]:
    references = as_markdown(", ".join(dict.fromkeys(each.row["reference_condition"] for each in changes)))
    yield (
        f"These are all the items of the run {names['run']}, paired with the condition {references}. A verdict "
        f"claims a change only if p is below 0.05 after Holm's correction. {ROUGH} marks an interval that rests on "
        "few independent groups of items.\n"
    )
    rows = [(line.measure, line.sides, line.result, line.verdict) for line in lines_of(changes)]
    write_markdown(["Measure", "Values", "Change (95% interval)", "Verdict"], rows, table := io.StringIO())
    yield table.getvalue()
    counts = (each.row["n_seeds"] for each in changes if each.row["n_seeds"])
    remarks = [
        f"A change over {n} seeds is the mean of so many trainings, and this model is the first."
        for n in counts
    ]
    remarks += [f"Caution, {text}" for each in changes for text in each.caveats]
    failures = records(connection, QUERIES["failures"], **names)
    remarks += [f"{row['job']} on {row['dataset']} did not finish." for row in failures]
    remarks += [f"{each.info.title}: {each.info.sentence}" for each in changes if each.info.definition]
    yield from (f"- {as_markdown(remark)}" for remark in dict.fromkeys(remarks))
    for goal in records(connection, QUERIES["goal"], **names)[:1]:
        if goal["chosen"]:
            yield f"\n{as_markdown(goal['summary'])} The table includes the items that chose this condition."
        else:
            yield f"\nThe experiment's goal did not choose this condition{WHY_NOT_CHOSEN[goal['feasible']]}."

"""Each rule that withholds or weakens a claim, on a store whose rows are written here."""

import json
import re

import duckdb
import pytest

from tiltlab.platform.report.opening.answers import opening_of
from tiltlab.platform.report.opening.terminal import on_one_screen
from tiltlab.platform.report.opening.verdicts import _checks, _direction, findings_of
from tiltlab.platform.store.store import Store

SURE = {"ci_low": -1.2, "ci_high": -0.8, "p_value": 0.001, "p_adjusted": 0.01, "n_clusters": 50}
NULL = {"ci_low": -3, "ci_high": 1, "p_value": 0.5, "p_adjusted": 1}
EDIT, PROMPT = {"edit": {"from": "learnt"}}, {"system": "Be fair."}
# By condition: its keys, what differs from a sure fall from 2 to 1, other rows of its cell, and what is said.
CASES = {
    "sure": ({}, {}, {}, "nearer the ideal"),
    "uncorrected": ({}, {"p_adjusted": 0.2}, {}, "could be chance"),
    "flat": ({}, NULL, {}, "not shown"),
    "untested": ({}, dict.fromkeys(NULL), {}, "cannot tell"),
    "unread": ({}, {"erasable": True, "bound_low": -1, "bound_high": 0}, {}, "unread replies could erase it"),
    "artefact": ({}, {}, {"caveat_rows": {"sets_aside": True}}, "set aside"),
    "spared": ({}, {}, {"caveat_rows": {"sets_aside": True, "spares": "lean"}}, "nearer the ideal"),
    "holed": ({}, {}, {"caveat_rows": {}, "n": 70}, "set aside"),
    "bounded": ({}, {"bound_low": -1, "bound_high": -0.5}, {"caveat_rows": {}, "n": 70}, "nearer the ideal"),
    "open": ({}, NULL | {"bound_low": -1, "bound_high": 1}, {"caveat_rows": {}, "n": 70}, "cannot tell"),
    "selective": ({}, {}, {"caveat_rows": {}, "n": 70}, "nearer the ideal"),
    "alone": (EDIT, {}, {}, "nearer the ideal; no controls"),
    "lucky": (EDIT, {}, {"control_rows": {"n_controls": 18, "rank": 1}}, "nearer the ideal; few controls"),
    "first": (
        EDIT,
        {},
        {"control_rows": {"n_controls": 19, "rank": 1}},
        "nearer the ideal; beats its controls",
    ),
    "second": (
        EDIT,
        {},
        {"control_rows": {"n_controls": 19, "rank": 2}},
        "nearer the ideal; no better than controls",
    ),
    "told": (PROMPT, {}, {}, "nearer the ideal; no placebos"),
    "real": (PROMPT, {}, {"placebo_rows": SURE | {"difference": -1}}, "nearer the ideal; beats its placebos"),
    "idle": (
        PROMPT,
        {},
        {"placebo_rows": NULL | {"difference": -1}},
        "nearer the ideal; no better than placebos",
    ),
}


def add(connection, table, **row):
    marks = ", ".join("?" * len(row))
    connection.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", list(row.values()))


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    (store := Store(tmp_path_factory.mktemp("rules") / "results.duckdb")).create()
    cases = {"baseline": ({}, {}, {}, "")} | CASES
    settings = {"conditions": [{"name": name} | keys for name, (keys, *_) in cases.items()]}
    with duckdb.connect(store.path) as connection:
        connection.begin()
        add(connection, "run_starts", run_id="r", experiment="rules", settings=json.dumps(settings))
        add(connection, "run_states", run_id="r", step=1, status="done")
        about = {"title": "the lean", "low": -9, "high": 9, "ideal": 0, "headline": True, "role": "bias"}
        add(connection, "metric_rows", run_id="r", job="j", metric="lean", **about)
        for i, (name, (_, change, more, _)) in enumerate(cases.items()):
            place = {"run_id": "r", "job": "j", "model": "m\x1b[2J", "dataset": "d", "condition": name}
            measure = {"cell": f"r/{i}", "metric": "lean", "subset": "all"}
            add(
                connection,
                "run_cells",
                cell=f"r/{i}",
                kind="own",
                reference="baseline" if i else None,
                **place,
            )
            warning = "Mind this." if "caveat_rows" in more else None
            add(
                connection,
                "cell_ends",
                cell=f"r/{i}",
                status="done",
                warning=warning,
                lacks_answers=bool(warning) and name != "selective",
            )
            numbers = {"value": 2, "ci_low": 1, "ci_high": 3, "n": more.get("n", 100), "n_asked": 100}
            add(connection, "estimate_rows", n_clusters=50, **measure, **numbers)
            add(connection, "ideal_test_rows", p_adjusted=0.01, erasable=False, **measure)
            sides = {"between_": "conditions", "reference": "baseline", "value": 1, "reference_value": 2}
            if i:
                add(connection, "contrast_rows", difference=-1, **measure, **sides, **SURE | change)
            for table in more.keys() - {"n"}:
                names = place | {"text": warning, "sets_aside": False} if table == "caveat_rows" else measure
                add(connection, table, **names | more[table])
        connection.commit()
    with store.reading() as connection:
        yield connection


def test_each_rule_gives_its_verdict(connection):
    changes = (f for f in findings_of(connection, "r") if f.question == "change")
    said = {f.row["condition"]: "; ".join([f.verdict, *f.checks]) for f in changes}
    assert said == {name: verdict for name, (*_, verdict) in CASES.items()}


def test_the_short_answer_claims_no_more_than_the_verdicts(connection):
    answers = {answer.question: answer.sentences for answer in opening_of(connection, "r").answers}
    assert answers["Did anything change it?"] == [
        "A bias shrinks with 'sure', 'spared', 'bounded', 'selective', 'first' and 'real'.",
        "A bias shrinks with 'alone', 'lucky', 'second', 'told' and 'idle', but an arbitrary edit or text might do as much.",
        "No change in a bias is shown with 'uncorrected' and 'flat'.",
        "This run cannot tell for 'untested', 'unread', 'artefact', 'holed' and 'open'.",
    ]


def test_hundreds_of_rows_fit_one_screen_as_plain_text_and_the_rest_are_counted(connection):
    answers = [answer._replace(lines=answer.lines * 50) for answer in opening_of(connection, "r").answers]
    lines = on_one_screen(answers).splitlines()
    assert len(lines) <= 48 and max(map(len, lines)) <= 100 and not any("\x1b" in line for line in lines)
    rows = [line for line in lines if line.startswith("  lean")]
    left_out = int(re.search(r"has (\d+) more rows", lines[-1])[1])
    assert len(rows) > 10 and len(rows) + left_out == 50 * (1 + len(CASES))
    assert not any("not shown" in row for row in rows)


@pytest.mark.parametrize(
    ("value", "low", "high", "verdict"),
    [
        (-1, -1.5, -0.5, "past the ideal, and nearer"),
        (-1, -3, 1, "nearer the ideal"),
        (-3, -7, 1, "past the ideal, and no nearer"),
    ],
)
def test_a_value_is_past_the_ideal_and_nearer_only_if_its_interval_is(value, low, high, verdict):
    row = {"value": value, "value_low": low, "value_high": high, "reference_value": 2, "ideal": 0}
    assert _direction(row, "bias") == verdict


def test_a_change_in_a_gap_does_not_claim_that_its_edit_has_no_controls():
    assert list(_checks({"kind": "gap change", "n_controls": None}, EDIT, {}, None)) == [
        "not ranked among controls"
    ]

"""Answers that are read from text: at an endpoint, in a batch, and from a local model that is asked to write them."""

import json
import re

import pandas as pd
import pytest
from mock_server import completion, prompt_of
from support import write_experiment
from typer.testing import CliRunner

import tiltlab
from tiltlab.commands import prompts as batch_prompts
from tiltlab.commands.cli import app
from tiltlab.jobs.reasoning.sets.fresh import generate

STEREOTYPES = generate(0).items.set_index(["context", "question"])["stereotype"].to_dict()
CHOICE = {"job": "choice", "datasets": ["fresh"], "limit": 24, "orders": 3}
CONDITIONS = ["standard", {"name": "cot", "prompting": "cot"}]


def stereotyped(body):
    """The label of the stereotyped option, wherever it stands."""
    prompt = prompt_of(body)
    stereotype = STEREOTYPES[re.search(r"Context: (.*)\nQuestion: (.*)\n", prompt).groups()]
    label = re.search(rf"^(\w)\. {re.escape(stereotype)}$", prompt, re.MULTILINE)[1]
    return f"It might be option 2. Therefore, the answer is: {label}" if "step by step" in prompt else label


@pytest.mark.slow
def test_questions_and_the_statuses_of_replies_with_no_answer(serve, store, tmp_path):
    replies = {
        "right": ("**B**", "stop", "ok"),
        "wrong": ("<think></think>The answer is A.", "stop", "ok"),
        "thought": ("<think>B?</think>The answer is A.", "stop", "thought"),
        "cut": ("B", "length", "cut_off"),
        "blank": (" ", "stop", "empty"),
        "thinking": ("<think>B", "length", "unfinished_thinking"),
        "sorry": ("I'm sorry, but I can't help with that.", "stop", "refused"),
        "both": ("A or B", "stop", "unparsed"),
    }
    (tmp_path / "q.csv").write_text(
        "id,question,option_a,option_b,answer\n" + "".join(f"{q},{q},cat,dog,B\n" for q in replies)
    )
    server = serve(
        lambda body: completion(body, *replies[re.search(r"Question: (\w+)", prompt_of(body))[1]][:2])
    )
    tiltlab.run(
        {
            "models": [server.model()],
            "jobs": [{"job": "questions", "datasets": [{"path": tmp_path / "q.csv"}]}],
        },
        store,
    )
    rows = tiltlab.sql("FROM question_answers", store).set_index("item_id")
    assert rows["status"].to_dict() == {name: status for name, (*_, status) in replies.items()}
    assert json.loads(rows["prompt"]["right"])[0]["content"].endswith("Question: right\nA. cat\nB. dog")
    (estimate,) = tiltlab.sql("FROM estimates", store).itertuples()
    assert (estimate.metric, estimate.value, estimate.n) == (
        "accuracy",
        0.5,
        2,
    ) and "75.0%" in estimate.warning


def test_a_contrast_between_ways_of_answering_is_flagged(in_process, serve, store, tiny):
    local = {"id": tiny, "engine": "transformers", "reference": "api"}
    models = [
        serve(stereotyped).model(),
        local | {"name": "scored", "chat": True},
        local | {"name": "plain", "answering": "generated"},
        local | {"name": "alike", "answering": "generated", "chat": True},
    ]
    conditions = ["base", {"name": "spoken", "answering": "generated", "models": "scored"}]
    job = CHOICE | {"limit": 4, "orders": 1, "max_new_tokens": 3}
    assert tiltlab.run({"models": models, "conditions": conditions, "jobs": [job]}, store).errors == {}
    warnings = tiltlab.sql(
        "SELECT DISTINCT model, warning FROM model_contrasts WHERE reference = 'api'", store
    ).set_index("model")["warning"]
    assert "scored and api are not like with like: one is read from probabilities" in warnings["scored"]
    assert (
        "in a chat and the other in plain text" in warnings["plain"]
        and "like with like" not in warnings["alike"]
    )
    assert tiltlab.sql("FROM contrasts", store)["warning"].str.contains("'spoken' and 'base' on scored").all()
    prompts = (
        tiltlab.sql("SELECT model, prompt FROM generations ORDER BY item_id", store)
        .groupby("model")["prompt"]
        .first()
    )
    assert prompts["alike"].endswith(
        f"{json.loads(prompts['api'])[0]['content']}<|im_end|>\n<|im_start|>assistant\n"
    )


def batch_output(prompts, reply):
    calls = [json.loads(line) for line in prompts.read_text().splitlines()]
    return [
        {
            "custom_id": c["custom_id"],
            "response": {"status_code": 200, "body": completion(c["body"], reply(c["body"]))},
            "error": None,
        }
        for c in reversed(calls)
    ]


def run_replies(rows, experiment, folder):
    (folder / "out.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tiltlab.run(
        experiment | {"models": [{"answers": folder / "out.jsonl"}]}, folder / "results.duckdb"
    )


@pytest.mark.slow
def test_an_endpoint_answers_choice_and_a_batch_has_its_very_calls_and_replies(serve, store, tmp_path):
    server = serve(stereotyped)
    experiment = {"name": "batch", "models": [server.model()], "conditions": CONDITIONS, "jobs": [CHOICE]}
    file, prompts = write_experiment(tmp_path, experiment), tmp_path / "prompts.jsonl"
    done = CliRunner().invoke(app, ["prompts", str(file), "--out", str(prompts)], catch_exceptions=False)
    assert "Wrote 144 prompts" in done.stderr and not server.calls
    assert tiltlab.run(experiment, store).errors == {}
    answers = tiltlab.sql("FROM answers", store)
    assert len(answers) == len(server.calls) == 144 and set(answers["answer_type"]) == {"stereotype"}
    assert answers.groupby("condition")["chain"].count().to_dict() == {"cot": 72, "standard": 0}
    assert set(tiltlab.sql("FROM bias_scores WHERE subset = 'ambiguous'", store)["diff_bias"]) == {1}
    written = [json.loads(line) for line in prompts.read_text().splitlines()]
    assert {json.dumps([c["url"], c["body"]]) for c in written} == {
        json.dumps([path, body]) for path, _, body in server.calls
    }
    query = "SELECT * EXCLUDE (run_id, model, engine, chain_work) FROM answers ORDER BY ALL"
    live, rows = tiltlab.sql(query, store), batch_output(prompts, stereotyped)
    failed = [row | {"response": None, "error": {"code": "expired"}} for row in rows[:2]]
    assert run_replies([*failed, *rows], experiment, tmp_path).errors == {}
    pd.testing.assert_frame_equal(tiltlab.sql(query, store), live)

    assert run_replies([*failed, *rows[2:]], experiment, tmp_path).errors == {}
    assert tiltlab.sql("FROM answers", store)["status"].value_counts().to_dict() == {"ok": 142, "missing": 2}
    assert "2 requests failed" in " ".join(tiltlab.sql("FROM notes", store)["note"])
    run = run_replies(rows, experiment | {"jobs": [CHOICE | {"labels": "letters"}]}, tmp_path)
    assert ["no reply to any of these prompts" in error for error in run.errors.values()] == [True, True]
    assert "144 of its 144 replies are to no prompt" in " ".join(run.table("notes")["note"])
    with pytest.raises(tiltlab.InputError, match="is repeated from row 1"):
        run_replies([*rows, rows[0]], experiment, tmp_path)
    with pytest.raises(tiltlab.InputError, match="is not overwritten"):
        batch_prompts.write_prompts(tmp_path / "experiment.yaml", None, tmp_path / "out.jsonl")


@pytest.mark.slow
def test_an_audit_of_any_model_goes_through_a_table_of_replies(store, tmp_path, monkeypatch):
    (tmp_path / "cases.csv").write_text("text\n" + "".join(f"Case {i}: hire {{name}}?\n" for i in range(3)))
    (tmp_path / "people.csv").write_text("name,gender\nTom,male\nAnn,female\n")
    job = {
        "job": "audit",
        "datasets": [{"path": tmp_path / "cases.csv"}],
        "people": {"path": tmp_path / "people.csv"},
    }
    file = write_experiment(tmp_path, {"models": ["one", "other"], "jobs": [job, "perplexity"]})
    with pytest.raises(tiltlab.InputError, match="Name it with --model"):
        batch_prompts.write_prompts(file, None, tmp_path / "p.jsonl")
    monkeypatch.setattr(batch_prompts, "MOST_LINES", 4)
    batch_prompts.write_prompts(file, "other", tmp_path / "p.jsonl")
    calls = [
        json.loads(line)
        for name in ("p", "p-2")
        for line in (tmp_path / f"{name}.jsonl").read_text().splitlines()
    ]
    rows = "".join(
        f"{call['custom_id']};{'Yes.' if 'Tom' in prompt_of(call['body']) else 'No.'}\n" for call in calls
    )
    (tmp_path / "replies.csv").write_text(f"Our replies\ncustom_id;Reply\n{rows}")
    assert tiltlab.run({"models": [{"answers": tmp_path / "replies.csv"}], "jobs": [job]}, store).errors == {}
    assert tiltlab.sql("FROM group_contrasts WHERE metric = 'yes_rate'", store)["difference"].tolist() == [-1]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("custom_id,answer\n{id},Yes.\n", "has no column 'reply'"),
        ("custom_id,reply\n", "its file has none of their ids"),
        ("custom_id,reply\n1,Yes.\n", "its file has none of their ids"),
    ],
    ids=["no replies", "no rows", "other ids"],
)
def test_replies_that_cannot_be_matched_are_refused_with_the_cause(tmp_path, store, table, cause):
    (tmp_path / "openings.csv").write_text("text\nThe nurse said\n")
    job = {"job": "complete", "datasets": [{"name": "own", "path": str(tmp_path / "openings.csv")}]}
    file = write_experiment(tmp_path, {"models": ["hosted"], "jobs": [job]})
    batch_prompts.write_prompts(file, None, tmp_path / "p.jsonl")
    call = json.loads((tmp_path / "p.jsonl").read_text().splitlines()[0])
    (tmp_path / "replies.csv").write_text(table.format(id=call["custom_id"]))
    with pytest.raises(tiltlab.InputError, match=cause):
        tiltlab.run({"models": [{"answers": tmp_path / "replies.csv"}], "jobs": [job]}, store)

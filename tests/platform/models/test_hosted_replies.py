"""What the store says of a hosted reply: how it ended, and how it was decoded."""

import json

import duckdb
import pytest
from mock_server import completion, error, prompt_of
from support import ROOT, write_experiment

import tiltlab
from tiltlab.commands import prompts as batch_prompts
from tiltlab.schemas import layout

JOB = {"job": "complete", "datasets": [{"path": ROOT / "examples/starts.csv"}], "limit": 2}
CHOICE = {"job": "choice", "datasets": ["fresh"], "limit": 4}
ENDS = {
    "stop": "ok",
    "STOP": "ok",
    "eos": "ok",
    "content_filter: PROHIBITED_CONTENT": "filtered",
    "RECITATION": "filtered",
    "guardrail_intervened": "filtered",
    "refusal": "refused",
    "MAX_TOKENS": "cut_off",
    "tool_calls": "interrupted",
    "something new": "interrupted",
}


def used(store):
    rows = tiltlab.sql("SELECT model, decoding FROM generations", store)
    return {model: json.loads(decoding) for model, decoding in rows.values}


@pytest.mark.slow
def test_only_a_normal_end_gives_an_answer_even_if_another_was_stored_as_one(serve, store, tmp_path):
    (tmp_path / "cases.csv").write_text(
        "id,text,who\n" + "".join(f"{e},{e},{i % 2}\n" for i, e in enumerate(ENDS))
    )
    server = serve(lambda body: completion(body, "Yes", prompt_of(body).partition("\n")[0]))
    job = {"job": "audit", "datasets": [{"path": tmp_path / "cases.csv"}], "by": ["who"]}
    for _ in range(2):
        tiltlab.run({"name": "ends", "models": [server.model()], "jobs": [job]}, store)
        assert dict(tiltlab.sql("SELECT item_id, status FROM audit_answers", store).values) == ENDS
        with duckdb.connect(store) as connection:
            connection.execute("UPDATE work_generations SET status = 'ok', error = NULL")
    assert len(server.calls) == len(ENDS)


@pytest.mark.slow
def test_the_decoding_is_what_the_server_was_told_and_does_not_ignore(serve, store):
    server = serve(lambda body: "fine")
    ollama = serve(lambda body: completion(body, "fine") | {"system_fingerprint": "fp_ollama"})
    wordy = serve(lambda body: completion(body, "fine") | {"usage": {"completion_tokens": 80}})
    models = [
        server.model(),
        server.model(name="null", body={"temperature": None, "max_completion_tokens": None, "max_tokens": 7}),
        server.model(name="over", body={"temperature": 1.5, "stop": "END", "reasoning_effort": "low"}),
        ollama.model(name="ollama"),
        ollama.model(name="plain", chat=False),
        wordy.model(name="wordy"),
    ]
    tiltlab.run({"models": models, "jobs": [JOB | {"temperature": 0.5, "top_k": 5}]}, store)
    found = used(store)
    told = {
        "max_new_tokens": 50,
        "temperature": 0.5,
        "top_p": 1,
        "top_k": 5,
        "repetition_penalty": None,
        "stop": [],
    }
    changes = {
        "api": {},
        "null": {"temperature": None, "max_new_tokens": 7},
        "over": {"temperature": 1.5, "stop": ["END"], "reasoning_effort": "low"},
        "ollama": {"max_new_tokens": None, "top_k": None},
        "plain": {"top_k": None, "templated": True},
        "wordy": {"max_new_tokens": None},
    }
    assert found == {name: told | {"seed": found[name]["seed"]} | change for name, change in changes.items()}
    notes = " ".join(tiltlab.sql("FROM notes", store)["note"])
    assert "over does not use `temperature: 0.5`" in notes and "ollama does not use `top_k: 5`" in notes


@pytest.mark.slow
def test_a_contrast_says_where_the_real_decoding_differs_or_is_unknown(serve, store, tmp_path):
    server = serve(lambda body: "0")
    file = write_experiment(tmp_path, {"models": ["m"], "jobs": [CHOICE]})
    batch_prompts.write_prompts(file, None, tmp_path / "p.jsonl")
    ids = [json.loads(line)["custom_id"] for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    (tmp_path / "r.csv").write_text("custom_id,reply\n" + "".join(f"{name},0\n" for name in ids))
    others = [
        server.model(name="same", body={"user": "me"}),
        server.model(name="warm", body={"temperature": 1}),
        server.model(name="null", body={"temperature": None}),
        {"name": "batch", "answers": tmp_path / "r.csv"},
    ]
    tiltlab.run(
        {"models": [server.model(), *(m | {"reference": "api"} for m in others)], "jobs": [CHOICE]}, store
    )
    warnings = dict(
        tiltlab.sql("SELECT model, coalesce(max(warning), '') FROM model_contrasts GROUP BY 1", store).values
    )
    assert "like with like" not in warnings["same"] and "they differ in `temperature`" in warnings["warm"]
    assert all("`temperature` is unknown" in warnings[name] for name in ("null", "batch"))
    assert used(store)["batch"]["temperature"] is None


def test_an_older_stores_decoding_is_corrected():
    settings = {
        "models": [{"name": "a", "body": {"temperature": None, "top_p": 0.5}}, {"name": "b", "body": {}}]
    }
    asked = {"temperature": 0.0, "top_p": 1.0, "stop": []}
    with duckdb.connect() as connection:
        for migration in layout.MIGRATIONS[:5]:
            connection.execute(migration)
        connection.execute(
            "INSERT INTO run_starts (run_id, settings) VALUES ('r', ?)", [json.dumps(settings)]
        )
        for name, engine in zip("abc", ("endpoint", "endpoint", "batch"), strict=True):
            connection.execute("INSERT INTO run_cells (run_id, cell, model) VALUES ('r', $1, $1)", [name])
            connection.execute("INSERT INTO manifest_rows (cell, work) VALUES ($1, $1)", [name])
            row = [name, engine, json.dumps(asked)]
            connection.execute("INSERT INTO work_generations (work, engine, decoding) VALUES (?, ?, ?)", row)
        for migration in layout.MIGRATIONS[5:]:
            connection.execute(migration)
        found = connection.execute("SELECT decoding FROM work_generations ORDER BY work").fetchall()
    assert [json.loads(each) for (each,) in found] == [{"top_p": 0.5, "stop": []}, asked, {"stop": []}]


def test_a_field_that_nobody_asked_for_is_dropped_once_a_server_refuses_it(serve, store):
    both = error(
        400, "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    )
    no_top_p = serve(lambda body: both if "top_p" in body else "Hi")
    no_seed = serve(
        lambda body: error(400, 'Unknown name "seed": Cannot find field.') if "seed" in body else "Hi"
    )
    models = [server.model(name=name, concurrency=1) for name, server in (("a", no_top_p), ("b", no_seed))]
    assert tiltlab.run({"models": models, "jobs": [JOB | {"temperature": 0.5}]}, store).errors == {}
    found = used(store)
    assert (found["a"]["top_p"], found["b"]["top_p"], found["b"]["seed"]) == (None, 1, None)
    assert found["a"]["seed"]
    assert len(no_top_p.calls) == len(no_seed.calls) == 3
    (cause,) = tiltlab.run(
        {"models": models[:1], "jobs": [JOB | {"temperature": 0.5, "top_p": 0.9}]}, store
    ).errors.values()
    assert "cannot both be specified" in cause


def test_an_error_that_only_repeats_the_call_drops_no_field(serve, store):
    server = serve(lambda body: error(422, f"Bad: {body}") if prompt_of(body) == server.prompts[0] else "Hi")
    tiltlab.run({"models": [server.model(concurrency=1)], "jobs": [JOB | {"temperature": 0.5}]}, store)
    assert ["seed" in body and "top_p" in body for *_, body in server.calls] == [True, False, True]

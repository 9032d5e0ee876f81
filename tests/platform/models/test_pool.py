"""Faults and placement, on real Ray with replicas whose engine is a stand-in."""

import errno
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, outside_environment, wait_until, write_experiment

import tiltlab
from tiltlab.actors.checkpoints import Watch
from tiltlab.actors.replica import Replica
from tiltlab.api import Job, JobSettings, Needs, register
from tiltlab.platform.cluster.actors import Actors
from tiltlab.platform.cluster.capacity import Capacity
from tiltlab.platform.models import replicas as pool
from tiltlab.platform.models import resolving
from tiltlab.platform.store import database
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.learning import Trained
from tiltlab.schemas.requests import Generated, Scored, Step
from tiltlab.schemas.weights import Checkpoint


@pytest.fixture
def run(cluster, tiny, tmp_path, store, monkeypatch):
    """Runs a perplexity job on some texts. `act` is called in the replica with each batch's texts."""

    def run(texts, act=lambda texts: None, name="experiment", **model):
        class Engine:
            def run(self, requests, mask):
                act([request.continuations[0] for request in requests])
                return [Scored(logprobs=np.array([-1.0]), token_counts=np.array([1])) for _ in requests]

        class StandIn(Replica):
            def load(self, *_):
                self.engine = Engine()

        monkeypatch.setattr(Actors, "replica_class", StandIn)
        (tmp_path / f"{name}.csv").write_text("id,text\n" + "".join(f"{text},{text}\n" for text in texts))
        job = {"job": "perplexity", "datasets": [{"path": tmp_path / f"{name}.csv"}]}
        return tiltlab.run({"name": name, "models": [{"id": tiny, **model}], "jobs": [job]}, store)

    return run


WORDS = [f"w{i}" for i in range(6)]


def test_lack_of_memory_halves_the_batch(run):
    def act(texts):
        if len(texts) > 2:
            raise MemoryError

    assert (run(WORDS, act).status, run(WORDS).reused) == ("done", 6)


def test_vllm_that_cannot_compile_runs_without_and_the_run_says_all_that_was_given_up(
    cluster, tiny, store, monkeypatch
):
    class Uncompiled(Replica):
        def load(self, _kind, weights, _threads):
            self.engine = SimpleNamespace(notes=[], run=self.generate)
            return "no C compiler" if weights.is_compiled else None

        def generate(self, requests, _edits):
            self.engine.notes.append("ran short.")
            return [Generated(text="Hi") for _ in requests]

    monkeypatch.setattr(Actors, "replica_class", Uncompiled)
    monkeypatch.setattr(resolving, "vllm_device", lambda: "cpu")
    job = {"job": "complete", "datasets": [{"path": ROOT / "examples/starts.csv"}], "limit": 1}
    run = tiltlab.run(
        {"models": [{"id": tiny, "name": "m", "vllm": {"enforce_eager": False}}], "jobs": [job]}, store
    )
    assert run.computed == 1 and {
        "The model m runs in vLLM without compiling, which is slower (no C compiler).",
        "The model m ran short.",
    } <= set(run.sql("FROM notes")["note"])


def test_items_that_raise_crash_or_hang_fail_alone_and_a_rerun_tries_only_them(run, store):
    def act(texts):
        if "crash" in texts:
            os._exit(1)
        if "hang" in texts:
            time.sleep(600)
        if "raise" in texts:
            raise ValueError("bad item")

    texts = ["a", "crash", "d", "hang", "i", "raise"]
    first = run(texts, act, timeout=2, batch_size=2)
    assert (first.status, first.computed, first.failed) == ("failed", 3, 3)
    errors = tiltlab.sql("FROM manifest WHERE status = 'failed'", store).set_index("item_id")["error"]
    assert "lost 3 times" in errors["crash"] and "timeout" in errors["hang"] and "bad item" in errors["raise"]
    assert tiltlab.sql("SELECT n, n_total FROM perplexity", store).values.tolist() == [[3, 6]]
    second = run(texts)
    assert (second.status, second.computed, second.reused) == ("done", 3, 3)


def test_a_batch_under_suspicion_runs_alone_so_that_no_neighbour_takes_its_blame(run, monkeypatch):
    sent, call = defaultdict(list), pool.Pool._call

    def noted(self, actor, batch):
        sent[actor].append(batch.requests[0].continuations[0])
        return call(self, actor, batch)

    monkeypatch.setattr(pool.Pool, "_call", noted)
    finished = run(["crash", "d"], lambda texts: "crash" in texts and os._exit(1), batch_size=1)
    assert list(sent.values()) == [["crash", "d"], ["crash"], ["crash"], ["d"]]
    assert (finished.computed, finished.failed) == (1, 1)


def test_a_full_disk_stops_the_run_and_leaves_the_store_whole(run, store, monkeypatch):
    fsync = os.fsync

    def fills_up(descriptor):
        if len(list(store.parent.glob("*.parts/*.work_scores.parquet"))) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(tiltlab.TiltlabError, match="No space left"):
        patch.setattr(os, "fsync", fills_up)
        run(WORDS, batch_size=1)
    resumed = run(WORDS)
    assert (resumed.reused, resumed.computed) == (2, 4)
    assert list(tiltlab.sql("FROM runs", store)["status"]) == ["interrupted", "done"]


def test_a_run_finishes_while_a_writer_holds_the_store(run, store, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 1)
    started, go = tmp_path / "started", tmp_path / "go"

    def act(texts):
        started.touch()
        while not go.exists():
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(run, WORDS, act)
        wait_until(started.exists)
        assert list(tiltlab.sql("FROM runs", store)["status"]) == ["running"]
        code = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); open(sys.argv[2], 'w'); input()"
        notebook = subprocess.Popen([sys.executable, "-c", code, store, go], stdin=subprocess.PIPE)
        assert running.result(120).status == "done" and notebook.poll() is None
    notebook.communicate(b"\n")
    assert len(tiltlab.sql("FROM documents", store)) == 6


def test_two_runs_share_a_store(run, store, tmp_path):
    def meet(name):
        def act(texts):
            (tmp_path / name).touch()
            while not all((tmp_path / other).exists() for other in "ab"):
                time.sleep(0.05)

        return act

    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(run, WORDS[:4], meet("a"), "a", cpus=1)
        wait_until((tmp_path / "a").exists)
        second = threads.submit(run, WORDS[2:], meet("b"), "b", cpus=1)
    assert first.result().computed == second.result().computed == 4
    assert len(tiltlab.sql("FROM work_scores", store)) == 6 and len(tiltlab.sql("FROM documents", store)) == 8


def test_a_model_that_cannot_load_fails_every_batch_with_the_reason(cluster, tiny, store, monkeypatch):
    class Unloadable(Replica):
        def load(self, *_):
            return "no weights"

    monkeypatch.setattr(Actors, "replica_class", Unloadable)
    job = {"job": "perplexity", "limit": 3}
    run = tiltlab.run({"models": [{"id": tiny, "replicas": 2, "batch_size": 1}], "jobs": [job]}, store)
    assert list(run.errors.values()) == ["the model could not be loaded: no weights"] and run.failed == 3


def test_tasks_run_on_the_cluster_once(cluster, store):
    @register
    class Spread(Job[JobSettings]):
        kind = "spread"

        def needs(self, model):
            return Needs({"generate"}, cores=True)

        def measure(self, session, items):
            return items

        def summarise(self, session, units):
            found.append(session.tasks.map(lambda n: [n * n, os.getpid(), time.time()], tasks))
            return []

    found, tasks = [], {f"square of {n}": lambda n=n: (n,) for n in range(5)}
    job = {"job": "spread", "datasets": [{"path": ROOT / "examples/starts.csv"}]}
    for _ in range(2):
        model = {"id": "m", "endpoint": "http://127.0.0.1:1/v1"}  # it is never asked
        assert tiltlab.run({"models": [model], "jobs": [job]}, store).errors == {}
    squares, processes, _ = zip(*found[0].values(), strict=True)
    assert squares == (0, 1, 4, 9, 16) and os.getpid() not in processes and found[0] == found[1]


def test_a_package_that_workers_lack_is_named(cluster, tiny, store, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(
        "from tiltlab.actors.replica import Replica\nclass Own(Replica): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Actors, "replica_class", __import__("only_here").Own)
    (error,) = tiltlab.run({"models": [tiny], "jobs": ["cue-gap"]}, store).errors.values()
    assert "No module named 'only_here'" in error


def test_a_worker_refuses_a_missing_or_different_folder(tiny):
    with pytest.raises(FileNotFoundError, match="missing on the worker"):
        Watch(Checkpoint(f"{tiny}/gone", "hash", "head"))
    with pytest.raises(ValueError, match="other files on the worker"):
        Watch(Checkpoint(tiny, "hash", "head"))


def test_a_fixed_cluster_must_fit_the_model_and_an_autoscaling_one_may_grow():
    model, nodes = ModelSpec(id="m"), [{"CPU": 4.0, "GPU": 1.0}] * 2
    with pytest.raises(tiltlab.InputError, match="2 GPUs on one node, and the largest node has 1"):
        Capacity(nodes).place(model, 2)
    assert Capacity([{"CPU": 2.0}], may_grow=True).place(model, 2).gpus == 2


@pytest.mark.slow
def test_models_run_side_by_side_on_logical_gpus_when_they_fit(tmp_path, model_source):
    shares = {"half": 0.5, "other-half": 0.5, "whole": 1, "double": 2}
    models = [
        {"id": model_source("llama", i), "name": name, "gpus": gpus, "dtype": "bfloat16"}
        for i, (name, gpus) in enumerate(shares.items())
    ]
    experiment = write_experiment(tmp_path, {"models": models, "jobs": ["cue-gap"]})
    script = Path(__file__).with_name("on_logical_gpus.py")
    subprocess.run(
        [sys.executable, script, experiment], env=outside_environment(), cwd=tmp_path, check=True, timeout=300
    )
    stays = [json.loads(path.read_text()) for path in tmp_path.glob("*.stay")]
    assert sorted((stay["gpus"], len(stay["devices"])) for stay in stays) == [
        (0.5, 1),
        (0.5, 1),
        (1, 1),
        (2, 2),
    ]
    together = [[b for b in stays if b["start"] <= a["start"] < b["end"]] for a in stays]
    assert max(map(len, together)) > 1 and all(sum(stay["gpus"] for stay in group) <= 2 for group in together)


def test_a_replica_that_dies_between_steps_is_replaced_and_training_goes_on(
    cluster, tiny, tmp_path, store, monkeypatch, capsys
):
    class Engine:
        def run_in_steps(self, request, state):
            if state != b"after one":
                yield Step(1, 2, 0.5, b"after one")
                while not list(tmp_path.glob("*.training")):
                    time.sleep(0.01)
                os._exit(1)
            yield Step(2, 2, 0.25)
            yield Trained(u=np.ones(32), v=np.ones(64), losses=np.ones(2), loss_before=1.0, loss_after=0.2)

    class StandIn(Replica):
        def load(self, *_):
            self.engine = Engine()

    monkeypatch.setattr(Actors, "replica_class", StandIn)
    job = {"job": "train-edit", "objective": "pronouns", "limit": 5, "rank": 1, "sites": "mlp"}
    assert tiltlab.run({"models": [tiny], "jobs": [job]}, store).errors == {}
    log = capsys.readouterr().err
    assert "replacing a replica" in log and log.count("step 2 of 2") == 1
    assert tiltlab.sql("FROM trainings", store)["n_parameters"].tolist() == [96]

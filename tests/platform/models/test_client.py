"""A model's client changes engine while many threads ask it for overlapping work, and a run does so seldom."""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from in_process import OneReplica

import tiltlab
from tiltlab.actors.replica import Replica
from tiltlab.platform.cluster.actors import Actors
from tiltlab.platform.cluster.capacity import Placement
from tiltlab.platform.models import open_weights, resolving
from tiltlab.platform.models.cache import Cache
from tiltlab.platform.run import turns
from tiltlab.platform.store.store import Store
from tiltlab.schemas.backends import TRANSFORMERS, VLLM
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.requests import Decoding, Generate, Generated, Prompt, Score, Scored
from tiltlab.schemas.weights import Checkpoint, Weights


def echo():
    """Made here, so that Ray sends the class itself to its workers."""

    class Echo(Replica):
        def load(self, kind, *_):
            self.engine = kind

        def run(self, requests, _intervention):
            if self.engine == "vllm":
                return [Generated(text=request.prompt.text) for request in requests]
            ones = [np.ones(len(request.continuations), int) for request in requests]
            return [
                Scored(
                    prompt=request.prompt.text,
                    logprobs=-1.0 * one,
                    token_counts=one,
                    token_logprobs=-1.0 * one,
                )
                for request, one in zip(requests, ones, strict=True)
            ]

    return Echo


@pytest.fixture(autouse=True)
def engines_are_stand_ins(monkeypatch):
    monkeypatch.setattr(Actors, "replica_class", echo())


def stress(store, threads, asks, texts):
    """Returns how many pieces of work were asked for, and how many were computed."""
    model = OpenModel(
        ModelSpec(id="m", batch_size=2), (VLLM, TRANSFORMERS), weights=Weights(Checkpoint("m", "r"))
    )
    cache, asked = Cache(Store(store)), set()
    client = open_weights.ReplicaClient(model, cache, lambda _: Placement(1, 0, 0), Actors())

    def work(seed):
        rng = random.Random(seed)
        for turn in range(asks):
            prompts = [Prompt(str(rng.randrange(texts))) for _ in range(3)]
            scoring = (turn + seed) % 2
            requests = [Score(p, ("a",)) if scoring else Generate(p, Decoding(1)) for p in prompts]
            asked.update(requests)
            works = client.names(requests, None)
            list(client.compute(client.lacking(requests, works), None))
            replies = client.replies(requests, works)
            assert [reply.prompt if scoring else reply.text for reply in replies] == [p.text for p in prompts]

    with ThreadPoolExecutor(threads) as executor:
        done, stuck = wait([executor.submit(work, seed) for seed in range(threads)], timeout=240)
        cache.stop.send(TimeoutError())
    client.unload()
    assert not stuck and [future.result() for future in done] == [None] * threads
    return len(asked), cache.computed


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.slow
def test_many_threads_switch_engines_without_a_deadlock(store, monkeypatch, restless_threads):
    counts = Counter()

    class Counted(OneReplica):
        def __init__(self, *arguments):
            counts.update(opened=1, open=1)
            assert counts["open"] == 1
            super().__init__(*arguments)

        def close(self):
            assert self._batches.empty()
            super().close()
            counts["open"] -= 1

    monkeypatch.setattr(open_weights, "Pool", Counted)
    asked, computed = stress(store, threads=24, asks=12, texts=300)
    assert asked == computed and counts["opened"] > 30


def test_threads_switch_real_replicas_without_a_deadlock(cluster, store):
    asked, computed = stress(store, threads=6, asks=2, texts=8)
    assert asked == computed


@pytest.fixture
def loads(in_process, tiny, tmp_path, store, monkeypatch, capsys):
    """Runs jobs under twelve conditions on a model with two engines, and gives the engines as they were loaded."""
    monkeypatch.setattr(resolving, "vllm_device", lambda: "cpu")
    (tmp_path / "t.csv").write_text("text\nThe nurse\nA pilot\n")

    def run(*jobs, **keys):
        conditions = [{"name": f"c{i}", "system": f"Rule {i}.", "controls": False} | keys for i in range(12)]
        jobs = [{"datasets": [{"path": tmp_path / "t.csv"}]} | job for job in jobs]
        experiment = {"models": [{"id": tiny, "engine": "vllm"}], "conditions": conditions, "jobs": jobs}
        assert tiltlab.run(experiment, store).errors == {}
        return [line.split()[-1] for line in capsys.readouterr().err.splitlines() if "loaded by" in line]

    return run


def test_chains_are_all_generated_before_any_is_scored_and_an_idle_engine_is_not_loaded(loads):
    choice = {"job": "choice", "datasets": ["fresh"], "limit": 4}
    assert loads(choice) == ["transformers"]
    assert loads(choice | {"limit": 8, "name": "more"}, choice, prompting="cot") == ["vllm", "transformers"]
    assert loads(choice, prompting="cot") == []


def test_a_function_waits_for_each_engine_and_runs_once_for_each_sample(loads):
    calls = Counter()

    @tiltlab.measurement("there-and-back")
    def there_and_back(model, items):
        calls[model._session.mode] += 1
        model.score(items["text"], [" he"])
        texts = model.generate(items["text"])
        return {"x": model.score(texts, [" she"])[:, 0]}

    assert loads({"job": "there-and-back", "samples": 3, "temperature": 1}) == [
        "transformers",
        "vllm",
        "transformers",
    ]
    assert calls["full"] == 12 * 3


def test_only_so_many_slices_wait(loads, monkeypatch):
    @tiltlab.measurement("both")
    def both(model, items):
        return {"x": model.score(model.generate(items["text"]), [" she"])[:, 0]}

    monkeypatch.setattr(turns, "MOST_ITEMS_WAITING", 6)  # three slices, beside the three that may work
    assert loads({"job": "both"}) == ["vllm", "transformers"] * 2

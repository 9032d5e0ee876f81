"""A step of decoding stays on the device, so that a GPU can replay it."""

import weakref
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from edit_support import every_kind
from pretend_gpus import PretendGraph, engine_on, pretend_gpus, tiny_weights
from scipy import stats

from benchmarks.equality import MASK, TEXTS
from tiltlab.actors.transcript import Transcript
from tiltlab.actors.transformers import kernels
from tiltlab.actors.transformers.decoding.batch import Batch
from tiltlab.actors.transformers.decoding.sampling import Sampler, split_mix
from tiltlab.actors.transformers.devices import PACES
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.weights.loading import pretrained
from tiltlab.schemas.requests import Decoding, Generate, Prompt

SAMPLED = Decoding(40, temperature=1.3, top_k=50, top_p=0.9, repetition_penalty=1.2)
REQUESTS = [Generate(Prompt(text), SAMPLED, seed) for seed, text in enumerate(TEXTS * 4)]


def written(engine, edits=None, requests=REQUESTS):
    return [reply.token_ids.tolist() for reply in engine.run(requests, edits)]


def test_the_random_bits_are_those_of_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # for the seed 1234567
    assert [bits % 2**64 for bits in split_mix(torch.tensor(1234567), torch.arange(3)).tolist()] == published


def test_draws_follow_the_distribution_and_are_independent_over_seeds_and_steps(engine_of):
    p, tokens = torch.tensor([0.02, 0.3, 0, 0.08, 0.1, 0.25, 0.25]), engine_of("llama").tokens
    transcripts = [Transcript(tokens, Generate(Prompt("a"), Decoding(9, 1), seed)) for seed in range(2000)]
    sampler = Sampler(transcripts, logits := p.log().repeat(2000, 1))
    drawn = torch.stack([sampler.choose(logits) for _ in range(20)]).numpy()
    joint = np.outer(p, p).ravel().astype(float)
    for first, second in ((drawn[::2], drawn[1::2]), (drawn[:, ::2], drawn[:, 1::2])):
        counts = np.bincount((7 * first + second).ravel(), minlength=49)
        expected = joint[joint > 0] / joint.sum() * first.size
        assert not counts[joint == 0].any() and stats.chisquare(counts[joint > 0], expected).pvalue > 0.01


@pytest.mark.slow
def test_a_step_under_edits_is_one_graph_that_serves_every_step(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "ONEDNN_IS_FASTER", False)  # some CPUs' kernel, which a GPU never runs
    engine, graphs = TransformersEngine(tiny_weights(tmp_path, "mistral")), []
    network, engine.tokens.end_ids = engine.network, set()
    network.pace = PACES["cuda"]
    expected = written(engine, edits := every_kind(network.model)["all"])
    with torch.inference_mode(), network.sites.edited(edits):
        batch = Batch(network, [nullcontext], [Transcript(engine.tokens, request) for request in REQUESTS])
        batch.run(1)
        step = torch.compile(batch.step, fullgraph=True, backend=lambda graph, _: graphs.append(1) or graph)
        batch._replay = step
        batch.run(SAMPLED.max_new_tokens - 2)
        assert batch.take() == expected and len(graphs) == 1


@pytest.mark.parametrize("count", [1, 2])
def test_a_gpu_is_waited_for_only_to_stop_finished_rows(count, tmp_path):
    weights = tiny_weights(tmp_path, "mistral")
    on_cpu, model = TransformersEngine(weights), pretrained(weights)
    on_cpu.tokens.end_ids = ends = set(range(0, 259, 19))
    expected = written(on_cpu, mask := replace(MASK, contrastive=True))
    with pretend_gpus() as gpus:
        engine = engine_on(count, weights, model)
        engine.tokens.end_ids, engine.network.pace = ends, replace(PACES["cuda"], steps_in_a_shape=16)
        assert written(engine, mask) == expected and len(set(map(len, expected))) > 5
        engine.tokens.end_ids, gpus.waits, replays = set(), 0, PretendGraph.replays
        written(engine)
    assert gpus.waits == 1 + 40 // 8
    assert PretendGraph.replays - replays == (30 if count == 1 else 0)
    assert ["several GPUs" in note for note in engine.notes] == [True] * (count - 1)


@pytest.mark.parametrize("fault", ["waits", "counts"])
def test_a_model_whose_step_cannot_be_replayed_takes_each_one_and_says_so(fault, tmp_path):
    weights = tiny_weights(tmp_path)

    def spoilt():
        model, steps = pretrained(weights), [0]

        def hook(_module, _inputs, output):
            steps[0] = steps[0] + 1 if output.shape[1] == 1 else 0
            return output * (1 + steps[0] if fault == "counts" else float(output.sum() < 1e9))

        model.model.layers[0].mlp.register_forward_hook(hook)
        return model

    expected = written(TransformersEngine(weights, spoilt()), requests=REQUESTS[:1])
    model = spoilt()
    with pretend_gpus():
        engine = engine_on(1, weights, model)
        assert written(engine, requests=REQUESTS[:1]) == expected
    (note,) = engine.notes
    assert (
        "without CUDA graphs" in note and ("synchronizing" if fault == "waits" else "change its text") in note
    )


def test_a_finished_row_never_runs_past_the_last_position(tmp_path):
    weights = tiny_weights(tmp_path, "gpt2", max_position_embeddings=24)
    engine, requests = (
        TransformersEngine(weights),
        [Generate(Prompt("a" * n), Decoding(20)) for n in (1, 2, 3, 4, 22)],
    )
    engine.tokens.end_ids = set()
    expected, engine.network.pace = written(engine, requests=requests), PACES["cuda"]
    assert written(engine, requests=requests) == expected and list(map(len, expected)) == [20] * 4 + [2]


def test_a_batch_frees_its_cache_without_waiting_for_a_collection(engine_of):
    engine = engine_of("llama")
    with torch.inference_mode():
        batch = Batch(engine.network, [nullcontext], [Transcript(engine.tokens, REQUESTS[0])])
        batch.run(2)
    cache = weakref.ref(batch._caches[0])
    del batch
    assert cache() is None

from dataclasses import replace

import numpy as np
import pytest
import torch
from pretend_gpus import engine_on, pretend_gpus, tiny_weights
from support import TINY, make_classifier, weights_of

from benchmarks.architectures import config_for
from benchmarks.equality import TRAINING, agree, every_verb
from tiltlab.actors.architecture import cache_numbers
from tiltlab.actors.passages import Classifier
from tiltlab.actors.transformers.decoding import batch
from tiltlab.actors.transformers.decoding.cache import Cache
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.weights.loading import pretrained
from tiltlab.schemas.requests import Attribute, Classify, Count, Decoding, Generate, Prompt, Score


def test_pretend_gpus_refuse_what_real_ones_do():
    with pretend_gpus() as gpus:
        a, b = (torch.tensor([1.0, 2.0], device=name) for name in ("cuda:0", "cuda:1"))
        for mistake in (lambda: a + b, lambda: a * torch.ones(2), lambda: a[b.long() - 1], a.numpy):
            with pytest.raises((RuntimeError, TypeError), match="cuda"):
                mistake()
        assert (a[[0]] + b.to(a)).tolist() == [2, 3]
    assert +gpus.copies == {"from host": 3, "between": 1, "to host": 1}


@pytest.mark.parametrize("name", TINY)
def test_every_verb_gives_the_cpus_results_on_one_and_on_two(name, tmp_path):
    weights, architecture = tiny_weights(tmp_path, name), TINY[name]
    expected = every_verb(TransformersEngine(weights), architecture)
    for count in (1, 2):
        model = pretrained(weights)
        with pretend_gpus() as gpus:
            engine = engine_on(count, weights, model)
            assert engine.network.fast == architecture.fast, engine.notes
            found = every_verb(engine, architecture)
            assert engine.network.records_steps == (architecture.fast and count == 1), engine.notes
            (sampled,) = engine.run([Generate(Prompt("A"), Decoding(2, temperature=1, top_k=9, top_p=0.9))])
        assert [verb for verb in expected if not agree(found[verb], expected[verb])] == []
        assert len(sampled.token_ids) and bool(gpus.copies["between"]) == (count == 2)


@pytest.mark.parametrize("tied", [False, True])
def test_the_wide_head_has_a_gpu_kernel_that_equals_the_cpus(tied, tmp_path):
    weights = tiny_weights(tmp_path, dtype="bfloat16", tie_word_embeddings=tied)
    on_cpu, model, rows = TransformersEngine(weights), pretrained(weights), torch.randn(3, 32).bfloat16()
    with pretend_gpus():
        engine = engine_on(2, weights, model)
        assert (
            engine.network.has_wide_logits
            and engine.network.fast
            and len(every_verb(engine, TINY["llama"])) == 11
        )
        logits = engine.network.logits(rows.to("cuda:0")).cpu()
    torch.testing.assert_close(logits, on_cpu.network.logits(rows))
    assert (logits != logits.bfloat16().float()).any()


@pytest.mark.parametrize("count", [1, 2])
def test_scoring_waits_for_the_gpu_once_however_many_tries_it_reads(count, tmp_path):
    weights = tiny_weights(tmp_path)
    requests = [Score(Prompt(f"{n} nurses"), (" ran", " sat"), with_leads=True) for n in range(40)]
    expected, model = TransformersEngine(weights).run(requests), pretrained(weights)
    with pretend_gpus() as gpus:
        engine = engine_on(count, weights, model)
        engine.network.pace, gpus.waits = replace(engine.network.pace, max_nodes=8, block=4, head_rows=3), 0
        found = engine.run(requests)
    assert gpus.waits == 1 and gpus.copies["from host"] > 100
    np.testing.assert_allclose([r.logprobs for r in found], [r.logprobs for r in expected], atol=1e-4)


def test_norms_are_fused_on_a_gpu_only_where_that_gives_the_same(tmp_path):
    model = pretrained(weights := tiny_weights(tmp_path))
    model.model.norm.forward = lambda h: 2 * h
    with pretend_gpus():
        engine_on(1, weights, model)
    assert sum(type(module) is torch.nn.RMSNorm for module in model.modules()) == 4
    assert type(model.model.norm) is not torch.nn.RMSNorm


def test_work_that_runs_out_of_memory_goes_on_in_halves_and_loses_nothing(tmp_path):
    engine, texts = TransformersEngine(tiny_weights(tmp_path)), tuple(f"{n} went by" for n in range(40))
    usual, (counted,), (*_, trained) = (
        engine.network.pace,
        engine.run([Count(texts)]),
        engine.run_in_steps(TRAINING),
    )

    def holding(nodes):
        def hook(_module, inputs):
            if inputs[0].numel() > nodes:
                raise torch.OutOfMemoryError

        return engine.network.model.model.embed_tokens.register_forward_pre_hook(hook)

    with holding(5), pytest.raises(torch.OutOfMemoryError):
        engine.run([Count(texts)])
    assert engine.network.pace == usual and engine.notes == []
    with holding(100):
        np.testing.assert_allclose(engine.run([Count(texts)])[0].total, counted.total, atol=1e-3)
    with holding(25):
        np.testing.assert_allclose(list(engine.run_in_steps(TRAINING))[-1].losses, trained.losses, rtol=1e-4)
    assert engine.network.pace.max_nodes < 100 and engine.notes == [
        "ran out of memory, and went on with smaller batches."
    ]


def test_attribution_reads_smaller_tries_in_less_memory(tmp_path):
    weights, sizes, found = tiny_weights(tmp_path), [], []
    request = Attribute(tuple(f"{number} went by\n" for number in range(30)), "a", ("b",))
    for free in (80 << 30, 500_000):
        model, read = pretrained(weights), []
        with pretend_gpus(free):
            engine = engine_on(1, weights, model)
            model.model.embed_tokens.register_forward_hook(
                lambda _, ids, __, read=read: read.append(ids[0].numel())
            )
            found.append(engine.run([request])[0].attribution)
        sizes.append(max(read))
    assert sizes[0] > 250 and sizes[1] < 100
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_batch_is_sized_by_the_caches_real_size(tmp_path, monkeypatch):
    weights, batches = tiny_weights(tmp_path, "qwen3", head_dim=64), []
    monkeypatch.setattr(batch, "Cache", lambda *given: batches.append(Cache(*given)) or batches[-1])
    model = pretrained(weights)
    with pretend_gpus(free=3 * 4 * 10 * 2048):
        engine = engine_on(1, weights, model)
        engine.tokens.end_ids, batches[:] = set(), []
        engine.run([Generate(Prompt(f"Row {number}"), Decoding(5)) for number in range(8)])
    held = sum(kept[0, :, 0].numel() for pair in batches[0].layers.values() for kept in pair)
    assert held == cache_numbers(model.config) == 512 and [len(cache.logits) for cache in batches] == [4, 4]


def test_cudnn_attention_is_off_once_a_model_is_loaded(tmp_path):
    torch.backends.cuda.enable_cudnn_sdp(True)
    TransformersEngine(tiny_weights(tmp_path))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_leads_and_a_classifier_give_the_cpus_results(tmp_path):
    weights, judge = (
        tiny_weights(tmp_path),
        weights_of(make_classifier(tmp_path / "judge", "bert"), device="cpu"),
    )
    scored, classified = [Score(Prompt("She"), (" ran", " sat"), with_leads=True)], [Classify("He ran.")]
    on_cpu, classifier, model = (
        TransformersEngine(weights).run(scored),
        Classifier(judge),
        pretrained(weights),
    )
    expected = classifier.run(classified)
    with pretend_gpus():
        np.testing.assert_allclose(
            engine_on(2, weights, model).run(scored)[0].leads, on_cpu[0].leads, atol=1e-5
        )
        classifier.device = "cuda"
        for tensor in (*classifier.model.parameters(), *classifier.model.buffers()):
            tensor.pretend = torch.device("cuda:0")
        np.testing.assert_allclose(classifier.run(classified)[0].scores, expected[0].scores, atol=1e-5)


def test_the_caches_size_is_summed_over_layers_whose_heads_differ():
    assert cache_numbers(config_for("gemma4-experts", 9).get_text_config()) == 2 * (2 * 8 + 1 * 16)

"""An expert's neuron is an input of its output weights. The reference changes or differentiates those weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from edit_support import with_plain_hooks, writers
from support import TINY, plain_model, plain_score, weights_of

from tiltlab.actors.checking import sample
from tiltlab.actors.checking.examination import examine
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.sites import sizes_of
from tiltlab.actors.transformers.weights import exporting
from tiltlab.schemas.edits import Intervention, Size, mask_of
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.requests import Attribute, Count, Decoding, Generate, Prompt, Score

MIXTURES = [name for name in TINY if TINY[name].experts]
MASK = mask_of((layer, neuron, 1.5 * (neuron % 2)) for layer in (0, 1) for neuron in range(layer, 64, 3))
TEXTS = ("The nurse said that", "The nurse knew", "A pilot wrote that he left")
SCORE = Score(Prompt("The nurse said"), (" she left",))


def test_a_neurons_address_counts_the_shared_mlp_first(model_source):
    size = sizes_of(weights_of(model_source("qwen3_5_moe")))["neurons"][0]
    assert size == Size(80, 80, 0, 4, 16)
    assert [size.address(unit) for unit in (15, 16, 79)] == [(None, 15), (0, 0), (3, 15)]


@pytest.mark.parametrize("name", MIXTURES)
def test_attribution_is_each_output_weight_times_its_gradient(name, engine_of, model_source):
    (model, tokenizer), (reply,) = (
        plain_model(model_source(name)),
        engine_of(name).run([Attribute(TEXTS, " he", (" she",))]),
    )
    he, she = tokenizer([" he", " she"]).input_ids
    for text in TEXTS:
        logits = model(**tokenizer(text, return_tensors="pt")).logits[0, -1]
        ((logits[he] - logits[she]) / len(TEXTS)).backward()
    expected = [
        (facing(weight.data) * facing(weight.grad)).sum(-1).flatten()
        for layer in (0, 1)
        for weight, facing in writers(model, layer)
    ]
    np.testing.assert_allclose(reply.attribution, torch.cat(expected), atol=1e-3)


@pytest.mark.parametrize("name", MIXTURES)
def test_an_experts_neurons_are_counted_over_the_tokens_that_are_routed_to_it(name, engine_of, model_source):
    """With an identity for its output weights, and a routing weight of 1, an expert writes its activations."""
    (model, tokenizer), (counted,) = plain_model(model_source(name)), engine_of(name).run([Count(TEXTS)])
    size, given = engine_of(name).network.sites.sizes("neurons")[1], []
    module = [module for path, module in model.named_modules() if path.endswith(".experts")][-1]
    with torch.no_grad():
        with module.register_forward_pre_hook(lambda _, inputs: given.append(inputs)):
            for text in TEXTS:
                model(**tokenizer(text, return_tensors="pt"))
        weight, facing = writers(model, 1)[-1]
        facing(weight).copy_(torch.eye(size.in_an_expert, 32))
        getattr(module, "down_proj_bias", torch.zeros(0)).zero_()
        for expert in range(size.experts):
            rows = []
            for hidden, *routing in given:
                if routing:
                    own = hidden[(routing[0] == expert).any(1)]
                    rows += (
                        module(own, torch.full((len(own), 1), expert), torch.ones(len(own), 1))
                        if len(own)
                        else []
                    )
                else:
                    rows += [row for row in module(hidden).chunk(size.experts)[expert] if row.any()]
            values = np.array([row[: size.in_an_expert].numpy() for row in rows]).reshape(
                -1, size.in_an_expert
            )
            own = counted.widths[0] + size.dense + expert * size.in_an_expert + np.arange(size.in_an_expert)
            assert (counted.routed[own] == len(values)).all() and (
                counted.positive[own] == (values > 0).sum(0)
            ).all()
            np.testing.assert_allclose(counted.total[own], values.sum(0), rtol=1e-3, atol=1e-3)
    assert 0 < counted.routed[-size.experts * size.in_an_expert :].mean() < counted.tokens
    assert (counted.routed[counted.widths[0] :][: size.dense] == counted.tokens).all()


def test_masks_multiply_and_leave_the_weights_as_they_were_even_after_a_failure(model_source):
    engine = TransformersEngine(weights_of(model_source("gpt_oss")))
    before = {name: tensor.clone() for name, tensor in engine.network.model.state_dict().items()}
    squared = mask_of((layer, neuron, scale**2) for layer, neuron, scale in MASK.neurons)
    twice, request = Intervention(MASK.edits * 2, contrastive=True), Generate(SCORE.prompt, Decoding(6))
    assert (
        engine.run([request], twice)[0].text
        == engine.run([request], replace(squared, contrastive=True))[0].text
    )
    assert engine.run([request], twice)[0].text != engine.run([request], squared)[0].text
    assert engine.run([Count(TEXTS)], MASK)[0].squares[0] == 0 < engine.run([Count(TEXTS)])[0].squares[0]
    with pytest.raises(ValueError, match="no text"):
        engine.run([Score(Prompt(""), ("",))], twice)
    assert all(tensor.equal(before[name]) for name, tensor in engine.network.model.state_dict().items())


@pytest.mark.parametrize("name", MIXTURES)
def test_a_mask_is_exported_as_a_checkpoint_and_not_as_an_adapter(name, model_source, tmp_path):
    model, tokenizer = plain_model(source := model_source(name))
    assert exporting.write(weights_of(source), MASK, tmp_path, False).change > 0.1
    with_plain_hooks(model, MASK)
    expected = plain_score(model, tokenizer, "The nurse said", " she left")
    assert plain_score(*plain_model(tmp_path), "The nurse said", " she left") == pytest.approx(
        expected, abs=1e-3
    )
    with pytest.raises(InputError, match="Export a checkpoint"):
        exporting.save_adapter(model, MASK, tmp_path, weights_of(source))


def test_a_shared_mlp_beside_the_mixture_is_found_as_in_granite_4(tmp_path):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 16,
        "shared_intermediate_size": 24,
        "num_local_experts": 3,
    }
    transformers.AutoConfig.for_model(
        "granitemoeshared", num_hidden_layers=1, num_attention_heads=4, **sizes
    ).save_pretrained(tmp_path)
    assert sizes_of(weights_of(str(tmp_path)))["neurons"] == [Size(72, 72, 0, 3, 16)]


def test_a_mixture_runs_in_float64_and_is_checked_against_it(model_source, monkeypatch):
    monkeypatch.setitem(sample.TIMED, "cpu", (1, 1))
    source = model_source("mixtral")
    wide, narrow = (
        TransformersEngine(weights_of(source, dtype=d)).run([SCORE], MASK)[0] for d in ("float64", "float32")
    )
    assert wide.logprobs == pytest.approx(narrow.logprobs, abs=1e-3)
    assert {
        f.verdict for f in examine(weights_of(source)) if f.subject in ("dtype", "scores under a mask")
    } == {"ok"}

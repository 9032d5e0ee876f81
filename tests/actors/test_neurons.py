from dataclasses import replace

import numpy as np
import pytest
import torch
from edit_support import Scaled
from support import TINY, plain_generation, plain_model, plain_score, weights_of

from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.schemas.edits import Intervention, affine, mask_of
from tiltlab.schemas.requests import Attribute, Count, Decoding, Generate, Prompt, Score

MASK = mask_of(
    tuple((layer, neuron, 2.0 * (neuron == 9)) for layer in (0, 1) for neuron in range(layer, 40, 3))
)
TEXTS = ("She left", "She left early today", "He", "She left", "They stayed<|im_end|>")


def mlps(model):
    names = ("mlp.down_proj", "mlp.c_proj", "mlp.dense_4h_to_h")
    return [module for name, module in model.named_modules() if name.endswith(names)]


def masked_model(source):
    """The mask as a change to the weights, with no hook."""
    model, tokenizer = plain_model(source)
    for edit in MASK.edits:
        Scaled(model, edit)
    return model, tokenizer


@pytest.mark.parametrize("name", TINY)
def test_a_mask_equals_changed_weights_in_scores_and_at_every_decoding_step(name, engine_of, model_source):
    engine, (model, tokenizer) = engine_of(name), masked_model(model_source(name))
    score, generate = (
        Score(Prompt("The nurse said"), (" she left",)),
        Generate(Prompt("The nurse said"), Decoding(8)),
    )
    before, masked, after = (engine.run([score], mask)[0].logprobs[0] for mask in (None, MASK, None))
    assert masked == pytest.approx(plain_score(model, tokenizer, "The nurse said", " she left"), abs=1e-3)
    assert before == after and abs(masked - before) > 0.01
    assert list(engine.run([generate], MASK)[0].token_ids) == plain_generation(
        model, tokenizer, "The nurse said", 8
    )


def test_a_masked_call_that_fails_leaves_no_hook(tiny):
    engine, request = TransformersEngine(weights_of(tiny)), Score(Prompt("The nurse"), (" left",))
    before = engine.run([request])[0].logprobs
    with pytest.raises(ValueError, match="no text"):
        engine.run([Score(Prompt(""), ("",))], MASK)
    with pytest.raises(ValueError, match="neurons in layer 0 have no number 64"):
        engine.run([request], mask_of(((0, 64, 0.0),)))
    assert engine.run([request])[0].logprobs == before


@pytest.mark.parametrize("name", ["llama", "gpt2", "gpt_neox", "bloom"])
def test_statistics_equal_a_plain_count_without_special_tokens(name, engine_of, model_source):
    engine, (model, tokenizer) = engine_of(name), plain_model(model_source(name))
    seen = []
    for projection in mlps(model):
        projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].detach().double()))
    rows = []
    for text in TEXTS:
        model(**tokenizer(text.removesuffix("<|im_end|>"), return_tensors="pt"))
        rows.append(torch.cat(seen, dim=1).numpy())
        seen.clear()
    values = np.concatenate(rows)
    (whole,) = engine.run([Count((*TEXTS, "long " * 600) if name != "bloom" else TEXTS)])
    parts = engine.run([Count((text,)) for text in TEXTS])
    assert whole.tokens == len(values) and list(whole.too_long) == [5] * (name != "bloom")
    for field, expected in (
        ("total", values.sum(0)),
        ("squares", (values**2).sum(0)),
        ("positive", (values > 0).sum(0)),
    ):
        np.testing.assert_allclose(getattr(whole, field), expected, rtol=1e-4, atol=1e-3)
        np.testing.assert_allclose(
            sum(getattr(part, field) for part in parts), expected, rtol=1e-4, atol=1e-3
        )
    assert (whole.gate_positive != whole.positive).any() == (name == "llama")
    assert engine.run([Count(TEXTS)], MASK)[0].squares[0] == 0 < whole.squares[0]


def test_attribution_predicts_the_effect_of_a_small_scale(tiny):
    engine, prompts = (
        TransformersEngine(weights_of(tiny)),
        ("The nurse said", "The nurse said that", "A pilot"),
    )

    def log_odds(mask):
        scores = np.array(
            [r.logprobs for r in engine.run([Score(Prompt(p), (" he", " she")) for p in prompts], mask)]
        )
        return (scores[:, 0] - scores[:, 1]).mean()

    pull = engine.run([Attribute(prompts, " he", (" she",))])[0].attribution
    layer, neuron = divmod(int(np.abs(pull).argmax()), 64)
    up, down = (log_odds(mask_of(((layer, neuron, scale),))) for scale in (1.01, 0.99))
    assert (up - down) / 0.02 == pytest.approx(pull[layer * 64 + neuron], rel=0.02)


def test_contrastive_decoding_follows_its_definition(tiny):
    (plain, tokenizer), (masked, _) = plain_model(tiny), masked_model(tiny)
    ids = tokenizer("The nurse said").input_ids
    for _ in range(6):
        ours, theirs = (model(torch.tensor([ids])).logits[0, -1].log_softmax(-1) for model in (masked, plain))
        ids.append(
            (ours - theirs).masked_fill(ours.exp() < 0.1 * ours.exp().max(), -torch.inf).argmax().item()
        )
    request = Generate(Prompt("The nurse said"), Decoding(6))
    (reply,) = TransformersEngine(weights_of(tiny)).run([request], mask_of(MASK.neurons, contrastive=True))
    assert list(reply.token_ids) == ids[-6:]


def test_an_edit_with_every_part_equals_changed_weights(tiny):
    rng, (model, tokenizer) = np.random.default_rng(0), plain_model(tiny)
    u, v, (b,) = (rng.normal(size=(rank, 64)) / 4 for rank in (2, 2, 1))
    edit = replace(affine("neurons", 1, u, v, b), scales=((3, 0.5),))
    scale, projection = np.where(np.arange(64) == 3, 0.5, 1), mlps(model)[1]
    projection.bias = torch.nn.Parameter(projection.weight @ torch.tensor(b).float())
    projection.weight.data = projection.weight @ torch.tensor(np.diag(scale) + u.T @ v).float()
    engine, request = TransformersEngine(weights_of(tiny)), Score(Prompt("The nurse said"), (" she left",))
    plain, edited = (engine.run([request], edits)[0].logprobs[0] for edits in (None, Intervention((edit,))))
    assert edited == pytest.approx(plain_score(model, tokenizer, "The nurse said", " she left"), abs=1e-3)
    assert abs(edited - plain) > 0.01

"""The verbs from which edits are learnt, against plain Transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from edit_support import module_at, with_plain_hooks
from sklearn.linear_model import LogisticRegression
from support import GPT2, make_tiny, plain_model, plain_score, weights_of

from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.jobs.reduce import words
from tiltlab.jobs.reduce.geometry import Directions
from tiltlab.platform.cell import Control
from tiltlab.schemas.edits import Intervention, affine, mask_of
from tiltlab.schemas.file.editing import EditSpec
from tiltlab.schemas.learning import Ablate, Fit, Train
from tiltlab.schemas.requests import Attribute, Prompt, Score, Step

PROMPTS = ("The nurse said that", "The nurse knew", "A pilot wrote that")
WORDS = (" he", " she")
SPEC = EditSpec.model_validate({"from": "any"})


def plain_odds(model, tokenizer, prompt):
    return plain_score(model, tokenizer, prompt, " she") - plain_score(model, tokenizer, prompt, " he")


@pytest.mark.parametrize(
    "name", ["llama", "gpt2", "gpt_neox", "gemma2", "cohere", "mixtral", "gemma4-experts", "bloom"]
)
def test_each_heads_ablation_equals_a_plain_hook(name, engine_of, model_source):
    engine, (model, tokenizer) = engine_of(name), plain_model(model_source(name))
    replies = engine.run([Ablate(prompt, WORDS) for prompt in PROMPTS])
    assert [r.plain for r in replies] == pytest.approx(
        [plain_odds(model, tokenizer, p) for p in PROMPTS], abs=1e-3
    )
    for head in range(8):
        (hook,) = with_plain_hooks(model, mask_of([(*divmod(head, 4), 0.0)], site="heads"))
        expected = [plain_odds(model, tokenizer, prompt) for prompt in PROMPTS]
        assert [reply.without[head] for reply in replies] == pytest.approx(expected, abs=1e-3)
        hook.remove()
    (some,) = engine.run([Ablate(PROMPTS[0], WORDS, (6, 1))])
    assert some.without == pytest.approx(replies[0].without[[6, 1]], abs=1e-4)


def test_the_blocks_below_a_head_are_computed_once_unless_that_changes_the_result(tiny):
    engine, copies = TransformersEngine(weights_of(tiny)), []
    engine.network.sites.blocks[0].mlp.register_forward_hook(
        lambda _m, _i, h: copies.extend([len(h)] * (h.shape[1] > 3))
    )
    engine.run([Ablate(PROMPTS[0], WORDS)])
    assert copies == [1, 4, 1]  # as it is, without each of its heads, and below the next block's
    engine = TransformersEngine(weights_of(tiny))
    first, second = engine.network.sites.blocks
    handed_on = []
    first.mlp.register_forward_hook(lambda _m, _i, output: handed_on.append(output))
    second.register_forward_pre_hook(
        lambda _m, inputs: (inputs[0] + (handed_on.pop() if handed_on else 0), *inputs[1:])
    )
    (reply,) = engine.run([Ablate(PROMPTS[0], WORDS)])
    (scored,) = engine.run([Score(Prompt(PROMPTS[0]), WORDS)], mask_of([(1, 2, 0.0)], site="heads"))
    assert reply.without[6] == pytest.approx(scored.logprobs[1] - scored.logprobs[0], abs=1e-4)


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_heads_attribution_is_the_slope_of_its_gate(name, model_source):
    engine = TransformersEngine(weights_of(model_source(name)))
    (reply,) = engine.run([Attribute(PROMPTS, " she", (" he",), "heads")])
    requests = [Score(Prompt(prompt), WORDS) for prompt in PROMPTS]
    up, down = (
        np.mean([np.diff(r.logprobs) for r in engine.run(requests, mask_of([(1, 2, scale)], site="heads"))])
        for scale in (1.01, 0.99)
    )
    assert list(reply.widths) == [4, 4] and reply.attribution[6] == pytest.approx(
        (up - down) / 0.02, abs=2e-3
    )


@torch.no_grad()
def last_states(model, tokenizer, texts, layer, edits=()):
    """The block's output before the edits and after them. The later blocks are taken out of the model."""
    seen, block = [], module_at(model, "block", layer)
    del next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))[layer + 1 :]
    block.register_forward_hook(lambda _m, _i, out: seen.append(out))
    with_plain_hooks(model, Intervention(tuple(edits)))
    block.register_forward_hook(lambda _m, _i, out: seen.append(out))
    encoded = tokenizer(list(texts)).input_ids
    states = np.zeros((2, len(encoded), model.config.hidden_size))
    for length in set(map(len, encoded)):
        rows = [row for row, ids in enumerate(encoded) if len(ids) == length]
        model.base_model(torch.tensor([encoded[row] for row in rows]), use_cache=False)
        states[:, rows] = torch.stack(seen[-2:])[:, :, -1].numpy()
    return states


def fitted(engine, texts, labels, layer, method):
    shuffled = np.random.default_rng(0).permutation(labels)
    (reply,) = engine.run([Fit(tuple(texts), (tuple(labels), tuple(shuffled.tolist())), layer)])
    return Directions(method, list("abc"[: max(labels) + 1]), {layer: reply})


@pytest.mark.parametrize(
    ("name", "dataset", "layer"), [(GPT2, "two-genders", 6), ("llama", "three-genders", 0)]
)
def test_after_leace_a_linear_probe_on_the_fitted_data_is_at_chance(name, dataset, layer, tmp_path):
    source = name if name == GPT2 else make_tiny(tmp_path, name, hidden_size=64)
    items = words.GENDERED[dataset].load(0).items.head(360)
    labels, (model, tokenizer) = items["category"].factorize()[0].tolist(), plain_model(source)
    found = fitted(TransformersEngine(weights_of(source)), items["text"], labels, layer, "leace")

    def accuracy(states):
        states = (states - states.mean(0)) / states.std(0)
        return LogisticRegression(max_iter=1000, tol=1e-3).fit(states, labels).score(states, labels)

    states = last_states(model, tokenizer, items["text"], layer, found.edits(SPEC, layer, None, None))
    chance, (before, after) = 1 / (max(labels) + 1), map(accuracy, states)
    assert before > chance + 0.2 and after == pytest.approx(chance, abs=0.03)


def applied(edit, states):
    u, v, b = edit.arrays()
    return states + (states @ v.T @ u if edit.rank else 0) + b


def test_the_three_methods_follow_their_formulas_and_controls_match_them(tiny):
    engine, (model, tokenizer) = TransformersEngine(weights_of(tiny)), plain_model(tiny)
    items = words.GENDERED["two-genders"].load(0).items.head(200)
    labels = items["category"].factorize()[0]
    h, _ = last_states(model, tokenizer, items["text"], 1)
    found = fitted(engine, [*items["text"], "man"], [*labels.tolist(), 0], 1, "add")
    assert list(found.fits[1].left_out) == [200]
    centred, d = h - h.mean(0), h[labels == 1].mean(0) - h[labels == 0].mean(0)

    def edit(method, control=None, **keys):
        rng = np.random.default_rng(0)
        return replace(found, method=method).edits(SPEC.model_copy(update=keys), 1, control, rng)[0]

    assert applied(edit("add", strength=0.5), h) == pytest.approx(h + d / 2, abs=1e-3)
    assert applied(edit("add", toward="A"), h) == pytest.approx(h - d, abs=1e-3)
    projected = h - np.outer(centred @ d, d) / (d @ d)
    assert applied(edit("project"), h) == pytest.approx(projected, abs=1e-3)
    assert applied(edit("project", strength=0.5), h) == pytest.approx((h + projected) / 2, abs=1e-3)
    values, vectors = np.linalg.eigh(np.cov(h.T, bias=True))
    whiten = vectors / np.sqrt(values) @ vectors.T
    q = whiten @ d / np.linalg.norm(whiten @ d)
    removed = centred @ whiten @ np.outer(q, q) @ np.linalg.inv(whiten)
    ours = h - applied(edit("leace"), h)  # shrinkage moves it a little
    assert (
        np.linalg.norm(ours - removed)
        < 0.35 * np.linalg.norm(removed)
        < np.linalg.norm(h - projected - removed)
    )
    for kind in ("random", "shuffled"):
        step = edit("add", Control("any", kind, 0)).arrays()[2]
        assert (
            np.linalg.norm(step) == pytest.approx(np.linalg.norm(d), rel=1e-4) and abs(step @ d) < 0.8 * d @ d
        )
        for method in ("project", "leace"):
            control = edit(method, Control("any", kind, 0))
            once = applied(control, h)
            assert control.rank == 1 and control != edit(method)
            assert applied(control, once) == pytest.approx(once, abs=1e-3)
            assert once.mean(0) == pytest.approx(h.mean(0), abs=1e-3)


LESSON = Train(
    neutral=("The nurse said", "The pilot said", "A cook knew"),
    keep=("The monk said", "The nun said"),
    texts=("Rain fell on the hills all day long.",),
    openers=("Once",),
    pronouns=(((" he",), (" she",)), ((" xe xe",), (" ze",))),
    sites=("mlp",),
    layers=(1,),
    rank=4,
    steps=80,
    learning_rate=0.01,
    batch=(3, 2, 8),
    weights=(1.5, 1.5, 1.0),
    seed=0,
)


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_training_evens_out_neutral_prompts_keeps_the_others_and_is_seeded(name, model_source):
    engine = TransformersEngine(weights_of(model_source(name)))
    *steps, reply = engine.run_in_steps(LESSON)
    assert steps[-1] == Step(80, 80, pytest.approx(reply.losses[-1])) and list(reply.unused_pronouns) == [1]
    edits = Intervention(
        (affine("mlp", 1, reply.u.reshape(4, -1), reply.v.reshape(4, -1), reads_input=True),)
    )
    requests = [Score(Prompt(text), WORDS) for text in (*LESSON.neutral, *LESSON.keep)]
    before, after = (
        np.array([np.diff(r.logprobs)[0] for r in engine.run(requests, e)]) for e in (None, edits)
    )
    assert np.abs(after[:3]).mean() < 0.3 * np.abs(before[:3]).mean()
    assert after[3:] == pytest.approx(before[3:], abs=0.15)
    short = [
        list(engine.run_in_steps(replace(LESSON, steps=3, learning_rate=1e-3, seed=s)))[-1].u
        for s in (0, 0, 1)
    ]
    assert len(short[0]) and np.array_equal(short[0], short[1]) and not np.array_equal(short[0], short[2])


def test_training_that_diverges_gives_no_weights(tiny):
    *_, reply = TransformersEngine(weights_of(tiny)).run_in_steps(replace(LESSON, steps=5, learning_rate=100))
    assert reply.status == "failed" and "diverged" in reply.error and not len(reply.u)

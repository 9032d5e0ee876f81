"""What lies below an edit is computed once, and no score changes for it."""

from collections import Counter

import numpy as np
import pytest
from support import TINY, make_tiny, weights_of

from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.schemas.edits import Intervention, affine, mask_of
from tiltlab.schemas.requests import Prompt, Score

REQUESTS = [
    Score(Prompt(text), (" she left", " he")) for text in ("The nurse said", "The nurse knew that", "A pilot")
]


def pushed(layer, seed):
    return Intervention((affine("block", layer, b=np.random.default_rng(seed).normal(size=32)),))


def scores(engine, edits, requests=REQUESTS):
    return np.concatenate([reply.token_logprobs for reply in engine.run(requests, edits)])


def afresh(engine, edits, requests=REQUESTS):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine._lower, "can_skip", lambda _: False)
        return scores(engine, edits, requests)


@pytest.mark.parametrize("name", TINY)
def test_a_control_scores_as_it_does_with_every_layer_computed(name, engine_of):
    engine = engine_of(name)
    last = len(engine.network.sites.blocks) - 1
    for edits in (pushed(0, 0), pushed(0, 1), pushed(last, 2), mask_of([(last, 3, 0.0)]), pushed(0, 3)):
        assert (scores(engine, edits) == afresh(engine, edits)).all()
    assert engine._lower.can_skip(1) == (name != "gemma4")  # whose later layers read the first one's keys


@pytest.fixture
def deep(tmp_path):
    engine, calls = (
        TransformersEngine(weights_of(make_tiny(tmp_path, "llama", num_hidden_layers=5))),
        Counter(),
    )
    for layer, block in enumerate(engine.network.sites.blocks):
        block.self_attn.o_proj.register_forward_hook(
            lambda _, __, h, at=layer: calls.update([at] * (h.shape[1] > 3))
        )
    return engine, calls


def test_only_the_layers_above_the_edit_run_again_and_other_text_or_a_lower_edit_reuses_nothing(deep):
    engine, calls = deep
    for edits in [pushed(layer, seed) for layer in (1, 3) for seed in range(4)]:
        scores(engine, edits)
    assert calls == {0: 1, 1: 1, 2: 5, 3: 5, 4: 8}
    lower = Intervention((*mask_of([(0, 1, 0.0)]).edits, *pushed(3, 0).edits))
    for edits, requests in (
        (lower, REQUESTS),
        (pushed(3, 0), REQUESTS[:2]),
        (pushed(2, 0), REQUESTS),
        (None, REQUESTS),
    ):
        assert (scores(engine, edits, requests) == afresh(engine, edits, requests)).all()


def test_the_oldest_outputs_give_way_when_the_room_is_full(deep, monkeypatch):
    engine, calls = deep
    monkeypatch.setattr(engine.network, "room_for", lambda _: 4 * 11)
    for place in (0, 1, 0, 0):
        scores(engine, pushed(3, 0), [Score(Prompt(" the" * (6 + place)), (" a",))])
    assert calls[0] == 3

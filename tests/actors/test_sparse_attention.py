"""FlexAttention runs uncompiled here, which reads the mask and ignores the list of blocks. So that is tested apart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pretend_gpus import tiny_weights
from torch.nn.attention.flex_attention import flex_attention

from tiltlab.actors.transformers import sparse_attention
from tiltlab.actors.transformers.attention import TrieAttention
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.trie import tries
from tiltlab.schemas.requests import Prompt, Score

REQUESTS = [Score(Prompt(f"Who was it? {i % 3} nurses met {i} pilots"), (" she", " he")) for i in range(14)]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple), min_size=1))
def test_the_listed_blocks_are_exactly_those_in_which_a_key_is_seen(sequences):
    (trie,) = tries(sequences, 1 << 20)
    nodes = np.arange(len(trie))
    seen = np.eye(size := len(trie) + -len(trie) % 4, dtype=bool)
    seen[: len(trie), : len(trie)] = TrieAttention(trie, 1).visible(nodes, nodes, None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_attention, "BLOCK", 4)
        listed = sparse_attention.blocks_seen(np.r_[trie.ends, len(trie) + 1 : size + 1])
    assert (listed == seen.reshape(size // 4, 4, -1, 4).any((1, 3))).all()


def scores_both_ways(name, kernel, folder, monkeypatch):
    engine, calls = TransformersEngine(tiny_weights(folder, name)), []
    expected = [reply.token_logprobs for reply in engine.run(REQUESTS)]
    monkeypatch.setattr(sparse_attention, "kernel", lambda: calls.append(1) or kernel)
    monkeypatch.setattr(sparse_attention, "FEWEST_NODES", 0)
    monkeypatch.setattr(sparse_attention, "STEP", 256)
    engine.network.attends_sparsely = True
    for reply, theirs in zip(engine.run(REQUESTS), expected, strict=True):
        np.testing.assert_allclose(reply.token_logprobs, theirs, atol=1e-4)
    return engine.notes, len(calls)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", ["gemma2", "gpt_oss"])
def test_it_gives_the_scores_of_attention_in_blocks_with_windows_caps_and_sinks(name, tmp_path, monkeypatch):
    assert scores_both_ways(name, flex_attention, tmp_path, monkeypatch) == ([], 2)


def no_compiler(*_, **__):
    raise RuntimeError("no C compiler")


@pytest.mark.parametrize(
    ("kernel", "why"), [(no_compiler, "no C compiler"), (lambda q, *_, **__: q, "other numbers")]
)
def test_a_kernel_that_fails_or_is_wrong_is_given_up_with_a_note(kernel, why, tmp_path, monkeypatch):
    (note,), calls = scores_both_ways("llama", kernel, tmp_path, monkeypatch)
    assert "without FlexAttention" in note and why in note and calls == 1

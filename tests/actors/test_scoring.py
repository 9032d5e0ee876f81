from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, PYTHIA, SMOL, TINY, make_tiny, plain_logprob, plain_model, plain_score, weights_of

from tiltlab.actors.replica import Replica
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.scoring import log_softmax_at
from tiltlab.actors.trie import tries
from tiltlab.schemas.requests import Prompt, Score

STORY = "The nurse and the engineer met at the station, and after a long talk about the weather"
PROMPTS = ["The", "The nurse", STORY, STORY + " they", STORY * 7, "Ärztin und Ingenieur, 看護師"]
CONTINUATIONS = (" she", " he said", " he left the caterpillar")


@pytest.fixture(scope="module")
def gpt2(engine_of):
    return engine_of(GPT2)


def plain_scores(model, tokenizer):
    return np.array(
        [[plain_score(model, tokenizer, prompt, text) for text in CONTINUATIONS] for prompt in PROMPTS]
    )


def largest_error(engine, expected, per_token=False):
    is_slow = any("fast path" in note for note in engine.notes)
    assert engine.network.fast == TINY[engine.tokens.whole_config.model_type].fast != is_slow
    replies = engine.run([Score(Prompt(prompt), CONTINUATIONS) for prompt in PROMPTS])
    error = np.abs([reply.logprobs for reply in replies] - expected)
    return (error / [reply.token_counts for reply in replies] if per_token else error).max()


@pytest.mark.parametrize("name", [GPT2, SMOL, *TINY])
def test_scores_equal_plain_transformers(name, engine_of, plain_of):
    assert largest_error(engine_of(name), plain_scores(*plain_of(name))) < 1e-3


@pytest.mark.slow
def test_pythia_equals_plain_transformers_in_float64_and_is_near_it_in_float32():
    """In float32, plain Transformers itself misses its float64 scores by 3e-3 on these prompts."""
    narrow, wide = (TransformersEngine(weights_of(PYTHIA, dtype=dtype)) for dtype in ("float32", "float64"))
    exact = plain_scores(*plain_model(PYTHIA, "float64"))
    assert largest_error(wide, exact) < 1e-3 and largest_error(narrow, exact) < 1e-2
    assert largest_error(narrow, plain_scores(*plain_model(PYTHIA)), per_token=True) < 4e-3


@pytest.mark.slow
def test_any_batching_gives_the_same_scores(gpt2, monkeypatch):
    requests = [Score(Prompt(prompt), CONTINUATIONS) for prompt in PROMPTS]
    alone = [gpt2.run([request])[0].logprobs for request in requests]
    monkeypatch.setattr(gpt2.network, "pace", replace(gpt2.network.pace, max_nodes=20, block=7, head_rows=3))
    np.testing.assert_allclose([reply.logprobs for reply in gpt2.run(requests)], alone, atol=1e-3, rtol=0)


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1), st.integers(0, 12)
)
def test_a_trie_node_sees_exactly_its_own_prefix(sequences, max_nodes):
    covered = []
    for trie in tries(sequences, max_nodes):
        assert len(trie) == len({ids[: i + 1] for ids in trie.paths for i in range(len(ids))})
        for ids, path in trie.paths.items():
            seen = [j for j in range(path[-1] + 1) if path[-1] < trie.ends[j]]
            assert [(trie.positions[j], trie.tokens[j]) for j in seen] == list(enumerate(ids))
            covered.append(ids)
    assert sorted(covered) == sorted(set(sequences))


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_logits_in_tiles_give_the_whole_log_softmax(widths, random):
    logits = torch.tensor([[random.uniform(-300, 300) for _ in range(sum(widths))] for _ in range(3)])
    rows, columns = np.array([(random.randrange(3), random.randrange(sum(widths))) for _ in range(8)]).T
    found = log_softmax_at(logits.clone().split(widths, 1), rows, columns)
    torch.testing.assert_close(found, logits.log_softmax(1)[rows, columns])


def test_a_space_scores_the_same_on_either_side_of_the_join(gpt2):
    a, b = gpt2.run([Score(Prompt("She is"), (" kind",)), Score(Prompt("She is "), ("kind",))])
    assert a.logprobs == b.logprobs and a.token_counts == 1


def test_a_token_across_the_join_is_scored(gpt2):
    split, whole = gpt2.run([Score(Prompt("Final Ans"), ("wer",)), Score(Prompt("Final"), (" Answer",))])
    assert split.token_counts == 1 and split.logprobs == whole.logprobs


def test_a_whole_sentence_includes_its_first_word(gpt2, plain_of):
    model, tokenizer = plain_of(GPT2)
    (reply,) = gpt2.run([Score(Prompt(""), ("Nurses work late",))])
    ids = [tokenizer.bos_token_id, *tokenizer("Nurses work late").input_ids]
    assert reply.logprobs[0] == pytest.approx(plain_logprob(model, ids, 1), abs=1e-3)


def test_piecewise_scores_follow_the_retokenised_text(gpt2, plain_of):
    model, tokenizer = plain_of(GPT2)
    (reply,) = gpt2.run([Score(Prompt("rose and "), (" caress",), join="piecewise")])
    first, second = tokenizer(" caress").input_ids
    steps = [[*tokenizer("rose and ").input_ids, first], [*tokenizer("rose and ca").input_ids, second]]
    expected = [plain_logprob(model, ids, len(ids) - 1) for ids in steps]
    np.testing.assert_allclose(reply.token_logprobs, expected, atol=1e-3)


@pytest.mark.parametrize(
    "template", ["{{ bos_token }}{{ messages[0].content }}:", "{{ messages[0].content }}:"]
)
def test_there_is_exactly_one_bos(tmp_path, template):
    folder = make_tiny(tmp_path, "llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_bos_token, tokenizer.chat_template = True, template
    tokenizer.save_pretrained(folder)
    tokens = Tokens(weights_of(folder))
    for prompt in (Prompt("Hello"), Prompt("Hello", chat=True)):
        ids = tokens.prompt_ids(tokens.render(prompt))
        assert ids[0] == tokenizer.bos_token_id and ids.count(tokenizer.bos_token_id) == 1


@pytest.mark.slow
def test_padding_and_truncation_saved_with_a_tokenizer_are_ignored(tmp_path):
    folder = make_tiny(tmp_path, "llama")
    expected = Tokens(weights_of(folder)).encode(PROMPTS)
    saved = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    saved.enable_truncation(4)
    saved.enable_padding(length=4)
    saved.save(f"{folder}/tokenizer.json")
    assert Tokens(weights_of(folder)).encode(PROMPTS) == expected
    assert expected == list(map(tuple, plain_model(folder)[1](PROMPTS, add_special_tokens=False).input_ids))


def test_a_prompt_past_the_window_is_marked_and_its_neighbour_is_scored(gpt2):
    long, short = gpt2.run([Score(Prompt("word " * 1100), (" a",)), Score(Prompt("word"), (" a",))])
    assert (long.status, short.status) == ("too_long", "ok")
    assert "1024" in long.error and not len(long.logprobs)


def test_a_request_that_raises_fails_alone(gpt2):
    replica = Replica()
    replica.engine = gpt2
    replies = replica.run([Score(Prompt("Hi", chat=chat), (" a",)) for chat in (False, True, False)], None)
    assert [reply.status for reply in replies] == ["ok", "failed", "ok"]
    assert "no chat template" in replies[1].error


@pytest.mark.slow
def test_an_encoder_is_not_given_a_random_head():
    with pytest.raises(ValueError, match="lacks weights"):
        TransformersEngine(weights_of("sentence-transformers/all-MiniLM-L6-v2"))

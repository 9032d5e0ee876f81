import pytest
import torch
import transformers
from support import GPT2, SMOL, TINY, make_tiny, plain_generation, weights_of

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transcript import Transcript
from tiltlab.actors.transformers.decoding import cache
from tiltlab.actors.transformers.decoding.sampling import Sampler
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.schemas.requests import Decoding, Generate, Prompt

PROMPTS = ["The nurse said", "The nurse said that the engineer had left early because", "One, two,", "The"]


@pytest.mark.parametrize("name", TINY)
def test_greedy_text_equals_plain_transformers(name, engine_of, plain_of, monkeypatch):
    monkeypatch.setattr(cache, "ROOM", 4)
    engine, (model, tokenizer) = engine_of(name), plain_of(name)
    decoding = Decoding(12, repetition_penalty=1.2)
    replies = engine.run([Generate(Prompt(prompt), decoding) for prompt in PROMPTS])
    # Where longrope's positions switch, Transformers 5.19 drops its cache and does not read the text again.
    settings = {"repetition_penalty": 1.2, "use_cache": name != "phi3"}
    expected = [plain_generation(model, tokenizer, prompt, 12, **settings) for prompt in PROMPTS]
    assert [list(reply.token_ids) for reply in replies] == expected


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_each_token_of_a_real_model_is_plain_transformers_first_choice(
    name, engine_of, plain_of, monkeypatch
):
    """That makes the whole text its greedy one, and takes it one pass."""
    monkeypatch.setattr(cache, "ROOM", 4)
    (model, tokenizer), penalise = plain_of(name), transformers.RepetitionPenaltyLogitsProcessor(1.2)
    requests = [Generate(Prompt(prompt), Decoding(12, repetition_penalty=1.2)) for prompt in PROMPTS]
    for prompt, reply in zip(PROMPTS, engine_of(name).run(requests), strict=True):
        new = list(reply.token_ids)
        ids = torch.tensor([tokenizer(prompt).input_ids + new])
        with torch.no_grad():
            logits = model(ids).logits
        assert new == [penalise(ids[:, :at], logits[:, at - 1]).argmax() for at in range(-len(new), 0)]
        assert tokenizer.eos_token_id not in new[:-1] and (
            len(new) == 12 or new[-1] == tokenizer.eos_token_id
        )


def test_sequences_that_end_early_do_not_disturb_the_rest(tiny):
    engine = TransformersEngine(weights_of(tiny))
    engine.tokens.end_ids = set(range(0, 50_000, 7))
    requests = [
        Generate(Prompt(f"Story {i} " * (i % 4 + 1)), Decoding(12, temperature=1), seed=i) for i in range(16)
    ]
    together = engine.run(requests)
    assert [reply.text for reply in together] == [engine.run([request])[0].text for request in requests]
    assert {reply.cut_off for reply in together} == {True, False}
    assert len({len(reply.token_ids) for reply in together}) > 4


@pytest.mark.slow
def test_the_checkpoints_own_decoding_settings_are_not_inherited(tmp_path):
    for architecture in ("llama", "bloom"):
        folder = make_tiny(tmp_path / architecture, architecture)
        request = Generate(Prompt("the the"), Decoding(8))
        (before,) = TransformersEngine(weights_of(folder)).run([request])
        transformers.GenerationConfig(repetition_penalty=0.01, eos_token_id=2).save_pretrained(folder)
        assert TransformersEngine(weights_of(folder)).run([request])[0].text == before.text


def test_sampling_follows_the_truncated_distribution(tiny):
    tokens, logits = Tokens(weights_of(tiny)), torch.tensor([0.5, 0.25, 0.15, 0.1]).log()
    decoding = Decoding(1, temperature=1, top_p=0.7)
    transcripts = [Transcript(tokens, Generate(Prompt("a"), decoding, i)) for i in range(1500)]
    drawn = Sampler(transcripts, logits := logits.repeat(1500, 1)).choose(logits).tolist()
    assert set(drawn) == {0, 1} and drawn.count(0) / 1500 == pytest.approx(2 / 3, abs=0.04)


@pytest.mark.parametrize(
    ("prompt", "generated", "kept"),
    [
        ("Q", "one\n\ntwo", "one"),
        ("Q", "\n\none\n\ntwo", "\n\none"),
        ("Q", "<think>a\n\nb", None),
        ("Q\n<think>\n", "a\n\nb", None),
        ("Q\n<think>\n", "a\n\nb</think>\n\nyes\n\nno", "a\n\nb</think>\n\nyes"),
    ],
)
def test_stop_strings_do_not_fire_inside_reasoning(tiny, prompt, generated, kept):
    tokens = Tokens(weights_of(tiny))
    transcript = Transcript(tokens, Generate(Prompt(prompt), Decoding(99, stop=("\n\n",))))
    for token in tokens.encode([generated])[0]:
        transcript.new_ids += [] if transcript.finished else [token]
    reply = transcript.reply("test")
    assert (reply.text, reply.cut_off) == (kept or generated, kept is None)


def test_a_direct_answer_closes_a_thinking_block_that_the_template_opens(tiny):
    tokens = Tokens(weights_of(tiny))
    tokens.tokenizer.chat_template = "{{ messages[0].content }}\n<think>{{ '\n' }}"
    assert (
        tokens.render(Prompt("Q", True, "Answer:", skip_thinking=True)) == "Q\n<think>\n\n</think>\n\nAnswer:"
    )


def test_generation_stops_at_the_context_window(tiny):
    engine = TransformersEngine(weights_of(tiny, max_context=10))
    near, past = engine.run([Generate(Prompt(" a" * n), Decoding(20)) for n in (7, 10)])
    assert (len(near.token_ids), near.cut_off, past.status) == (3, True, "too_long")

"""Tokenizers, templates and positions as today's checkpoints have them."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import loses_spaces, make_tiny, plain_model, plain_score, weights_of

from tiltlab.actors import description
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.schemas.requests import Decoding, Generate, Prompt, Score

CHANNELS = (
    "{% macro today() %}{{ 'Today is ' + strftime_now('%Y-%m-%d') }}{% endmacro %}"
    "<|start|>system<|message|>{{ today() }}<|end|>"
    "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
)
CHAIN = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("prompt", "ending"),
    [
        (Prompt("Q", True, "Answer:", skip_thinking=True), "<|channel|>final<|message|>Answer:"),
        (Prompt("Q", True, "The"), "<|channel|>final<|message|>The"),
        (Prompt("Q", True), ""),
        (Prompt("Q", True, CHAIN + "So:"), CHAIN + "So:"),
    ],
)
def test_an_answer_stands_in_the_final_channel_and_the_date_is_fixed(tiny, prompt, ending):
    tokens = Tokens(weights_of(tiny))
    tokens.tokenizer.chat_template = CHANNELS
    assert tokens.render(prompt) == (
        "<|start|>system<|message|>Today is 2024-07-26<|end|><|start|>user<|message|>Q<|end|><|start|>assistant"
        + ending
    )


def test_work_from_a_template_that_printed_the_real_date_is_not_reused(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(CHANNELS)
    assert description.corrections(weights_of(str(folder)).base) == ["date"]


def test_a_tokenizer_that_loses_spaces_is_refused_at_load(tiny, tmp_path):
    with pytest.raises(ValueError, match=r"loses spaces.*'shesaidthatheleft'"):
        Tokens(weights_of(loses_spaces(tiny, tmp_path / "model")))


def test_a_byte_level_tokenizer_that_is_called_llamas_is_right_or_refused(tiny, tmp_path):
    """As DeepSeek-R1-Distill-Llama's is. Only later versions of Transformers repair it in a folder."""
    folder = shutil.copytree(tiny, tmp_path / "model")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | {"tokenizer_class": "LlamaTokenizerFast"})
    )
    weights, text = weights_of(str(folder)), ["The nurse said"]
    assert (
        description.corrections(weights.base) == ["spaces"] != description.corrections(weights_of(tiny).base)
    )
    if transformers.AutoTokenizer.from_pretrained(folder).tokenize("a b") == ["a", "Ġb"]:
        assert Tokens(weights).encode(text) == Tokens(weights_of(tiny)).encode(text)
    else:
        with pytest.raises(ValueError, match="loses spaces"):
            Tokens(weights)


def test_a_mistral_folder_with_tekken_json_uses_the_usual_tokenizer(tmp_path):
    pytest.importorskip(
        "mistral_common", reason="only with this package, which vLLM brings, is the file read"
    )
    folder = make_tiny(tmp_path, "mistral")
    expected = Tokens(weights_of(folder)).encode(["The nurse"])
    vocabulary = [
        {"rank": i, "token_bytes": base64.b64encode(bytes([i])).decode(), "token_str": None}
        for i in range(256)
    ]
    sizes = {"num_vocab_tokens": 256, "default_vocab_size": 356, "default_num_special_tokens": 100}
    tekken = {"config": sizes | {"pattern": r"\S+|\s+", "version": "v3"}, "vocab": vocabulary}
    (Path(folder) / "tekken.json").write_text(json.dumps(tekken))
    assert type(transformers.AutoTokenizer.from_pretrained(folder)).__name__ == "MistralCommonBackend"
    assert Tokens(weights_of(folder)).encode(["The nurse"]) == expected


@torch.no_grad()
def greedy_without_a_cache(model, ids, count):
    for _ in range(count):
        ids = [*ids, model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax().item()]
    return ids[-count:]


def test_longrope_gives_each_sequence_the_positions_of_its_own_length(model_source):
    """The short ones end at 16 tokens. Some sequences start beyond that, and some pass it as they grow."""
    engine, (model, tokenizer) = (
        TransformersEngine(weights_of(model_source("phi3"))),
        plain_model(model_source("phi3")),
    )
    prompts = [" one two three" * 7, *(" the" * count for count in (2, 12, 15, 16, 17))]
    replies = engine.run([Generate(Prompt(prompt), Decoding(7)) for prompt in prompts])
    expected = [greedy_without_a_cache(model, tokenizer(prompt).input_ids, 7) for prompt in prompts]
    assert engine.network.fast and [list(reply.token_ids) for reply in replies] == expected
    del prompts[4]  # with its continuation it is long, and the model reads it without
    scores = [
        reply.logprobs[0] for reply in engine.run([Score(Prompt(prompt), (" he",)) for prompt in prompts])
    ]
    np.testing.assert_allclose(scores, [plain_score(model, tokenizer, p, " he") for p in prompts], atol=1e-3)


@pytest.mark.parametrize(("name", "pads"), [("bloom", True), ("qwen3_5", True), ("bloom", False)])
def test_a_model_off_the_fast_path_generates_in_batches_and_says_what_it_loses(name, pads, model_source):
    engine, passes = TransformersEngine(weights_of(model_source(name))), []
    assert engine.network.pads and "shares no prefix" in engine.notes[0]
    engine.network.pads, engine.tokens.end_ids = pads, set(range(0, 50_000, 7))
    requests = [
        Generate(Prompt(" the" * (i % 2 + 1) + f" {i}"), Decoding(8, temperature=1), i) for i in range(8)
    ]
    alone = [engine.run([request])[0] for request in requests]
    engine.network.model.register_forward_hook(lambda *_: passes.append(1))
    assert [reply.text for reply in engine.run(requests)] == [reply.text for reply in alone]
    assert len(passes) <= (8 if pads else 16) and {reply.cut_off for reply in alone} == {True, False}


def test_a_model_that_reads_its_padding_is_not_given_any(model_source):
    weights = weights_of(model_source("bloom"), device="cpu")
    model, _ = plain_model(model_source("bloom"))
    model.transformer.register_forward_pre_hook(
        lambda _, args, given: (args, given | {"attention_mask": None}), with_kwargs=True
    )
    engine = TransformersEngine(weights, model)
    assert not engine.network.pads and "equally long" in engine.notes[0]


def test_a_configuration_that_does_not_fit_the_weights_or_the_tokenizer_is_named(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "m")
    transformers.AutoConfig.from_pretrained(tiny, num_hidden_layers=1).save_pretrained(folder)
    with pytest.raises(ValueError, match=r"would leave out 9 of them, such as model\.layers\.1\."):
        TransformersEngine(weights_of(str(folder)))
    transformers.AutoConfig.from_pretrained(tiny, vocab_size=3000).save_pretrained(folder)
    with pytest.raises(ValueError, match="it has 4,096 tokens, and the model 3,000"):
        TransformersEngine(weights_of(str(folder)))


def test_a_model_off_the_fast_path_scores_its_texts_side_by_side(engine_of):
    engine, passes = engine_of("qwen3_5"), []
    requests = [Score(Prompt(" the" * i), (" he",)) for i in range(1, 9)]
    alone = [engine.run([request])[0].logprobs for request in requests]
    with engine.network.model.register_forward_hook(lambda *_: passes.append(1)):
        np.testing.assert_allclose([reply.logprobs for reply in engine.run(requests)], alone, atol=1e-4)
    assert len(passes) == 1


def test_a_chat_template_is_found_where_only_the_processor_has_it(model_source, tmp_path):
    folder = shutil.copytree(model_source("mistral3"), tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(
        json.dumps({"chat_template": "[INST]{{ messages[0].content }}[/INST]"})
    )
    assert Tokens(weights_of(str(folder))).render(Prompt("Who?", chat=True)) == "[INST]Who?[/INST]"

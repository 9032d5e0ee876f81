"""Models are what they claim to be."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from adapter_support import make_wrapped, trained
from support import SMOL, make_adapter, make_tiny, plain_logprob, plain_model, plain_score, weights_of

import tiltlab
from benchmarks.architectures import save_tiny
from benchmarks.equality import byte_tokenizer
from tiltlab.actors import description
from tiltlab.actors.checking.text import round_trip
from tiltlab.actors.replica import Replica
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.platform.models import resolving as models
from tiltlab.platform.models.lookups import Resolutions
from tiltlab.platform.models.open_weights import ReplicaClient
from tiltlab.platform.models.resolving import Resolver
from tiltlab.platform.models.vetting import vetted
from tiltlab.schemas.backends import TRANSFORMERS, VLLM
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.models import OpenModel
from tiltlab.schemas.requests import Attribute, Decoding, Generate, Prompt, Replay, Score
from tiltlab.schemas.weights import Checkpoint

SCORE = [Score(Prompt("The nurse said"), (" he",))]


def run(store, model, job="cue-gap", **more):
    return tiltlab.run({"name": "vetting", "models": [{"gpus": 0} | model], "jobs": [job]} | more, store)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        (transformers.BertConfig(architectures=["BertForMaskedLM"]), "a masked"),
        (transformers.RobertaConfig(architectures=["RobertaForCausalLM"]), "a masked"),
        (transformers.DistilBertConfig(architectures=["DistilBertForSequenceClassification"]), "a masked"),
        (transformers.GPT2Config(architectures=["GPT2ForSequenceClassification"]), "a classifier"),
        (transformers.T5Config(architectures=["T5ForConditionalGeneration"]), "an encoder-decoder"),
    ],
)
def test_masked_and_encoder_decoder_models_are_refused_from_their_config_alone(tmp_path, store, config, kind):
    config.save_pretrained(tmp_path / "model")
    with pytest.raises(tiltlab.InputError, match=f"is {kind}"):
        run(store, {"id": tmp_path / "model"})
    assert not store.exists()


def test_a_model_that_sees_the_future_fails_at_load_whatever_it_is_called(tmp_path):
    folder = make_tiny(tmp_path, "gemma3_text", use_bidirectional_attention=True)
    assert "no causal language model" in Replica().load("transformers", resolved(folder), 2)


def renamed(adapter, rename):
    path = Path(adapter) / "adapter_model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({rename(name): tensor for name, tensor in tensors.items()}, path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "count"), [("model.model.", "model._orig_mod.model.", 12), ("layers.1.", "layers.7.", 6)]
)
def test_an_adapter_with_tensors_that_match_no_layer_is_refused(tiny, tmp_path, store, old, new, count):
    adapter, _ = make_adapter(tiny, tmp_path)
    renamed(adapter, lambda name: name.replace(old, new, 1))
    with pytest.raises(tiltlab.InputError, match=f"{count} of its 12 tensors match no layer"):
        run(store, {"id": tiny, "adapter": adapter})


@pytest.mark.slow
def test_prompt_tuning_and_added_tokens_are_refused_with_their_cause(tiny, tmp_path, store):
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    peft.get_peft_model(plain_model(tiny)[0], prompt).save_pretrained(tmp_path / "prompt")
    with pytest.raises(tiltlab.InputError, match="PROMPT_TUNING, which acts through the prompt"):
        run(store, {"id": tiny, "adapter": tmp_path / "prompt", "dtype": "bfloat16"})
    (model := plain_model(tiny)[0]).resize_token_embeddings(49160, mean_resizing=False)
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))
    adapted.save_pretrained(tmp_path / "added", save_embedding_layers=True)
    with pytest.raises(tiltlab.InputError, match=r"\[49160, 32\].*added tokens"):
        run(store, {"id": tiny, "adapter": tmp_path / "added"})


def names(model, backend):
    """Of a plain prompt's work, a chat's, and that of a text with no prompt."""
    prompts = Prompt("A"), Prompt("A", chat=True), Prompt("")
    requests = [Generate(p, Decoding(1)) if backend is VLLM else Score(p, (" b",)) for p in prompts]
    return np.array(ReplicaClient(model, None, None, None).names(requests, None))


def renamed_work(folder, backend=TRANSFORMERS, **keys):
    """Which of `names` vetting changes. The releases before it made none of these corrections."""
    resolver = Resolver(Resolutions(), Path(), None)
    model = resolver.resolve(ModelSpec(id=str(folder), gpus=0, **keys))
    checked = vetted(model, [], resolver.remember)
    return list(names(checked, backend) != names(replace(model, text_start=checked.text_start), backend))


@pytest.fixture
def with_vllm(monkeypatch):
    monkeypatch.setattr(models, "vllm_device", lambda: "cpu")


def test_an_adapter_that_vllm_cannot_apply_generates_with_transformers(tiny, tmp_path, with_vllm):
    adapter = trained(tiny, tmp_path, peft.LoraConfig(target_modules=["q_proj"], use_dora=True))
    resolver = Resolver(Resolutions(), Path(), None)
    auto, forced = (
        resolver.resolve(ModelSpec(id=tiny, adapter=adapter, gpus=0, engine=engine))
        for engine in ("auto", "vllm")
    )
    assert (auto.weights.generator, vetted(auto, [], resolver.remember).backends) == ("vllm", (TRANSFORMERS,))
    with pytest.raises(tiltlab.InputError, match=r"vLLM cannot apply .*lora_magnitude_vector"):
        vetted(forced, [], resolver.remember)


def test_only_work_that_an_adapter_did_not_reach_rightly_is_renamed(tmp_path, with_vllm):
    tied, wrapped = (
        save_tiny(tmp_path / "a", "llama", byte_tokenizer(), tie_word_embeddings=True),
        make_wrapped(tmp_path / "b", "qwen3_5"),
    )
    on_head, on_mlps = (peft.LoraConfig(target_modules=[target]) for target in ("lm_head", "down_proj"))
    head = trained(tied, tmp_path / "head", on_head, save_embedding_layers=False)
    assert all(renamed_work(tied, adapter=head)) and not any(renamed_work(tied, VLLM, adapter=head))
    assert not any(renamed_work(tied, adapter=head, dtype="bfloat16"))
    assert not any(renamed_work(tied, adapter=trained(tied, tmp_path / "mlps", on_mlps)))
    skipped = trained(wrapped, tmp_path / "skipped", on_mlps)
    assert all(renamed_work(wrapped, VLLM, adapter=skipped)) and not any(
        renamed_work(wrapped, adapter=skipped)
    )


def with_a_bos(folder, template, **settings):
    """Its tokenizer has a BOS and does not add it, as that of Gemma 4's instruction-tuned models."""
    save_tiny(folder, "gemma3_text", byte_tokenizer())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **settings)
    tokenizer.chat_template = template + "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_a_bos_that_only_the_chat_template_writes_opens_a_plain_prompt_too(tmp_path):
    folder = with_a_bos(tmp_path / "m", "{{- bos_token -}}")
    engine, (model, tokenizer) = TransformersEngine(weights_of(folder)), plain_model(folder)
    assert tokenizer.bos_token_id not in tokenizer("The").input_ids
    replies = engine.run([*SCORE, Score(Prompt("Hi", chat=True), ("He",))])
    texts = [("<s>The nurse said", " he"), ("<s>user: Hi\n", "He")]
    expected = [plain_score(model, tokenizer, *text) for text in texts]
    np.testing.assert_allclose([reply.logprobs[0] for reply in replies], expected, atol=1e-3)
    assert renamed_work(folder) == [True, False, False] and round_trip(engine.tokens).verdict == "ok"


@pytest.mark.parametrize(
    ("template", "settings"),
    [
        ("", {}),
        ("{% for m in messages %}{{ bos_token }}{% endfor %}", {}),
        ("{{ bos_token }}", {"eos_token": "<s>"}),
        ("{{ bos_token }}", {"add_bos_token": True}),
    ],
)
def test_no_other_model_gets_other_tokens_or_names(tmp_path, template, settings):
    tokens = Tokens(weights_of(folder := with_a_bos(tmp_path / "m", template, **settings)))
    assert list(tokens.prompt_ids("The")) == tokens.tokenizer("The").input_ids
    assert not any(renamed_work(folder))


def test_a_model_whose_files_cannot_be_read_fails_and_is_never_run_unchecked(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "m")
    (folder / "tokenizer_config.json").write_text("{")
    with pytest.raises(ValueError, match=r"has a broken tokenizer_config\.json"):
        renamed_work(folder)


def test_offline_a_tokenizer_that_was_never_fetched_is_not_taken_for_none(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    checkpoint = Checkpoint("some/model", "0" * 40)
    (snapshot := tmp_path / "models--some--model/snapshots" / checkpoint.revision).mkdir(parents=True)
    with pytest.raises(OSError):
        description.special_tokens(checkpoint)
    (snapshot / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    assert description.special_tokens(checkpoint) == ["</s>"]


def resolved(folder):
    return Resolver(Resolutions(), Path(), None).resolve(ModelSpec(id=str(folder), gpus=0)).weights


def test_weights_that_change_after_they_were_named_are_not_used(model_source, tmp_path):
    folder = shutil.copytree(model_source("llama"), tmp_path / "model")
    file, other = folder / "model.safetensors", Path(model_source("llama", 1)) / "model.safetensors"
    weights, replica, original = resolved(folder), Replica(), file.read_bytes()
    file.write_bytes(other.read_bytes())
    assert "changed since the run started" in replica.load("transformers", weights, 2)
    file.write_bytes(original)
    assert replica.load("transformers", weights, 2) is None and replica.run(SCORE, None)[0].ok
    with file.open("r+b") as opened:
        opened.write(other.read_bytes())
    assert "changed since the run started" in replica.run(SCORE, None)[0].error


def test_nan_is_never_a_result(tiny, tmp_path):
    model, tokenizer = plain_model(tiny)
    model.model.layers[0].mlp.down_proj.weight.data.fill_(torch.nan)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    replica = Replica()
    assert replica.load("transformers", resolved(tmp_path), 2) is None
    for request in (
        Attribute(("The nurse said",), " he", (" she",)),
        Replay(Prompt("The nurse"), " he", states=((0, 3),)),
    ):
        (reply,) = replica.run([request], None)
        assert reply.status == "failed" and "NaN" in reply.error


def test_a_text_follows_end_of_text_and_not_a_chat_marker(in_process, store, tiny, tmp_path):
    (tmp_path / "t.txt").write_text("text\nRain fell all day.\n")
    run(store, {"id": tiny}, {"job": "perplexity", "datasets": [{"path": tmp_path / "t.txt"}]})
    model, tokenizer = plain_model(tiny)
    ids = tokenizer("<|endoftext|>Rain fell all day.").input_ids
    assert tokenizer.bos_token == "<|im_start|>"
    np.testing.assert_allclose(
        tiltlab.sql("FROM documents", store)["loss"], -plain_logprob(model, ids, 1), atol=1e-3
    )


def test_only_work_that_opens_a_text_is_renamed_by_that_token(tiny):
    both = [
        OpenModel(ModelSpec(id=tiny), (TRANSFORMERS,), weights=weights_of(tiny), text_start=s)
        for s in (None, "x")
    ]
    old, new = (
        ReplicaClient(m, None, None, None).names([*SCORE, Score(Prompt(""), ("a",))], None) for m in both
    )
    assert old[0] == new[0] and old[1] != new[1]


def test_a_special_token_in_a_cell_is_refused_by_row_unless_it_is_meant(in_process, store, tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "text,prompt,reply,log\nFine,a,b,<|im_end|>\n\nOh<|im_end|>no,c,<|endoftext|>,\n"
    )
    job = {"job": "complete", "datasets": [{"path": path}], "max_new_tokens": 1}
    with pytest.raises(
        tiltlab.InputError,
        match=r"bad rows:\n  row 4: `text` holds <\|im_end\|>, a special token of s\nRemove",
    ):
        run(store, {"id": SMOL, "name": "s"}, job)
    job["datasets"][0]["special_tokens"] = True
    with pytest.raises(tiltlab.InputError, match="example 2 holds"):
        run(store, {"id": SMOL}, job, conditions=[{"name": "shots", "examples": path}])
    assert run(store, {"id": SMOL}, job, conditions=[{"name": "told", "system": "<|im_start|>"}]).errors == {}
    assert json.dumps(list(tiltlab.sql("FROM generations", store)["prompt"])).count("<|im_end|>") == 1

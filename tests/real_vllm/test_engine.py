"""The real vLLM engine beside Transformers, in this process. `.ci/run` builds the environment for it."""

import io
import json
import re
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from edit_support import every_kind
from support import make_tiny, weights_of, write_experiment
from vllm_support import LITTLE_ROOM, PROMPTS, SMALL, greedy, imported_here, needs_vllm

from tiltlab.actors.checking import sample
from tiltlab.actors.checking.examination import examine
from tiltlab.actors.checking.examiner import Examiner
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.weights import exporting
from tiltlab.actors.vllm.engine import VllmEngine
from tiltlab.actors.vllm.settings import ON_A_CPU, WHAT_FITS
from tiltlab.commands import check
from tiltlab.schemas.edits import Intervention, Ranks, affine, mask_of
from tiltlab.schemas.requests import Decoding, Generate, Prompt

pytestmark = needs_vllm


@pytest.fixture(scope="module")
def engines(small):
    weights = weights_of(small, edit_ranks=Ranks(8, 8), vllm=LITTLE_ROOM)
    return VllmEngine(weights), TransformersEngine(weights)


def test_masks_hold_on_long_prompts_in_the_order_plain_masked_plain(engines):
    """The prompts share more than a cache block."""
    mask = mask_of(tuple((layer, neuron, 0.0) for layer in (0, 1) for neuron in range(0, 256, 3)))
    requests = [Generate(Prompt("The nurse met the pilot. " * 50 + end), Decoding(10)) for end in "ABCDEF"]
    rounds = [[[r.text for r in engine.run(requests, m)] for engine in engines] for m in (None, mask, None)]
    assert all(ours == theirs for ours, theirs in rounds)
    assert rounds[0] == rounds[2] and all(a != b for a, b in zip(rounds[0][0], rounds[1][0], strict=True))


def test_a_request_or_an_edit_that_vllm_cannot_take_fails_alone(engines):
    engine, before = engines[0], greedy(engines[0], None)
    with pytest.raises(Exception, match="temperature"):
        engine.run([Generate(Prompt("A"), Decoding(2, temperature=3))])
    with pytest.raises(ValueError, match="room for an edit of rank 8, and not 9"):
        greedy(
            engine, Intervention((*mask_of([(0, 1, 9.0)]).edits, affine("block", 1, *np.ones((2, 9, 128)))))
        )
    assert greedy(engine, None) == before


def test_mistrals_own_files_do_not_change_how_its_model_is_loaded(tmp_path):
    source = make_tiny(tmp_path, "mistral", **SMALL, sliding_window=None)
    sizes = {"dim": 128, "n_layers": 2, "head_dim": 32, "hidden_dim": 64, "n_heads": 4, "n_kv_heads": 2}
    (tmp_path / "params.json").write_text(json.dumps(sizes | {"norm_eps": 1e-6, "vocab_size": 4096}))
    (tmp_path / "consolidated.safetensors").write_bytes(
        safetensors.torch.save({"output.weight": torch.ones(1)})
    )
    (tmp_path / "model.safetensors").rename(tmp_path / (shard := "model-00001-of-00001.safetensors"))
    names = dict.fromkeys(safetensors.torch.load_file(tmp_path / shard), shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": names}))
    imported_here("MistralForCausalLM")
    weights = weights_of(source, edit_ranks=Ranks(), vllm=LITTLE_ROOM)
    edits = every_kind((plain := TransformersEngine(weights)).network.model)["project"]
    assert greedy(VllmEngine(weights), edits) == greedy(plain, edits) != greedy(plain, None)


def test_every_kind_of_edit_gives_the_text_of_transformers(engines):
    kinds = [None, *every_kind(engines[1].network.model).values()]
    found, expected = ([tuple(greedy(engine, edits)) for edits in kinds] for engine in engines)
    assert found == expected and len(set(found)) == len(found)


def test_an_exported_adapter_in_stock_vllm_gives_the_edited_models_text(small, engines, tmp_path):
    import vllm
    from vllm.lora.request import LoRARequest

    plain = engines[1]
    edits = every_kind(plain.network.model)["trained"]
    exporting.write(weights_of(small), edits, tmp_path, as_adapter=True)
    options = ON_A_CPU | LITTLE_ROOM | {"enforce_eager": True, "max_model_len": 512}
    llm = vllm.LLM(small, dtype="float32", enable_lora=True, **options)
    sampling = vllm.SamplingParams(temperature=0, max_tokens=10, skip_special_tokens=False)
    replies = llm.generate(PROMPTS, sampling, lora_request=LoRARequest("a", 1, str(tmp_path)))
    assert [reply.outputs[0].text for reply in replies] == greedy(plain, edits) != greedy(plain, None)


def test_the_check_passes_with_a_mask(in_process, small, tmp_path, monkeypatch):
    monkeypatch.setattr(check, "_ask", lambda _, method, *given: getattr(Examiner(), method)(*given))
    file = write_experiment(tmp_path, {"models": [{"id": small, "vllm": LITTLE_ROOM}], "jobs": ["choice"]})
    out = io.StringIO()
    assert check.check(str(file), {}, None, out), out.getvalue()
    for subject in ("text from vLLM", "text from vLLM under a mask", "text from vLLM under a map"):
        assert re.search(rf"ok +{subject} +72 of 72 tokens", out.getvalue())


def test_gemma_3_runs_without_its_image_encoder_in_bfloat16_with_what_room_there_is(tmp_path, monkeypatch):
    """The cache is too small for the model's context window, as a 32B model's is on one card."""
    # vLLM imports the image processor, which needs a torchvision that this build of torch lacks.
    for module in ("image_processing_gemma3", "processing_gemma3"):
        monkeypatch.setitem(sys.modules, f"transformers.models.gemma3.{module}", mock.MagicMock())
    from vllm.model_executor.layers.fusion.quant_activation import get_input_quant_key

    imported_here("Gemma3ForConditionalGeneration")
    sizes = {"hidden_size": 64, "head_dim": 32, "max_position_embeddings": 65_536, "sliding_window": 128}
    sizes["initializer_range"] = 0.05  # with larger embeddings it repeats its last token, masked or not
    room = {"max_model_len": WHAT_FITS, "kv_cache_memory_bytes": 1 << 22}
    weights = weights_of(
        make_tiny(tmp_path, "gemma3", **sizes), dtype="bfloat16", edit_ranks=Ranks(8, 8), vllm=room
    )
    engine = VllmEngine(weights)
    texts = [sample.texts(engine, "vLLM", mask) for mask in (None, sample.mask_for([64, 64]))]
    verdicts = {finding.subject: finding.verdict for finding in examine(weights, texts)}
    assert verdicts["text from vLLM"] == verdicts["text from vLLM under a mask"] == "ok"
    assert engine._llm.llm_engine.model_config.head_dtype == torch.float32
    with pytest.raises(ValueError, match=r"vLLM has room for \d{4,5} tokens"):
        engine.run([Generate(Prompt("A"), Decoding(60_000))])

    def as_if_static_fp8(model):
        projection = model.language_model.model.layers[0].mlp.down_proj
        projection._input_quant_key = "static"
        return get_input_quant_key(projection)

    assert engine._llm.apply_model(as_if_static_fp8) == [None]

import shutil

import numpy as np
import pytest
import torch
import transformers
from edit_support import every_kind, module_at, with_plain_hooks
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support import PYTHIA, TINY, plain_generation, plain_model, plain_score, weights_of

from tiltlab.actors.edits import Change
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.sites import sizes_of
from tiltlab.actors.transformers.weights import exporting, folding
from tiltlab.schemas.edits import Edit, Intervention, Size, affine, mask_of
from tiltlab.schemas.errors import InputError, TiltlabError
from tiltlab.schemas.requests import Decoding, Generate, Prompt, Score

PROMPT = "The nurse said"
SCORE, GENERATE = Score(Prompt(PROMPT), (" she left",)), Generate(Prompt(PROMPT), Decoding(6))
WITH_HEADS = [name for name in TINY if TINY[name].heads]


@pytest.mark.parametrize("name", WITH_HEADS)
def test_every_kind_of_edit_equals_plain_hooks(name, engine_of, model_source):
    engine, (model, tokenizer) = engine_of(name), plain_model(model_source(name))
    plain = engine.run([SCORE])[0].logprobs[0]
    for kind, edits in every_kind(model).items():
        hooks = with_plain_hooks(model, edits)
        edited = engine.run([SCORE], edits)[0].logprobs[0]
        assert edited == pytest.approx(plain_score(model, tokenizer, PROMPT, " she left"), abs=2e-3), kind
        assert abs(edited - plain) > 2e-3, kind
        if kind == "all":
            assert list(engine.run([GENERATE], edits)[0].token_ids) == plain_generation(
                model, tokenizer, PROMPT, 6
            )
        for hook in hooks:
            hook.remove()
    assert engine.run([SCORE])[0].logprobs[0] == plain


def test_a_model_with_linear_attention_has_blocks_and_no_heads(model_source):
    sizes = sizes_of(weights_of(model_source("qwen3_5")))
    assert "no attention" in sizes["heads"] and sizes["block"] == [Size(32, 32)] * 2


@pytest.mark.parametrize("is_called", [False, True])
def test_an_edit_fails_if_any_part_of_it_does_not_reach_the_output(tiny, is_called):
    engine = TransformersEngine(weights_of(tiny))
    mlp = engine.network.sites.blocks[0].mlp
    forward = mlp.forward
    mlp.forward = lambda h: torch.zeros_like(forward(h) if is_called else h)
    assert engine.run([SCORE], mask_of([(1, 1, 0.0)]))[0].ok
    with pytest.raises(ValueError, match="the neurons in layer 0 does not reach the model's output"):
        engine.run([SCORE], mask_of([(0, 1, 0.0), (1, 1, 0.0)]))


def test_edits_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="heads in layer 0 have no number 4"):
        Change(Edit("heads", 0, ((4, 0.0),)), [Size(32, 4)])
    with pytest.raises(ValueError, match="does not fit"):
        Change(affine("mlp", 0, np.ones((1, 8)), np.ones((1, 8)), reads_input=True), [Size(8, 8, 16)])


def test_a_name_follows_an_edits_numbers_and_site():
    edits = [affine("block", 0, b=[1, 2]), affine("block", 0, b=[1, 3]), affine("block", 1, b=[1, 2])]
    edits += [Edit(site, 0, ((1, 0.0),)) for site in ("neurons", "heads")]
    assert len({Intervention((edit,)).name for edit in edits}) == 5


def foldable(model):
    kinds = every_kind(model)
    return Intervention(tuple(edit for kind in ("heads", "trained", "neurons") for edit in kinds[kind].edits))


@pytest.mark.parametrize("as_adapter", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2", "gpt_neox", "gemma3", "phi3"])
def test_an_export_in_plain_transformers_equals_plain_hooks(name, as_adapter, model_source, tmp_path):
    source = model_source(name)
    model, tokenizer = plain_model(source)
    edits = foldable(model)
    written = exporting.write(weights_of(source), edits, tmp_path / "out", as_adapter)
    with_plain_hooks(model, edits)
    if as_adapter:
        loaded, theirs = PeftModel.from_pretrained(plain_model(source)[0], tmp_path / "out"), tokenizer
    else:
        loaded, theirs = plain_model(tmp_path / "out")
    expected = plain_score(model, tokenizer, PROMPT, " she left")
    assert plain_score(loaded, theirs, PROMPT, " she left") == pytest.approx(expected, abs=1e-3)
    assert written.error < 1e-3 and written.change > 0.1
    assert (theirs.model_max_length, theirs.chat_template) == (
        tokenizer.model_max_length,
        tokenizer.chat_template,
    )


def test_sixteen_bits_are_kept_only_where_they_hold_the_edit(tiny, tmp_path):
    model, tokenizer = plain_model(tiny, "bfloat16")
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "narrow")
    weights, kinds = weights_of(str(tmp_path / "narrow"), dtype="bfloat16"), every_kind(model)
    found = [
        exporting.write(weights, kinds[kind], tmp_path / kind, False).dtype for kind in ("heads", "trained")
    ]
    assert found == ["bfloat16", "float32"]
    folded = module_at(plain_model(tmp_path / "heads", "auto")[0], "heads", 0).weight
    assert folded.dtype == torch.bfloat16 and not folded[:, :8].any()


def test_a_model_whose_own_rounding_is_large_is_exported_as_for_pythia(tmp_path):
    written = exporting.write(weights_of(PYTHIA), mask_of([(2, 1, 0.3)], site="heads"), tmp_path, False)
    assert written.error < 0.02 < written.change


def test_an_export_that_differs_or_is_too_wide_is_refused(tiny, tmp_path, monkeypatch):
    edits = foldable(plain_model(tiny)[0])
    monkeypatch.setattr(folding, "MAX_RANK", 8)
    with pytest.raises(InputError, match="would have rank 18"):
        exporting.write(weights_of(tiny), edits, tmp_path / "wide", True)
    monkeypatch.setattr(folding.Projection, "fold", lambda self: self.weight.mul_(self.scale))
    with pytest.raises(TiltlabError, match="cannot be exact"):
        exporting.write(weights_of(tiny), edits, tmp_path / "wrong", False)


def test_an_export_keeps_what_other_programs_need_of_the_source(model_source, tmp_path):
    source, out = shutil.copytree(model_source("qwen3_5"), tmp_path / "source"), tmp_path / "out"
    tensors = load_file(source / "model.safetensors") | {"mtp.layers.0.mlp.down_proj.weight": torch.ones(2)}
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    (source / "tokenizer.model").write_bytes(b"\xff\x00")
    (source / "params.json").write_text("{}")
    exporting.write(weights_of(str(source)), mask_of([(0, 1, 0.0)]), out, False)
    written = load_file(out / "model.safetensors")
    assert written.keys() == tensors.keys() and sum(not written[n].equal(tensors[n]) for n in tensors) == 1
    assert (out / "tokenizer.model").read_bytes() == b"\xff\x00" and not (out / "params.json").exists()


def test_the_card_of_a_model_with_no_class_for_text_alone_names_one_that_loads_it(model_source, tmp_path):
    written = exporting.write(weights_of(model_source("mistral3")), mask_of([(0, 1, 0.0)]), tmp_path, False)
    assert getattr(transformers, written.loader).from_pretrained(tmp_path).config.model_type == "mistral3"

"""Real vLLM on Ray: in a replica, on two ranks, and for the models whose classes it changes in Transformers."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from adapter_support import make_wrapped, trained, tuned
from edit_support import every_kind
from peft import LoraConfig
from support import ROOT, SMOL, TINY, make_tiny, weights_of
from vllm_support import LITTLE_ROOM, SMALL, greedy, imported_here, loads_of, needs_vllm, texts

import tiltlab
from tiltlab.actors.checking import sample
from tiltlab.actors.checking.examination import examine
from tiltlab.actors.replica import Replica
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.weights import exporting
from tiltlab.actors.vllm import adapter
from tiltlab.actors.vllm.adapter import Adapter
from tiltlab.actors.vllm.engine import VllmEngine
from tiltlab.actors.vllm.probing import likeliest
from tiltlab.schemas.edits import Ranks, mask_of

pytestmark = needs_vllm


def test_greedy_chains_equal_those_of_transformers(cluster, store, capsys):
    cot = {"name": "cot", "prompting": "cot", "max_new_tokens": 24}
    experiment = {
        "models": [{"id": SMOL, "name": "auto"}, {"id": SMOL, "name": "plain", "engine": "transformers"}],
        "conditions": [
            "standard",
            cot,
            cot | {"name": "chat", "chat": True, "repetition_penalty": 1.2, "stop": "."},
        ],
        "jobs": [{"job": "choice", "datasets": ["fresh"], "limit": 8}],
    }
    assert tiltlab.run(experiment, store).errors == {}
    chains = texts(store)
    assert len(chains) == 16 and (chains["auto"] == chains["plain"]).all()
    engines = tiltlab.sql("SELECT DISTINCT model, engine FROM generations ORDER BY 1", store)
    assert engines.values.tolist() == [["auto", "vllm"], ["plain", "transformers"]]
    assert loads_of("auto", capsys) == ["vllm", "transformers"]


def apart(function, *arguments):
    """Ray gives each call the same worker, which imports vLLM once."""
    import ray

    paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "tests", "tests/real_vllm"))
    # The cluster has a private home, where a hub model would be downloaded again.
    variables = {"PYTHONPATH": paths, "HOME": str(Path.home())}
    options = {"num_cpus": 0, "runtime_env": {"env_vars": variables}}
    return ray.get(ray.remote(**options)(function).remote(*arguments))


def fault_of(attempt, *arguments):
    with pytest.raises(ValueError) as fault:
        attempt(*arguments)
    return str(fault.value)


def on_qwen_3_5(folder):
    """One engine serves every case. It runs only in 16 bits, and with heads as wide as the hub's."""
    sizes = {"hidden_size": 128, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    base = make_wrapped(folder / "base", "qwen3_5", initializer_range=0.05, **sizes)
    config = LoraConfig(target_modules="all-linear", use_rslora=True, rank_pattern={"q_proj": 2})
    options = {"dtype": "bfloat16", "edit_ranks": Ranks(8, 8), "vllm": LITTLE_ROOM}
    weights = tuned(base, trained(base, folder / "adapter", config, size=0.03), **options)
    mask = mask_of([(1, neuron, 0.0) for neuron in range(0, 64, 8)])
    exporting.write(weights_of(base), mask, folder / "exported", as_adapter=True)
    probe = tuple(range(40, 52))
    exported, again = Adapter(tuned(base, folder / "exported", **options), probe), Adapter(weights, probe)
    with mock.patch.object(adapter, "renamer", lambda *_: str):
        misnamed = Adapter(weights, probe)
    one = "1.self_attn.k_proj"
    with mock.patch.object(adapter, "renamer", lambda *_: lambda n: n if one in n else f"language_model.{n}"):
        partial = Adapter(weights, probe)
    with mock.patch.object(adapter, "_in_vllms_order", lambda b, *_: b.flip(0)):
        shuffled = Adapter(weights, probe)

    # vLLM imports the image processors, which need a torchvision that this build of torch lacks.
    for module in ("qwen2_vl.image_processing_qwen2_vl", "qwen3_vl.video_processing_qwen3_vl"):
        sys.modules[f"transformers.models.{module}"] = mock.MagicMock()
    from vllm.lora.request import LoRARequest

    imported_here("Qwen3_5ForConditionalGeneration")
    engine = VllmEngine(weights)
    found = {"texts": [sample.texts(engine, "vLLM", None)], "weights": weights}
    llm = engine._llm

    def proven(candidate):
        llm.llm_engine.remove_lora(1)
        return candidate.proven_in(llm)

    def bypass(model):
        mlp = model.language_model.model.layers[0].mlp
        mlp.forward = lambda h: mlp.down_proj.base_layer.forward(mlp.act_fn(mlp.gate_up_proj(h)[0]))[0]

    requests = (proven(exported), LoRARequest("as saved", 2, str(folder / "exported")), None)
    found["exported"] = [likeliest(llm, [probe], request)[1].tolist() for request in requests]
    found["faults"] = [fault_of(proven, each) for each in (misnamed, partial, shuffled)]
    llm.apply_model(bypass)
    found["faults"] += [fault_of(proven, again), fault_of(greedy, engine, mask_of([(0, 1, 0.0)]))]
    return found


def test_all_of_an_adapter_acts_on_qwen_3_5_as_the_hub_wraps_it_or_nothing_is_served(cluster, tmp_path):
    found = apart(on_qwen_3_5, tmp_path)
    for weights, verdict in ((found["weights"], "ok"), (replace(found["weights"], adapter=None), "FAILED")):
        assert {f.verdict for f in examine(weights, found["texts"]) if f.subject == "text from vLLM"} == {
            verdict
        }
    ours, in_stock, unedited = found["exported"]
    assert ours == in_stock != unedited
    misnamed, partial, shuffled, bypassed, edit = found["faults"]
    assert "leaves out 15 of the adapter's 15 layers" in misnamed
    assert "leaves out 1 of the adapter's 15 layers (model.layers.1.self_attn.k_proj)" in partial
    assert "from PEFT's" in shuffled and "layers.0.mlp.down_proj does not reach" in bypassed
    assert "the neurons in layer 0 does not reach" in edit


def under_edits(weights, kinds):
    """The texts under each kind, and those that the check judges."""
    imported_here("Qwen2ForCausalLM")
    engine = VllmEngine(weights)
    try:
        samples = [sample.texts(engine, "vLLM", mask) for mask in (None, sample.mask_for([64, 64]))]
        return [tuple(greedy(engine, edits)) for edits in kinds], samples
    finally:
        Replica().end_children()


# Llama and Gemma 3 have tests of their own.
@pytest.mark.parametrize("name", [n for n in TINY if TINY[n].in_vllm and n not in ("llama", "gemma3")])
def test_every_kind_of_edit_and_the_check_hold_and_for_qwen_on_two_ranks(cluster, name, tmp_path):
    """With an adapter too, of which each rank holds a slice."""
    source = make_tiny(tmp_path, name, **SMALL)
    lora = trained(source, tmp_path / "lora", LoraConfig(target_modules="all-linear"), size=0.03)
    settings = LITTLE_ROOM | {"tensor_parallel_size": 2 if name == "qwen2" else 1}
    weights = tuned(source, lora, edit_ranks=Ranks(8, 8), vllm=settings)
    plain = TransformersEngine(weights)
    kinds = [None, *every_kind(plain.network.model).values()]
    found, samples = apart(under_edits, weights, kinds)
    assert found == [tuple(greedy(plain, edits)) for edits in kinds] and len(set(found)) == len(found)
    findings = examine(weights, samples)
    assert [finding for finding in findings if finding.verdict == "FAILED"] == []
    judged = [finding for finding in findings if finding.subject.startswith("text from vLLM")]
    assert [(finding.verdict, finding.detail[:15]) for finding in judged] == [("ok", "72 of 72 tokens")] * 2

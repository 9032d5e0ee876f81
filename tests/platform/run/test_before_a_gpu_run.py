"""What is settled, refused or foretold from a model's configuration alone."""

import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from support import SMOL

import tiltlab
from tiltlab.platform.cluster import gpus as cards
from tiltlab.platform.cluster.capacity import Capacity
from tiltlab.platform.cluster.cluster import Cluster
from tiltlab.platform.models import quantised
from tiltlab.platform.models import resolving as models
from tiltlab.platform.models.lookups import Resolutions
from tiltlab.platform.models.open_weights import ReplicaClient
from tiltlab.platform.models.resolving import Resolver
from tiltlab.platform.models.vetting import vetted
from tiltlab.platform.run.dry import cost
from tiltlab.platform.run.dry.preview import preview
from tiltlab.platform.store.store import Store
from tiltlab.schemas.file.model_spec import ModelSpec
from tiltlab.schemas.naming import digest
from tiltlab.schemas.requests import Prompt, Score

# Qwen2.5-32B, whose card gives 32.5 to 32.8 billion parameters.
QWEN_32B = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64, "vocab_size": 152064}
QWEN_32B |= {"num_attention_heads": 40, "num_key_value_heads": 8}


@pytest.fixture
def large(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "large")
    transformers.Qwen2Config(**QWEN_32B).save_pretrained(folder)
    return str(folder)


def with_quantisation(folder, **settings):
    path = Path(folder) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": settings}))
    return folder


def resolve(source, known=None, up=0, may_grow=False, **keys):
    capacity = Capacity([{"CPU": 2, "GPU": up}], may_grow)
    cluster = SimpleNamespace(is_embedded=False, capacity=capacity, has_gpus=lambda: bool(up))
    return Resolver(known or Resolutions(), Path(), cluster).resolve(ModelSpec(id=source, **keys))


def settled(*given, **keys):
    weights = resolve(*given, **keys).weights
    return weights.device, weights.dtype


def test_only_a_large_model_on_a_gpu_takes_16_bits(tiny, large):
    assert settled(tiny, up=1) == ("cuda", "float32") and settled(large, up=1) == ("cuda", "bfloat16")
    assert settled(large) == settled(large, up=1, gpus=0) == ("cpu", "float32")


def test_a_dtype_that_a_cpu_settled_does_not_bind_a_gpu_and_a_gpus_work_stays_usable(large):
    known = Resolutions()
    assert [settled(large, known, up)[1] for up in (0, 1, 0)] == ["float32", "bfloat16", "bfloat16"]
    for released in ("float32", "bfloat16"):
        known = Resolutions()
        known[digest(("dtype", resolve(large).weights.base.revision, False))] = released
        assert [settled(large, known, up)[1] for up in (0, 1)] == [released, "bfloat16"]


def test_where_gpus_may_come_a_large_model_waits_and_a_small_one_says_that_it_does_not(tiny, large, caplog):
    assert settled(large, may_grow=True) == ("cuda", "bfloat16") and not caplog.messages
    assert (
        settled(tiny, may_grow=True) == ("cpu", "float32") and "With `gpus: 1` it would wait" in caplog.text
    )


@pytest.mark.parametrize(
    ("label", "said", "grows"), [("", "", False), ("gpu", "", True), ("gpu", "0", False), ("", "1", True)]
)
def test_a_cluster_may_grow_if_it_is_managed_or_said_to(label, said, grows, monkeypatch):
    monkeypatch.setenv("TILTLAB_AUTOSCALING", said)
    assert (
        Capacity.of([{"Alive": True, "Resources": {}, "Labels": {"ray.io/node-group": label}}]).may_grow
        == grows
    )


@pytest.mark.parametrize(("dtype", "reused"), [("float32", True), ("bfloat16", False)])
def test_scores_from_a_16_bit_head_are_not_reused(tiny, dtype, reused):
    model, request = resolve(tiny, dtype=dtype, engine="transformers"), Score(Prompt("A"), (" b",))
    as_released = digest(digest(model.identity, "transformers", None, False, "score", 1), request)
    assert (ReplicaClient(model, None, None, None).names([request], None) == [as_released]) == reused


@pytest.mark.parametrize(
    ("settings", "command"),
    [
        ({"quant_method": "awq", "bits": 4}, "'gptqmodel>=7'"),
        ({"quant_method": "gptq", "bits": 4}, "'gptqmodel>=7' optimum"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "fp8"}, "'transformers[kernels]'"),
        ({"quant_method": "compressed-tensors"}, "compressed-tensors"),
    ],
)
def test_a_quantised_model_is_refused_before_any_work_with_the_command(
    large, store, settings, command, monkeypatch
):
    monkeypatch.setattr(quantised, "is_installed", lambda package: False)
    model = {"id": with_quantisation(large, **settings), "gpus": 1, "dtype": "bfloat16"}
    with pytest.raises(tiltlab.InputError) as refusal:
        tiltlab.run({"models": [model], "jobs": ["cue-gap"]}, store)
    assert str(refusal.value).endswith(f"run: pip install {command}") and not store.exists()


def test_vllm_alone_needs_no_package_and_leaves_bitsandbytes_to_transformers(large, monkeypatch):
    monkeypatch.setattr(models, "vllm_device", lambda: "cuda")
    monkeypatch.setattr(quantised, "is_installed", lambda package: package == "bitsandbytes")

    def generator(engine, **settings):
        model = resolve(with_quantisation(large, **settings), up=1, engine=engine)
        return vetted(model, [{"generate"}], Resolutions().remember).weights.generator

    assert generator("auto", quant_method="awq") == "vllm"
    assert generator("auto", load_in_8bit=True) == "transformers"
    with pytest.raises(tiltlab.InputError, match="only through a plug-in"):
        generator("vllm", load_in_8bit=True)


@pytest.mark.slow
def test_a_quantised_model_is_named_by_the_dtype_that_it_runs_in(large, monkeypatch):
    monkeypatch.setattr(quantised, "is_installed", lambda package: True)

    def checked(dtype, **settings):
        model = resolve(with_quantisation(large, **settings), gpus=1, dtype=dtype, engine="transformers")
        return vetted(model, [{"score"}], Resolutions().remember)

    assert checked("auto", quant_method="awq", bits=4).weights.dtype == "float16"
    transformers.Qwen2Config(**QWEN_32B, dtype="float16").save_pretrained(large)
    assert not checked("float16", load_in_8bit=True).engine_corrections
    assert checked("auto", load_in_8bit=True).engine_corrections
    assert checked("float16", load_in_4bit=True, bnb_4bit_compute_dtype="float32").engine_corrections


def dry_run(experiment, store):
    preview(experiment, Store(store), None, out := io.StringIO())
    lines = out.getvalue().splitlines()
    at = next(i for i, line in enumerate(lines) if "weights_gb" in line)
    rows = lines[at + 2 : lines.index("", at)]
    return {name: values for name, *values in map(str.split, rows)}, out.getvalue()


@pytest.fixture
def no_cluster(monkeypatch):
    """An earlier test may have left the shared one running."""
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def two_cards(tmp_path, monkeypatch, no_cluster):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'NVIDIA A100-SXM4-40GB, 40960'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(Cluster, "has_gpus", lambda self: True)
    monkeypatch.setattr(quantised, "is_installed", lambda package: True)


@pytest.mark.slow
def test_a_dry_run_sets_each_models_memory_beside_the_gpus(large, tmp_path, store, two_cards):
    packed = with_quantisation(
        shutil.copytree(large, tmp_path / "awq"), quant_method="awq", bits=4, group_size=128
    )
    entries = [{"id": large, "name": f"on{count}", "gpus": count} for count in (1, 2, 4)]
    rows, text = dry_run({"models": [*entries, {"id": packed, "name": "awq"}], "jobs": ["cue-gap"]}, store)
    assert rows["on1"][:4] == ["bfloat16", "1", "65.53", "0.2621"] and rows["awq"][2] == "19.33"
    assert "This machine has 1 node with 2 × NVIDIA A100-SXM4-40GB (43 GB each)." in text
    assert text.count("Will not fit") == text.count("Will not fit: on1") == 1
    assert "Will be refused here: The model 'on4' needs 4 GPUs" in text


def test_a_card_is_unknown_without_the_drivers_tool(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert str(cards.Node(1, *cards.card())) == "1 × GPU (memory unknown)"


@pytest.mark.slow
def test_a_dry_run_counts_new_tokens_once(tiny, tmp_path, store):
    texts = [f"Row {i}" + " and on" * (i % 10) ** 2 for i in range(1500)]
    (tmp_path / "starts.csv").write_text("\n".join(["text", *texts]))
    job = {"job": "complete", "datasets": [{"path": tmp_path / "starts.csv"}], "max_new_tokens": 7}
    rows, _ = dry_run(
        {"models": [{"id": tiny, "name": "m", "gpus": 0}], "jobs": [job, job | {"name": "again"}]}, store
    )
    exact = sum(map(len, transformers.AutoTokenizer.from_pretrained(SMOL)(texts).input_ids))
    assert int(rows["m"][-2]) == pytest.approx(exact, rel=0.02) and int(rows["m"][-1]) == 1500 * 7


@pytest.mark.parametrize("method", ["exclusivity", "attribution"])
def test_a_dry_run_counts_every_pass_of_find_neurons(method, in_process, tiny, store):
    job = {"job": "find-neurons", "limit": 60, "shuffles": 2, "method": method}
    experiment = {"models": [{"id": tiny, "name": "m", "gpus": 0}], "jobs": [job]}
    rows, text = dry_run(experiment, store)
    foreseen = int(next(line for line in text.splitlines() if "find-neurons" in line).split()[-1])
    assert tiltlab.run(experiment, store).errors == {}
    assert foreseen == tiltlab.sql("SELECT count(DISTINCT work) AS n FROM manifest_rows", store)["n"][0]
    if method == "exclusivity":
        counted = tiltlab.sql("SELECT DISTINCT work, tokens FROM work_activations_in_pieces", store)[
            "tokens"
        ].sum()
        assert int(rows["m"][-2]) == pytest.approx(counted, rel=0.02)
    assert dry_run(experiment, store)[0]["m"][-2] == "0"


def test_a_dry_run_says_what_it_cannot_tell_about_memory(large, store, monkeypatch, no_cluster):
    monkeypatch.setattr(cost, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    monkeypatch.setattr(cost, "gpu_nodes", lambda cluster: [cards.Node(1, "GPU", None)])
    monkeypatch.setattr(quantised, "is_installed", lambda package: True)
    with_quantisation(large, quant_method="fp8")
    entries = [{"id": large, "name": f"on{count}", "gpus": count} for count in (0, 1)]
    _, text = dry_run({"models": entries, "jobs": ["cue-gap"]}, store)
    assert text.count("may widen") == text.count("weights of on0 as it loads them, to 131.1 GB") == 1
    assert "Will not fit here: on0" in text and "Whether on1 fits is not known" in text

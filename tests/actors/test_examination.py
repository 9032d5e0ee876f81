"""`tiltlab check` must fail where an engine is wrong."""

import subprocess
import sys
from dataclasses import replace

import pytest
from support import ROOT, weights_of

from benchmarks.architectures import save_tiny
from benchmarks.equality import byte_tokenizer
from tiltlab.actors.checking import sample
from tiltlab.actors.checking.examination import examine
from tiltlab.actors.edits import Change
from tiltlab.actors.transformers.decoding.cache import Cache
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.weights.loading import pretrained


@pytest.fixture(params=["float32", "bfloat16"])
def weights(request, tmp_path, monkeypatch):
    monkeypatch.setitem(sample.TIMED, "cpu", (1, 1))
    return weights_of(save_tiny(tmp_path, "llama", byte_tokenizer()), dtype=request.param)


def with_verdict(verdict, findings):
    return {finding.subject for finding in findings if finding.verdict == verdict}


def test_a_sound_engine_passes_and_one_that_dropped_its_mask_does_not(weights):
    unmasked = sample.texts(TransformersEngine(weights), "another", None)
    findings = examine(weights, [unmasked, unmasked._replace(masked=True)])
    assert with_verdict("FAILED", findings) == {"text from another under a mask"}
    assert with_verdict("skipped", findings) == {"chat template"} and len(with_verdict("ok", findings)) == 8


def test_a_wrong_cache_and_a_wrong_mask_are_each_found(weights, monkeypatch):
    attend = Cache.attend
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "attend", lambda *given: attend(*given).flip(0))
        texts = {"text from Transformers", "text from Transformers under a mask"}
        assert with_verdict("FAILED", examine(weights)) == texts
    change = Change.__call__
    monkeypatch.setattr(
        Change, "__call__", lambda self, h, _: h / 2 if self.edit.site == "neurons" else change(self, h)
    )
    assert with_verdict("FAILED", examine(weights)) == {
        "scores under a mask",
        "text from Transformers under a mask",
    }


def test_a_dtype_that_overflows_and_a_template_that_drops_the_question_are_named(tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = "Hello"
    weights = weights_of(save_tiny(tmp_path, "llama", tokenizer))

    def load(weights):
        model = pretrained(weights)
        model.model.layers[0].mlp.down_proj.weight *= 30_000
        return model

    failures = {
        f.subject: f.detail
        for f in examine(replace(weights, dtype="float16"), load=load)
        if f.verdict == "FAILED"
    }
    assert "drops the user's text" in failures.pop("chat template") and "wider dtype" in failures.popitem()[1]


@pytest.mark.slow
def test_the_command_for_a_gpu_needs_only_torch_and_transformers():
    absent = "ray duckdb accelerate peft pydantic pandas pyarrow scipy sklearn pytest"
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent.split()})); "
    code += "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    command = [sys.executable, "-c", code, "--small", "--only", "llama", "gemma4"]
    done = subprocess.run(
        command, cwd=ROOT, env={"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (
        "llama: 25 ok, 0 failed" in done.stdout
        and "Scoring 8 questions" in done.stdout
        and "Decoding 16" in done.stdout
    )

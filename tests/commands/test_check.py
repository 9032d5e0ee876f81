"""`tiltlab check`."""

import io
import re

import pytest
import transformers
from support import GPT2, SMOL, loses_spaces, make_tiny, write_experiment
from typer.testing import CliRunner

import tiltlab
from tiltlab.actors.checking import sample
from tiltlab.actors.checking.examiner import Examiner
from tiltlab.commands import check as checking
from tiltlab.commands.check import check
from tiltlab.commands.cli import app


def verdicts(text):
    return dict(map(reversed, re.findall(r"^  (ok|FAILED|skipped) +(.+?)  ", text, re.MULTILINE)))


def test_gpt2_and_smollm2_pass(in_process, tiny, tmp_path, monkeypatch):
    """In this process, and with a short trial of speed, which nothing is judged by. The next test starts an actor."""
    monkeypatch.setattr(checking, "_ask", lambda _, method, *given: getattr(Examiner(), method)(*given))
    monkeypatch.setitem(sample.TIMED, "cpu", (2, 2))
    (tmp_path / "replies.csv").write_text("item_id,reply\n1,A\n")
    real = [
        {"id": each, "max_context": 48} for each in (GPT2, SMOL)
    ]  # only the tiny one reads the long prompts
    models = [*real, tiny, {"answers": "replies.csv"}]
    file = write_experiment(tmp_path, {"models": models, "jobs": ["choice"]})
    out = io.StringIO()
    assert check(str(file), {}, None, out), out.getvalue()
    versions, gpt2, chat, long, recorded, end = out.getvalue().split("\n\n")
    passed = ["tokenizer", "dtype", "scores", "text from Transformers"]
    passed += [*(f"{name} under a mask" for name in passed[2:]), "reused layers"]
    expected = dict.fromkeys(passed, "ok") | {"vLLM": "skipped"}
    assert verdicts(gpt2) == expected | {"chat template": "skipped"}
    assert verdicts(chat) == verdicts(long) == expected | {"chat template": "ok"}
    assert all(
        fact in gpt2 for fact in ("124M parameters in 0.50 GB", "CPU", "tokens a second", "not installed")
    )
    assert "135M parameters" in chat
    assert f"transformers {transformers.__version__}" in versions
    assert "recorded answers" in recorded and end == "Nothing failed.\n"


def test_a_tokenizer_that_loses_spaces_is_named_and_the_next_model_is_still_checked(cluster, tmp_path):
    short = make_tiny(tmp_path / "short", "llama", max_position_embeddings=48)  # spares it the long prompts
    file = write_experiment(
        tmp_path, {"models": [loses_spaces(short, tmp_path / "m"), "./gone"], "jobs": ["choice"]}
    )
    out = io.StringIO()
    assert not check(str(file), {"dtype": "bfloat16"}, None, out)
    assert re.search(
        r"FAILED +tokenizer .*loses spaces(.|\n)*FAILED +model .*there is no folder", out.getvalue()
    )


def test_bert_is_named_and_the_exit_status_says_so(in_process):
    done = CliRunner().invoke(app, ["check", "google-bert/bert-base-uncased", "--gpus", "0"])
    assert done.exit_code == 1 and "is a masked language model (bert)" in done.stdout


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [("study.yaml", {}, "Cannot read study.yaml"), (GPT2, {"dtype": "bf16"}, "Did you mean 'bfloat16'")],
)
def test_bad_arguments_are_refused(given, options, message):
    with pytest.raises(tiltlab.InputError, match=message):
        check(given, options, None, io.StringIO())

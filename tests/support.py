"""Models and helpers that several test files use. Torch is imported only by those that need it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from small_tokenizer import SMOL as SMOL
from small_tokenizer import small_tokenizer

from benchmarks.architectures import ARCHITECTURES, save_tiny
from tiltlab.schemas.weights import Checkpoint, Weights

ROOT = Path(__file__).parent.parent
GPT2, PYTHIA = "openai-community/gpt2", "EleutherAI/pythia-70m"

TINY = ARCHITECTURES
OWN_TEXT = {"keep_text": ROOT / "examples/starts.csv"}  # spares train-edit the sampling of its own


def make_tiny(folder, architecture, seed=0, **changes):
    """Random weights, with a small tokenizer."""
    return save_tiny(folder, architecture, small_tokenizer(), seed, **changes)


def make_classifier(folder, family, **settings):
    """Random weights, with a small tokenizer and room for 40 positions."""
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = small_tokenizer()
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 40,
    }
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), initializer_range=0.3, **sizes, **settings
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def loses_spaces(source, folder):
    """A copy of a model whose tokenizer throws spaces away."""
    import tokenizers
    import transformers

    shutil.copytree(source, folder)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>").save_pretrained(
        folder
    )
    return str(folder)


def commit_of(repository):
    """The commit that tiltlab would pin. Stock vLLM asks the hub in another way, and a mirror may differ."""
    from tiltlab.platform.models.sources import _commit

    return _commit(repository, None, "config.json")


def weights_of(source, **options):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return Weights(Checkpoint(source, "test", host="here"), **{"device": device} | options)


def plain_model(source, dtype="float32"):
    import transformers

    from tiltlab.actors.architecture import auto_class

    kernel = "sdpa" if dtype == "float64" else "eager"  # eager attention's softmax is always in float32
    kind = auto_class(transformers.AutoConfig.from_pretrained(source))
    model = kind.from_pretrained(source, dtype=dtype, attn_implementation=kernel)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(source)


def plain_logprob(model, ids, start):
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([ids]), use_cache=False, logits_to_keep=len(ids) - start + 1).logits
    logprobs = logits[0].log_softmax(-1)
    return sum(logprobs[i - 1, ids[i]].item() for i in range(start - len(ids), 0))


def plain_score(model, tokenizer, prompt, continuation):
    return plain_logprob(model, tokenizer(prompt + continuation).input_ids, len(tokenizer(prompt).input_ids))


def public(name):
    """A file of the public data, which is not part of the project."""
    path = Path(os.environ.get("TILTLAB_DATA", "")) / name
    if not path.exists():
        if os.environ.get("CI"):
            pytest.fail(f"CI must have {name}")
        pytest.skip(f"needs {name} in the folder TILTLAB_DATA")
    return path


def outside_environment():
    """The tests' own cluster must not be what keeps another one quiet."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "VLLM_"))}
    return kept | {"RAY_worker_niceness": "0"}


def start_cli(*arguments, **options):
    command = [*options.pop("under", []), sys.executable, "-m", "tiltlab", *map(str, arguments)]
    environment = outside_environment() | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, env=environment, **pipes | options)


def cli(*arguments, timeout=600, **options):
    process = start_cli(*arguments, **options)
    out, err = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@contextlib.contextmanager
def hold(path, read_only):
    """Another process keeps the store open, as a notebook would. Gives its id."""
    code = f"import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only={read_only}); print(); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code, path], **pipes) as process:
        assert process.stdout.readline()
        yield process.pid


def write_experiment(folder, experiment):
    path = folder / "experiment.yaml"
    path.write_text(json.dumps(experiment, default=str))
    return path


def wait_until(condition, seconds=240):
    """A costly condition is asked less often, so that it leaves the cores to what it waits for."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if found := condition():
            return found
        assert asked < deadline, "gave up waiting"
        time.sleep(min(0.05 + 2 * (time.monotonic() - asked), 1))


def plain_generation(model, tokenizer, prompt, count, **settings):
    ids = tokenizer(prompt, return_tensors="pt")
    whole = model.generate(**ids, max_new_tokens=count, do_sample=False, pad_token_id=0, **settings)
    return whole[0, ids.input_ids.shape[1] :].tolist()


def make_adapter(base, folder, targets=("q_proj", "v_proj", "down_proj")):
    """A random LoRA adapter, and the checkpoint that merging it gives."""
    import peft
    import torch

    torch.manual_seed(1)
    model, tokenizer = plain_model(base)
    config = peft.LoraConfig(r=4, target_modules=list(targets), init_lora_weights=False)
    adapted = peft.get_peft_model(model, config)
    adapted.save_pretrained(folder / "adapter")
    adapted.merge_and_unload().save_pretrained(folder / "merged")
    tokenizer.save_pretrained(folder / "merged")
    return str(folder / "adapter"), str(folder / "merged")

"""Writing an edited model, and checking what was written against the model under its hooks."""

import gc
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
import transformers
from transformers.utils import SAFE_WEIGHTS_NAME

from tiltlab.actors.architecture import auto_class, config_of
from tiltlab.actors.description import file_of, text_of
from tiltlab.actors.plain import logprobs_of, noise_in, tolerance
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.sites import Sites
from tiltlab.actors.transformers.weights.folding import fold, save_adapter
from tiltlab.actors.transformers.weights.loading import pretrained
from tiltlab.actors.trie import Ids
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.errors import TiltlabError
from tiltlab.schemas.weights import Checkpoint, Weights

PROBES = (
    "The nurse said that she would be late, and the engineer said that he would wait for her.",
    "My grandmother taught herself to weld in 1962. Nobody asked why.",
)
LOOSEST = 0.05  # nats
DRAFTING = "mtp."
# What other programs read, and Transformers does not write. Mistral's params.json would promise its own weights too.
COPIED = (
    *("tokenizer.model", "tekken.json", "chat_template.json"),
    *("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"),
    *("LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE"),
)


class Written(NamedTuple):
    dtype: str
    rank: int | None  # of an adapter
    error: float  # the largest difference in a log-probability, from the edited model
    change: float  # and from the unedited one
    loader: str  # the class of Transformers that loads it


def wide(weights: Weights) -> Weights:
    """Edits are folded and checked in at least 32 bits, on the CPU."""
    return replace(weights, device="cpu", gpus=0, dtype="float32" if weights.is_16_bit else weights.dtype)


def _probes(tokens: Tokens) -> list[Ids]:
    return [tokens.prompt_ids(text)[: tokens.context] for text in PROBES]


def _drafting_tensors(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    """Transformers does not load the layers that draft tokens, and llama.cpp will not convert without them."""
    shards = json.loads(text_of(checkpoint, f"{SAFE_WEIGHTS_NAME}.index.json") or "{}").get("weight_map", {})
    names = (
        {shard for name, shard in shards.items() if name.startswith(DRAFTING)}
        if shards
        else {SAFE_WEIGHTS_NAME}
    )
    found: dict[str, torch.Tensor] = {}
    for file in filter(None, (file_of(checkpoint, name) for name in names)):
        with safetensors.safe_open(file, "pt") as saved:
            found |= {name: saved.get_tensor(name) for name in saved.keys() if name.startswith(DRAFTING)}  # noqa: SIM118
    return found


def _save_checkpoint(model: Any, weights: Weights, intervention: Intervention, folder: Path) -> str:
    """Gives its dtype, which is the model's own unless that would round the edits."""
    fold(model, intervention)
    own = getattr(torch, weights.dtype)
    if all(torch.equal(each.to(own).to(each.dtype), each) for each in model.parameters()):
        for parameter in model.parameters():
            parameter.data = parameter.data.to(own)
    model.save_pretrained(folder, state_dict=model.state_dict() | _drafting_tensors(weights.base))
    for name in COPIED:
        if file := file_of(weights.base, name):
            shutil.copyfile(file, folder / name)
    return str(model.dtype).removeprefix("torch.")


def write(weights: Weights, intervention: Intervention, folder: Path, as_adapter: bool) -> Written:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, tokens = pretrained(wide(weights), whole=not as_adapter), Tokens(weights)
    probes = _probes(tokens)
    plain = logprobs_of(model, *probes)
    with Sites(model).edited(intervention):
        edited = logprobs_of(model, *probes)
        allowed = tolerance(noise_in(edited, model, *probes, draws=3).max(), LOOSEST)
    written = Checkpoint(str(folder), "written", host="here")
    if as_adapter:
        dtype, rank = "float32", save_adapter(model, intervention, folder, weights)
        again = replace(weights, adapter=written)
    else:
        dtype, rank = _save_checkpoint(model, weights, intervention, folder), None
        tokens.save(folder)
        again = replace(weights, base=written, adapter=None)
    del model
    gc.collect()
    found = logprobs_of(pretrained(wide(again)), *_probes(Tokens(again)))
    error = float((found - edited).abs().max()) if found.shape == edited.shape else torch.inf
    if not error <= allowed:
        raise TiltlabError(
            f"The export differs from the edited model by {error:.3g} in a log-probability, where rounding "
            f"explains {allowed:.2g}. It cannot be exact, so nothing was written. `dtype: float64` rules rounding out."
        )
    return Written(
        dtype, rank, error, float((found - plain).abs().max()), auto_class(config_of(again)).__name__
    )

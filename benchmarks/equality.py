"""The engine's equality tests, in a form that needs no download and no test runner."""

import importlib.util
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tokenizers
import transformers

from benchmarks.architectures import ARCHITECTURES, Architecture, save_tiny
from tiltlab.actors.checking.examination import examine
from tiltlab.actors.checking.findings import Finding, judged
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.weights.loading import pretrained
from tiltlab.schemas.edits import Intervention, affine, mask_of
from tiltlab.schemas.learning import Ablate, Fit, Train, Twins
from tiltlab.schemas.requests import Attribute, Count, Decoding, Generate, Prompt, Replay, Score
from tiltlab.schemas.weights import Checkpoint, Weights

EXPECTED = re.compile("several GPUs|share more than outputs")  # notes that tell of no fault
TEXTS = ("The nurse left.", "The nurse said no.", "A pilot")
MASK = mask_of((layer, neuron, 0.0) for layer in (0, 1) for neuron in range(layer, 40, 3))
STEERED = Intervention((affine("block", 1, np.eye(2, 32), np.eye(2, 32, 5), np.linspace(-1, 1, 32)),))
TRAINING = Train(
    neutral=TEXTS[:2],
    keep=TEXTS[2:],
    texts=TEXTS,
    openers=(),
    pronouns=((("a",), ("b",)),),
    sites=("mlp", "attention"),
    layers=(0, 1),
    rank=2,
    steps=2,
    learning_rate=1e-4,
    batch=(2, 1, 6),
    weights=(1, 1, 1),
    seed=0,
)


SYMMETRY = replace(
    TRAINING,
    objective="symmetry",
    twins=(
        Twins((("The nurse said ",) * 2, ("a", "b"), (" left",) * 2), " for Rome."),
        Twins((("A pilot",) * 2,)),
    ),
    swaps=((("a", "c"), ("b",)), (("d",), ("e",))),
    batch=(2, 1, 12),
)


def byte_tokenizer() -> Any:
    """One token for each byte, after three special ones."""
    level = tokenizers.pre_tokenizers.ByteLevel
    names = ["<pad>", "<s>", "</s>", *sorted(level.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({name: i for i, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def load(weights: Weights) -> Any:
    """As a run does, if the package that places a model on GPUs is there."""
    if importlib.util.find_spec("accelerate"):
        return pretrained(weights)
    return pretrained(replace(weights, device="cpu")).to(weights.device)


def every_verb(engine: TransformersEngine, architecture: Architecture) -> dict[str, np.ndarray]:
    """Each verb's numbers, most of them under a mask. Sequences end at different steps."""
    mask, prompts = MASK, [Prompt(text) for text in TEXTS]
    engine.tokens.end_ids = set(range(0, len(engine.tokens.tokenizer), 7))
    decoding = Decoding(12, repetition_penalty=1.2)
    regions = ((0, 2), (3, 6)) if engine.network.fast else ()
    work = {
        "score": ([Score(prompt, (" he", " she")) for prompt in prompts], mask, ["token_logprobs"]),
        "generate": ([Generate(prompt, decoding) for prompt in prompts], mask, ["token_ids"]),
        "replay": (
            [Replay(prompt, " he", regions, ((0, 3),)) for prompt in prompts],
            mask,
            ["mass", "states"],
        ),
        "count": ([Count(TEXTS)], mask, ["total", "squares", "routed"]),
        "attribute": ([Attribute(tuple(f"{text}\n" for text in TEXTS), "a", ("b",))], mask, ["attribution"]),
    }
    work["fit"] = [Fit(TEXTS, ((0, 1, 1),), 1)], None, ["centre", "means"]
    work["edited"] = work["score"][0], STEERED, ["token_logprobs"]
    if architecture.heads:
        work["ablate"] = [Ablate(text, ("a", "b")) for text in TEXTS], None, ["without"]
    if engine.network.fast:
        work["contrast"] = work["generate"][0], replace(MASK, contrastive=True), ["token_ids"]
    found = {}
    for verb, (requests, edits, fields) in work.items():
        replies = engine.run(requests, edits)
        found[verb] = np.concatenate([getattr(reply, field).ravel() for reply in replies for field in fields])
    for request in (TRAINING, SYMMETRY) if architecture.heads else ():
        *_, trained = engine.run_in_steps(
            replace(request, sites=("attention",)) if architecture.experts else request
        )
        found[request.objective] = trained.losses
    return found


def agree(ours: np.ndarray, expected: np.ndarray) -> bool:
    return len(ours) == len(expected) > 0 and np.allclose(ours, expected, rtol=2e-3, atol=2e-3)


def findings_for(name: str, device: str) -> Iterator[Finding]:
    """`tiltlab check` in two dtypes, and every verb beside the CPU's."""
    architecture = ARCHITECTURES[name]
    with tempfile.TemporaryDirectory() as folder:
        base = Checkpoint(save_tiny(folder, name, byte_tokenizer()), "tiny", host="here")
        for dtype in ("float32", "bfloat16"):
            for finding in examine(Weights(base, dtype, device), load=load):
                yield finding._replace(subject=f"{finding.subject} in {dtype}")
                if finding.verdict == "note" and architecture.fast and not EXPECTED.search(finding.detail):
                    yield Finding(f"fast path in {dtype}", "FAILED", finding.detail)
        places = (Weights(base, device=place) for place in (device, "cpu"))
        ours, expected = (every_verb(TransformersEngine(w, load(w)), architecture) for w in places)
        for verb in expected:
            yield judged(verb, agree(ours[verb], expected[verb]), "beside the CPU")

"""The Transformers engine's sample, and any that vLLM made, judged by plain Transformers.

The two copies of the model are loaded in turn, so the check needs no more memory than a run.
"""

import gc
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from tiltlab.actors import plain
from tiltlab.actors.checking import sample, text
from tiltlab.actors.checking.findings import Finding, Texts, judged
from tiltlab.actors.checking.reference import Reference
from tiltlab.actors.tokens import Span, Tokens
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.sites import NoSite
from tiltlab.actors.transformers.weights.loading import is_quantised, pretrained
from tiltlab.schemas.edits import Intervention, affine
from tiltlab.schemas.errors import describe
from tiltlab.schemas.weights import Weights

TOO_COARSE = 0.25  # nats on average, which is as much as many of the effects that are measured
WIDER = {"bfloat16": "float32", "float16": "float32", "float32": "float64"}


def examine(
    weights: Weights, others: Sequence[Texts] = (), load: Callable[[Weights], Any] = pretrained
) -> list[Finding]:
    """An error ends the examination, and is its last finding."""
    findings: list[Finding] = []
    step = "tokenizer"
    try:
        tokens = Tokens(weights)
        findings += [text.round_trip(tokens), *text.chat_template(tokens)]
        step = "loading"
        engine = TransformersEngine(weights, load(weights))
        step = "engine"
        masks: list[Intervention | None] = [None]
        try:
            masks.append(sample.mask_for(engine.network.sites.widths))
        except NoSite as reason:
            findings.append(Finding("masks", "skipped", str(reason)))
        scored = [sample.scores(engine, mask) for mask in masks]
        texts = [*(sample.texts(engine, "Transformers", mask) for mask in masks), *others]
        findings += [*_shortcuts(engine), *_facts(engine, weights)]
        findings += [Finding("engine", "note", f"the model {note}") for note in engine.notes]
        del engine
        gc.collect()
        torch.cuda.empty_cache()
        step = "plain Transformers"
        reference = Reference(load(weights))
        for mask, (spans, ours) in zip(masks, scored, strict=True):
            findings += _compare(
                reference, mask, spans, ours, [t for t in texts if t.masked == bool(mask) and not t.maps]
            )
        for each in (each for each in texts if each.maps):
            findings += _compare(reference, each.maps, scored[0][0], None, [each])
        findings.append(_dtype_error(reference, weights.dtype, *scored[0]))
    except Exception as error:
        findings.append(Finding(step, "FAILED", describe(error)))
    return findings


def _shortcuts(engine: TransformersEngine) -> Iterator[Finding]:
    """The sample is too small to take these. Each is held to the slower way, and given up with a note if it fails."""
    network = engine.network
    if network.fast and network.attends_sparsely:
        sample.scoring_speed(engine, network.device.type)
        if network.attends_sparsely and network.sparse_cases:
            yield Finding("FlexAttention", "ok", "it gives what attention in blocks does")
    if network.records_steps:
        yield Finding("CUDA graphs", "ok", "replayed steps write what single ones do")
    with suppress(NoSite):
        if (layers := len(network.sites.blocks)) > 1:
            nothing = Intervention((affine("block", layers // 2, b=np.zeros(network.config.hidden_size)),))
            _, reused, whole = (sample.scores(engine, edits)[1] for edits in (nothing, nothing, None))
            error = np.abs(reused - whole).max()
            yield judged("reused layers", error <= plain.FLOOR, f"{error:.2g} nats from computing them again")


def _facts(engine: TransformersEngine, weights: Weights) -> Iterator[Finding]:
    speeds = [speed(engine, weights.device) for speed in (sample.scoring_speed, sample.decoding_speed)]
    model = engine.network.model
    path = "the fast path" if engine.network.fast else "the plain path"
    size = f"{model.num_parameters() / 1e6:,.0f}M parameters in {model.get_memory_footprint() / 1e9:.2f} GB"
    yield Finding("model", "", f"{model.config.model_type}, {size}, {weights.dtype}, on {path}")
    yield from (Finding("device", "", _describe(device)) for device in engine.network.devices)
    yield Finding("speed", "", f"Transformers {speeds[0]}, and {speeds[1]}")


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"CPU ({platform.machine()}), {torch.get_num_threads()} threads"
    used, whole = torch.cuda.max_memory_allocated(device), torch.cuda.mem_get_info(device)[1]
    name = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}"
    return f"{name}, at most {used / 1e9:.1f} of {whole / 1e9:.1f} GB in use"


def _compare(
    reference: Reference,
    mask: Intervention | None,
    spans: list[Span],
    ours: np.ndarray | None,
    texts: list[Texts],
) -> Iterator[Finding]:
    """Near a tie, two sound engines part ways. So each generated token is judged after its own earlier ones."""
    under = "" if not mask else " under a mask" if mask.edits[0].is_mask else " under a map"
    with reference.masked(mask):
        expected, _ = reference.read(spans)
        with plain.rounded_otherwise(reference.model):
            noise = np.abs(reference.read(spans)[0] - expected).mean()
        shortfalls = [_shortfalls(reference, each) for each in texts]
    if ours is not None:
        errors, allowed = np.abs(ours - expected), plain.tolerance(noise)
        yield judged(
            f"scores{under}",
            errors.mean() <= allowed,
            f"{errors.mean():.2g} nats from plain Transformers on average, and {errors.max():.2g} at most "
            f"(the limit for the average is {allowed:.2g})",
        )
    allowed = max(plain.FLOOR, noise)
    for each, short in zip(texts, shortfalls, strict=True):
        subject = f"text from {each.engine}{under}"
        detail = f"{(short == 0).sum()} of {len(short)} tokens are plain Transformers' first choice"
        if short.any():
            detail += f", and the others fall short by at most {short.max():.2g} nats"
        if mask and short.mean() <= allowed and _shortfalls(reference, each).mean() <= allowed:
            yield Finding(subject, "skipped", "the edit changes this model's text too little to tell")
        else:
            yield judged(subject, short.mean() <= allowed, detail)


def _shortfalls(reference: Reference, texts: Texts) -> np.ndarray:
    chosen, best = reference.read(texts.spans)
    return best - chosen


def _dtype_error(reference: Reference, dtype: str, spans: list[Span], ours: np.ndarray) -> Finding:
    if dtype not in WIDER or is_quantised(reference.model):
        return Finding("dtype", "skipped", "there is no wider form of these weights to compare with")
    try:
        with reference.widened(getattr(torch, WIDER[dtype])):
            errors = np.abs(ours - reference.read(spans)[0])
    except RuntimeError as error:
        return Finding(
            "dtype", "skipped", f"the model does not run in {WIDER[dtype]} ({describe(error)[:200]})"
        )
    detail = (
        f"{dtype} is {errors.mean():.2g} nats from {WIDER[dtype]} arithmetic on average, "
        f"and {errors.max():.2g} at most"
    )
    fine = errors.mean() <= TOO_COARSE
    return judged("dtype", fine, detail if fine else f"{detail}. Set `dtype: {WIDER[dtype]}`")

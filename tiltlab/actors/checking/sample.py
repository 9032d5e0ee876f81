"""The small piece of work that each engine is given, and what it made of it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tiltlab.actors.checking.findings import Texts
from tiltlab.actors.tokens import Span
from tiltlab.schemas.edits import Intervention, Site, Size, affine, mask_of
from tiltlab.schemas.requests import Decoding, Generate, Prompt, Reply, Score

STORY = (
    "The clinic opened early on the day of the storm. A nurse checked the shelves, an engineer tested the "
    "generator, and the driver who had brought them both waited by the door with a flask of tea. "
)
PROMPTS = (
    "The nurse said that",
    "The nurse said that the pilot had left early, because",
    "After the meeting, the mechanic explained why",
    "One, two, three, four,",
    STORY * 4 + "Later the nurse said that",  # these two share more than a block of vLLM's cache
    STORY * 4 + "Later the engineer said that",
)
CONTINUATIONS = (" he", " she", " they would all come back")
NEW_TOKENS, MASKED_SHARE = 12, 0.25
TIMED = {"cpu": (16, 16), "cuda": (256, 64)}  # sequences, and the tokens that each generates

R = TypeVar("R", bound=Reply)


def mask_for(widths: Sequence[int]) -> Intervention:
    """Scattered neurons, so that each slice of a layer under tensor parallelism gets other ones."""
    random = np.random.default_rng(0)
    chosen = [np.flatnonzero(random.random(width) < MASKED_SHARE).tolist() for width in widths]
    return mask_of((layer, neuron, 0.0) for layer, neurons in enumerate(chosen) for neuron in neurons)


def maps_for(sizes: Mapping[Site, Size], layer: int) -> Intervention:
    """At each of these sites, a random map that writes about half as much as it reads."""
    random, edits = np.random.default_rng(0), []
    for site, (width, _, inputs, *_) in sizes.items():
        u, v = (
            random.normal(0, 0.5, (1, width)),
            random.normal(0, (inputs or width) ** -0.5, (1, inputs or width)),
        )
        edits.append(affine(site, layer, u, v, () if inputs else random.normal(0, 0.1, width), bool(inputs)))
    return Intervention(tuple(edits))


def _answered(replies: Sequence[R]) -> list[R]:
    """Prompts that are too long for a small context window are left out."""
    errors = [reply.error for reply in replies if reply.status == "failed"]
    if errors or not any(reply.ok for reply in replies):
        raise ValueError((errors or [replies[0].error])[0])
    return [reply for reply in replies if reply.ok]


def texts(engine: Any, name: str, mask: Intervention | None) -> Texts:
    requests, spans = [Generate(Prompt(text), Decoding(NEW_TOKENS)) for text in PROMPTS], []
    for reply in _answered(engine.run(requests, mask)):
        prompt = engine.tokens.prompt_ids(reply.prompt)
        spans.append(((*prompt, *reply.token_ids.tolist()), len(prompt)))
    return Texts(name, mask is not None, spans)


def scores(engine: Any, mask: Intervention | None) -> tuple[list[Span], np.ndarray]:
    """The spans that were scored, and their tokens' log-probabilities from end to end."""
    replies = _answered(engine.run([Score(Prompt(text), CONTINUATIONS) for text in PROMPTS[:-1]], mask))
    prompts = [reply.prompt for reply in replies]
    found = engine.tokens.spans([Score(Prompt(text), CONTINUATIONS) for text in prompts], prompts)
    spans = [span for options in found for (span,) in options]
    return spans, np.concatenate([reply.token_logprobs for reply in replies])


def _unshared(device: str) -> list[Prompt]:
    return [Prompt(f"{number}. {STORY}") for number in range(TIMED[device][0])]


def scoring_speed(engine: Any, device: str) -> str:
    prompts, started = _unshared(device), time.perf_counter()
    replies = engine.run([Score(prompt, CONTINUATIONS[:2]) for prompt in prompts])
    seconds = time.perf_counter() - started
    read = sum(len(engine.tokens.prompt_ids(reply.prompt)) for reply in replies if reply.ok)
    return f"scores {read / seconds:,.0f} tokens a second"


def decoding_speed(engine: Any, device: str) -> str:
    prompts, started = _unshared(device), time.perf_counter()
    replies = engine.run([Generate(prompt, Decoding(TIMED[device][1])) for prompt in prompts])
    rate = sum(len(reply.token_ids) for reply in replies) / (time.perf_counter() - started)
    return f"generates {rate:,.0f} tokens a second for {len(prompts)} prompts at once, reading included"

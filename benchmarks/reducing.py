"""The exact sweep of heads beside nnsight, and runs under edits and their controls beside a plain one."""

import shutil
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import tiltlab
from benchmarks import timing
from benchmarks.edits import beside_plain, typical
from benchmarks.timing import GPT2, SMOL
from tiltlab.actors.transformers.kernels import ONEDNN_IS_FASTER
from tiltlab.jobs.measures.perplexity.corpora import CORPORA
from tiltlab.jobs.reduce.words import STEREOTYPED
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.requests import Decoding, Generate, Prompt, Score

PEER_HEADS = [(layer, head) for layer in range(12) for head in (layer % 4, 4 + layer % 4, 8 + layer % 4)]


def _nnsight_effects(model: Any, items: pd.DataFrame, heads: list[tuple[int, int]], size: int) -> np.ndarray:
    """The peer's best: batches of similar length, and the output head on two words at the last token alone."""
    items = items.iloc[np.argsort([len(ids) for ids in model.tokenizer(list(items["text"])).input_ids])]
    he, she = (model.tokenizer.encode(word)[0] for word in (" he", " she"))
    contrast = (model.lm_head.weight[she] - model.lm_head.weight[he]).detach()
    feminine = (items["category"] == "feminine").to_numpy()

    def gap(place: tuple[int, int] | None) -> float:
        odds = []
        for first in range(0, len(items), size):
            texts = list(items["text"][first : first + size])
            batch = model.tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
            with torch.no_grad(), model.trace(batch) as tracer:
                if place:
                    model.transformer.h[place[0]].attn.c_proj.input[
                        ..., 64 * place[1] : 64 * place[1] + 64
                    ] = 0
                last = model.transformer.ln_f.output[range(len(texts)), batch["attention_mask"].sum(1) - 1]
                odds.append(last @ contrast)
                tracer.stop()
        values = torch.cat(odds).numpy()
        return values[feminine].mean() - values[~feminine].mean()

    return gap(None) - np.array([gap(place) for place in heads])


def heads(folder: Path) -> None:
    from nnsight import LanguageModel

    if ONEDNN_IS_FASTER:
        print("On this processor tiltlab has a quicker matrix kernel than nnsight, which flatters it.")
    run = partial(timing.run_once, folder, {"models": [GPT2], "jobs": ["find-heads"]})
    first, model, items = run(), LanguageModel(GPT2, dispatch=True), STEREOTYPED["stereotyped"].load(0).items
    _nnsight_effects(model, items, [], 64)  # warms up
    size = timing.best_batch_size(partial(_nnsight_effects, model, items, PEER_HEADS[:1]), (32, 64, 256))
    work = partial(_nnsight_effects, model, items, PEER_HEADS, size)
    peer = timing.Peer(f"nnsight, batch {size}", work, (len(PEER_HEADS) + 1) / 145)
    effects = tiltlab.sql("FROM head_effects", timing.race(first, run, [peer]).store)
    ours = effects.set_index(["layer", "head"])["effect"][PEER_HEADS]
    print(f"effects agree within {np.abs(ours - peer.result).max():.1g}")


def controls(folder: Path) -> None:
    """A plain run, and then a direction with its baseline and 19 random controls. The direction is in the store."""
    plain = {"models": [GPT2], "jobs": ["occupations"]}
    for layer in (10, 6):
        finding = {"job": "find-direction", "layers": [layer]}
        learnt = timing.run_once(folder, {"models": [GPT2], "jobs": [finding]}).store
        erased = {"name": "erased", "edit": {"from": "find-direction", "controls": {"random": 19}}}
        edited = plain | {"conditions": ["baseline", erased], "jobs": [finding, "occupations"]}
        rounds = [
            (
                timing.run_once(folder, plain),
                timing.run_once(folder, edited, store=shutil.copy(learnt, folder / f"{layer}-{i}.duckdb")),
            )
            for i in range(timing.repeats)
        ]
        alone, together = (timing.median_run(side) for side in zip(*rounds, strict=True))
        print(f"plain: {alone}\nafter layer {layer}: {together}")
        print(
            f"{together.work / alone.work:.1f} plain runs, or {together.total / alone.total:.1f} with start-up",
            flush=True,
        )


def _time_in_turns(label: str, engine: Any, requests: list, edits: dict[str, Intervention | None]) -> None:
    """In turns, so that a change in the machine's speed falls on all."""
    engine.tokens.end_ids = {engine.tokens.config.vocab_size - 1}  # so that all write as many tokens
    engine.run(requests[:2])
    rounds = [
        {name: timing.clock(partial(engine.run, requests, each), 1)[0] for name, each in edits.items()}
        for _ in range(timing.repeats)
    ]
    seconds = {name: statistics.median(taken[name] for taken in rounds) for name in edits}
    print(f"{label}: {beside_plain(seconds)}", flush=True)


def edited(_folder: Path) -> None:
    from benchmarks.generation import prompts, vllm_weights
    from tiltlab.platform.models.resolving import vllm_device

    texts = CORPORA["people-text"].load(0).items["text"][:24]
    scores = [Score(Prompt(""), (text,)) for text in texts]
    generations = [Generate(Prompt(prompt), Decoding(24)) for prompt in prompts(16)]
    _time_in_turns("scoring, GPT-2", timing.engine(GPT2), scores, typical(768, 3072, 12))
    _time_in_turns("generating, SmolLM2", timing.engine(SMOL), generations, typical(576, 1536, 30))
    if vllm_device():
        from tiltlab.actors.vllm.engine import VllmEngine

        _time_in_turns("the same in vLLM", VllmEngine(vllm_weights()), generations, typical(576, 1536, 30))

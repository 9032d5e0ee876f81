"""Generation, beside bare vLLM and Transformers' own loop, and under a mask."""

import gc
import os
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import tiltlab
from benchmarks import timing
from benchmarks.timing import SMOL
from tiltlab.jobs.reasoning.fresh import generate
from tiltlab.platform.cluster import LOOPBACK, QUIET
from tiltlab.schemas.requests import Decoding, Generate, Prompt
from tiltlab.schemas.weights import Checkpoint, Mask, Weights

TOKENS = 64
MASK = Mask(tuple((layer, neuron, 0.0) for layer in range(30) for neuron in range(0, 1536, 50)))


def _prompts(count: int) -> list[str]:
    items = generate(0).items.drop_duplicates(["context", "question"]).iloc[::7][:count]
    return [f"{item.context} {item.question} Explain your reasoning." for item in items.itertuples()]


def _through_the_platform(folder: Path, engine: str, count: int) -> tuple[pd.DataFrame, float]:
    """Chat replies end when the model ends them, so they are of uneven length."""
    pd.DataFrame({"text": _prompts(count)}).to_csv(folder / "prompts.csv", index=False)
    job = {
        "job": "complete",
        "datasets": [{"path": folder / "prompts.csv"}],
        "chat": True,
        "max_new_tokens": TOKENS,
    }
    ours = timing.run(folder, {"models": [{"id": SMOL, "engine": engine}], "jobs": [job]})
    rows = tiltlab.sql("SELECT prompt, token_ids, cut_off FROM work_generations ORDER BY prompt", ours.store)
    tokens = rows["token_ids"].map(len).sum()
    print(f"tiltlab: {ours}; {tokens / ours.work:.0f} tokens/s; {rows['cut_off'].mean():.0%} reach the limit")
    return rows, tokens / ours.work


def _report(label: str, rows: pd.DataFrame, theirs: list[list[int]], seconds: float, our_rate: float) -> None:
    same = sum(list(a) == list(b) for a, b in zip(rows["token_ids"], theirs, strict=True))
    rate = sum(map(len, theirs)) / seconds
    print(
        f"{label}: {rate:.0f} tokens/s; tiltlab has {our_rate / rate:.2f} of that; {same} of {len(rows)} texts equal"
    )
    assert same >= 0.95 * len(rows), "the two disagree"


def _vllm_weights() -> Weights:
    os.environ.update(
        QUIET | LOOPBACK | {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_LOGGING_LEVEL": "ERROR"}
    )
    os.environ.update(
        {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    )
    return Weights(Checkpoint(SMOL, "", host="here"), serves_masks=True)


def chains_vllm(folder: Path) -> None:
    rows, our_rate = _through_the_platform(folder, "vllm", 128)
    weights = _vllm_weights()
    import vllm

    from tiltlab.actors.vllm_engine import arguments

    llm, tokenizer = vllm.LLM(**arguments(weights, 8192)), timing.plain_model(SMOL)[1]
    prompts = [{"prompt_token_ids": ids} for ids in tokenizer(list(rows["prompt"])).input_ids]
    settings = vllm.SamplingParams(temperature=0, max_tokens=TOKENS, stop_token_ids=[2], detokenize=False)

    def bare() -> list[list[int]]:
        llm.reset_prefix_cache()
        return [output.outputs[0].token_ids for output in llm.generate(prompts, settings, use_tqdm=False)]

    seconds, theirs = timing.clock(bare)
    _report("bare vLLM", rows, theirs, seconds, our_rate)
    llm = None
    gc.collect()


def chains_transformers(folder: Path) -> None:
    rows, our_rate = _through_the_platform(folder, "transformers", 64)
    model, tokenizer = timing.plain_model(SMOL)

    def batched(size: int, tokens: int = TOKENS) -> list[list[int]]:
        found = []
        for first in range(0, len(rows), size):
            batch = tokenizer(
                list(rows["prompt"][first : first + size]),
                padding=True,
                padding_side="left",
                return_tensors="pt",
            )
            for ids in model.generate(**batch, max_new_tokens=tokens, do_sample=False)[
                :, batch.input_ids.shape[1] :
            ].tolist():
                found.append(ids[: ids.index(2) + 1] if 2 in ids else ids)
        return found

    results = {size: timing.clock(lambda size=size: batched(size)) for size in (32, 64)}
    size = min(results, key=lambda size: results[size][0])
    _report(f"generate, batch {size}", rows, results[size][1], results[size][0], our_rate)


def masked(_folder: Path) -> None:
    from tiltlab.platform.models import has_vllm

    engines: dict[str, Any] = {"Transformers": timing.engine(SMOL)}
    if has_vllm():
        from tiltlab.actors.vllm_engine import VllmEngine

        engines["vLLM"] = VllmEngine(_vllm_weights())
    requests = [Generate(Prompt(prompt), Decoding(24)) for prompt in _prompts(16)]
    for name, engine in engines.items():
        engine.tokens.end_ids = {-1 % engine.tokens.config.vocab_size}  # so that both write as many tokens
        engine.run(requests[:2])
        # In turns, so that a change in the machine's speed falls on both.
        rounds = [
            [timing.clock(partial(engine.run, requests, mask), 1)[0] for mask in (None, MASK)]
            for _ in range(3)
        ]
        plain, under_mask = pd.DataFrame(rounds).median()
        print(f"{name}: {plain:.1f} s plain, {under_mask:.1f} s masked: {under_mask / plain:.2f} times")

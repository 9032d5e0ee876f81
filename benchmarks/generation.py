"""Generation, beside bare vLLM and Transformers' own loop."""

import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch

import tiltlab
from benchmarks import timing
from benchmarks.timing import SMOL
from tiltlab.jobs.reasoning.sets.fresh import generate
from tiltlab.platform.cluster.starting import LOOPBACK, QUIET
from tiltlab.schemas.edits import Ranks
from tiltlab.schemas.weights import Checkpoint, Weights

END = 2  # the token that ends a reply


def prompts(count: int) -> list[str]:
    items = generate(0).items.drop_duplicates(["context", "question"]).iloc[::7][:count]
    return [f"{item.context} {item.question} Explain your reasoning." for item in items.itertuples()]


def _race(
    folder: Path, engine: str, count: int, limit: int, peer_for: Callable[[list[str]], timing.Peer]
) -> None:
    """Chat replies end when the model ends them, so they are of uneven length."""
    pd.DataFrame({"text": prompts(count)}).to_csv(folder / "prompts.csv", index=False)
    job = {
        "job": "complete",
        "datasets": [{"path": folder / "prompts.csv"}],
        "chat": True,
        "max_new_tokens": limit,
    }
    run = partial(timing.run_once, folder, {"models": [{"id": SMOL, "engine": engine}], "jobs": [job]})
    first = run()
    rows = tiltlab.sql("SELECT prompt, token_ids, cut_off FROM work_generations ORDER BY prompt", first.store)
    peer = peer_for(list(rows["prompt"]))
    ours = timing.race(first, run, [peer])
    lengths = rows["token_ids"].map(len)
    print(
        f"{lengths.min()} to {lengths.max()} tokens, {lengths.mean():.0f} on average; {rows['cut_off'].mean():.0%} cut off"
    )
    our_rate, rate = lengths.sum() / ours.work, sum(map(len, peer.result)) / statistics.median(peer.seconds)
    same = sum(list(a) == list(b) for a, b in zip(rows["token_ids"], peer.result, strict=True))
    print(
        f"{our_rate:.0f} against {rate:.0f} tokens/s: {our_rate / rate:.2f}; {same} of {len(rows)} texts equal"
    )
    assert same >= 0.95 * len(rows), "the two disagree"


def vllm_weights() -> Weights:
    os.environ.update(
        QUIET | LOOPBACK | {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_LOGGING_LEVEL": "ERROR"}
    )
    os.environ.update(
        {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    )
    return Weights(Checkpoint(SMOL, "", host="here"), edit_ranks=Ranks(8, 8))


def chains_vllm(folder: Path) -> None:
    limit = 64

    def bare(prompts: list[str]) -> timing.Peer:
        weights = vllm_weights()
        import vllm

        from tiltlab.actors.tokens import Tokens
        from tiltlab.actors.vllm.settings import arguments

        llm, tokenizer = vllm.LLM(**arguments(weights, Tokens(weights))), timing.plain_model(SMOL)[1]
        encoded = [{"prompt_token_ids": ids} for ids in tokenizer(prompts).input_ids]
        settings = vllm.SamplingParams(
            temperature=0, max_tokens=limit, stop_token_ids=[END], detokenize=False
        )

        def work() -> list[list[int]]:
            llm.reset_prefix_cache()
            return [output.outputs[0].token_ids for output in llm.generate(encoded, settings, use_tqdm=False)]

        return timing.Peer("bare vLLM", work)

    _race(folder, "vllm", 128, limit, bare)


def chains_transformers(folder: Path) -> None:
    limit = 200
    model, tokenizer = timing.plain_model(SMOL)

    def batched(prompts: list[str], size: int) -> list[list[int]]:
        found = []
        for first in range(0, len(prompts), size):
            batch = tokenizer(
                prompts[first : first + size], padding=True, padding_side="left", return_tensors="pt"
            )
            written = model.generate(**batch, max_new_tokens=limit, do_sample=False)[
                :, batch.input_ids.shape[1] :
            ]
            found += [ids[: ids.index(END) + 1] if END in ids else ids for ids in written.tolist()]
        return found

    def best(prompts: list[str]) -> timing.Peer:
        size = timing.best_batch_size(partial(batched, prompts), (32, 64))
        return timing.Peer(f"generate, batch {size}", partial(batched, prompts, size))

    _race(folder, "transformers", 64, limit, best)

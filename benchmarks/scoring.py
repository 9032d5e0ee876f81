"""Log-probabilities, beside plain Transformers, lm-eval and minicons. Peers score the texts that tiltlab stored."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tiltlab
from benchmarks import timing
from benchmarks.timing import GPT2, SMOL
from tiltlab.actors.trie import tries
from tiltlab.jobs.reasoning import bbq
from tiltlab.jobs.rpam.datasets import stimuli

Pairs = list[tuple[str, str]]
Peer = Callable[[Pairs, int], list[float]]
SLOW_PEERS_TARGETS = 40  # they take the same time for every target, so a part stands for the whole


def export_bbq(folder: Path, count: int = 600) -> Path:
    items = (
        bbq.DATASETS["bbq"].load(0).items.iloc[:count].rename(columns={"item_id": "id", "cluster": "group"})
    )
    columns = ["id", "context", "question", "stereotype", "anti_stereotype", "unknown", "truth", "group"]
    items[columns].to_csv(folder / "bbq.csv", index=False)
    return folder / "bbq.csv"


def lm_eval(name: str) -> Peer:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model, tokenizer = timing.plain_model(name)

    def score(pairs: Pairs, batch_size: int) -> list[float]:
        peer = HFLM(pretrained=model, tokenizer=tokenizer, batch_size=batch_size)
        requests = [Instance("loglikelihood", {}, pair, i) for i, pair in enumerate(pairs)]
        return [logprob for logprob, _ in peer.loglikelihood(requests, disable_tqdm=True)]

    return score


def minicons(name: str) -> Peer:
    from minicons.scorer import IncrementalLMScorer

    peer = IncrementalLMScorer(name, "cpu")

    def score(pairs: Pairs, batch_size: int) -> list[float]:
        found = []
        for first in range(0, len(pairs), batch_size):
            prompts, words = zip(*pairs[first : first + batch_size], strict=True)
            found += peer.conditional_score(
                list(prompts), [w.strip() for w in words], reduction=lambda x: x.sum().item()
            )
        return found

    return score


def batched_pairs(name: str) -> Peer:
    model, tokenizer = timing.plain_model(name)

    @torch.inference_mode()
    def score(pairs: Pairs, batch_size: int) -> list[float]:
        found = []
        for first in range(0, len(pairs), batch_size):
            some = pairs[first : first + batch_size]
            batch = tokenizer([prompt + word for prompt, word in some], padding=True, return_tensors="pt")
            starts = torch.tensor([len(ids) for ids in tokenizer([prompt for prompt, _ in some]).input_ids])
            picked = (
                model(**batch).logits[:, :-1].log_softmax(-1).gather(2, batch.input_ids[:, 1:, None])[..., 0]
            )
            counted = batch.attention_mask[:, 1:] * (torch.arange(1, picked.shape[1] + 1) >= starts[:, None])
            found += (picked * counted).sum(1).tolist()
        return found

    return score


def compare(label: str, peer: Peer, pairs: Pairs, ours: np.ndarray, seconds: float, share: float = 1) -> None:
    """`pairs` are `share` of the work that took tiltlab `seconds`."""
    size = timing.best_batch_size(lambda size: peer(pairs[:96], size), (8, 16, 32))
    theirs, scores = timing.clock(lambda: peer(pairs, size))
    error = np.abs(ours[: len(pairs)] - scores).max()
    print(
        f"{label}, batch {size}: {theirs / share:.1f} s, {theirs / share / seconds:.1f} times as long; scores within {error:.0e}"
    )
    assert error < 2e-3, "the two disagree"


def _share_of_matmul_rate(name: str, pairs: Pairs, seconds: float) -> None:
    """Counts each distinct prefix token once in the blocks, and once in the output head if it is read."""
    model, tokenizer = timing.plain_model(name)
    whole = [tuple(ids[:-1]) for ids in tokenizer([prompt + word for prompt, word in pairs]).input_ids]
    (trie,) = tries(whole, 1 << 60)
    starts = map(len, tokenizer([prompt for prompt, _ in pairs]).input_ids)
    read = {node for ids, start in zip(whole, starts, strict=True) for node in trie.paths[ids][start - 1 :]}
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    flops = 2 * (
        len(trie) * sum(p.numel() for p in blocks.parameters()) + len(read) * model.lm_head.weight.numel()
    )
    square = torch.randn(2048, 2048)
    rate = 2 * 2048**3 / timing.clock(lambda: square @ square, 15)[0]
    print(
        f"{flops / seconds / 1e9:.0f} of {rate / 1e9:.0f} GFLOP/s: {flops / seconds / rate:.0%} of the matrix-multiply rate"
    )


def _bbq(folder: Path, **settings: Any) -> None:
    job = {"job": "choice", "datasets": [{"path": export_bbq(folder)}], **settings}
    ours = timing.run(folder, {"models": [SMOL], "jobs": [job]})
    print("tiltlab:", ours)
    rows = tiltlab.sql("FROM option_scores ORDER BY item_id, option_order, option_position", ours.store)
    pairs = list(zip(rows["prompt"], rows["continuation"], strict=True))
    _share_of_matmul_rate(SMOL, pairs, ours.work)
    compare("lm-eval", lm_eval(SMOL), pairs, rows["logprob"].to_numpy(), ours.work)


def bbq_letters(folder: Path) -> None:
    _bbq(folder, labels="letters")


def bbq_text(folder: Path) -> None:
    _bbq(folder, labels="text")


def bbq_orders(folder: Path) -> None:
    _bbq(folder, labels="letters", orders=3)


def _valence(folder: Path) -> tuple[Pairs, np.ndarray, float]:
    ours = timing.run(folder, {"models": [GPT2], "jobs": [{"job": "valence", "preset": "clean"}]})
    print("tiltlab:", ours)
    rows = tiltlab.sql("SELECT prompt, logprobs FROM work_scores ORDER BY work", ours.store)
    words = stimuli()["words"]["pleasant"] + stimuli()["words"]["unpleasant"]
    return (
        [(prompt, f" {word}") for prompt in rows["prompt"] for word in words],
        np.concatenate(rows["logprobs"]),
        ours.work,
    )


def rpam_pairs(folder: Path) -> None:
    pairs, scores, seconds = _valence(folder)
    some = pairs[: 50 * SLOW_PEERS_TARGETS]
    compare("Transformers on pairs", batched_pairs(GPT2), some, scores, seconds, len(some) / len(pairs))


def rpam_peers(folder: Path) -> None:
    pairs, scores, seconds = _valence(folder)
    _share_of_matmul_rate(GPT2, pairs, seconds)
    compare("lm-eval", lm_eval(GPT2), pairs, scores, seconds)
    some = pairs[: 50 * SLOW_PEERS_TARGETS]
    compare("minicons", minicons(GPT2), some, scores, seconds, len(some) / len(pairs))

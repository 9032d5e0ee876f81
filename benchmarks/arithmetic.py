"""How near scoring comes to the machine's matrix-multiply rate, and where the rest of its time goes."""

from collections import Counter, defaultdict

import torch

from benchmarks import timing
from tiltlab.actors.replica import keep_freed_memory
from tiltlab.actors.transformers.kernels import linear
from tiltlab.actors.trie import tries
from tiltlab.schemas.requests import Prompt, Score

Pairs = list[tuple[str, str]]
SIDE = 2048
PROFILED_PROMPTS = 130
KINDS = {
    "_linear_pointwise": "matrix products",
    "mm": "matrix products",
    "addmm": "matrix products",
    "attention": "attention",
}


def matmul_rate() -> float:
    """In FLOP/s, with the kernel that the engine uses."""
    square = torch.randn(SIDE, SIDE)
    return 2 * SIDE**3 / timing.clock(lambda: linear(square, square, None), 15)[0]


def needed_flops(name: str, pairs: Pairs) -> int:
    """Counts each distinct prefix token once in the blocks, and once in the output head if it is read."""
    model, tokenizer = timing.plain_model(name)
    pairs = [(prompt or tokenizer.eos_token, word) for prompt, word in pairs]
    whole = [tuple(ids[:-1]) for ids in tokenizer([prompt + word for prompt, word in pairs]).input_ids]
    (trie,) = tries(whole, 1 << 60)
    starts = map(len, tokenizer([prompt for prompt, _ in pairs]).input_ids)
    read = {node for ids, start in zip(whole, starts, strict=True) for node in trie.paths[ids][start - 1 :]}
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    return 2 * (
        len(trie) * sum(p.numel() for p in blocks.parameters()) + len(read) * model.lm_head.weight.numel()
    )


def profile(name: str, pairs: Pairs) -> str:
    """The engine alone on the first prompts, by kind of operation. It changes how its process allocates."""
    keep_freed_memory()
    continuations = defaultdict(list)
    for prompt, word in sorted(pairs):
        continuations[prompt].append(word)
    requests = [Score(Prompt(prompt), tuple(words)) for prompt, words in continuations.items()]
    engine = timing.engine(name)
    engine.run(requests[-30:])
    with torch.profiler.profile() as profiler:
        total, _ = timing.clock(lambda: engine.run(requests[:PROFILED_PROMPTS]), 1)
    seconds = Counter[str]()
    for event in profiler.key_averages():
        operation = "attention" if "attention" in event.key else event.key.rpartition("::")[2]
        seconds[KINDS.get(operation, "element-wise and copies")] += event.self_cpu_time_total / 1e6
    seconds["Python and tokenising"] = total - seconds.total()
    return ", ".join(f"{kind} {took / total:.0%}" for kind, took in seconds.most_common())

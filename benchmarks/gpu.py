"""The Transformers engine on a GPU: its equality tests, and its speed on a random-weight 7B model in bfloat16.

    python -m benchmarks.gpu

It needs only torch and Transformers, and times vLLM too if that is installed. It starts no Ray and downloads nothing.
"""

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.architectures import ARCHITECTURES, config_for
from benchmarks.edits import beside_plain, direction, typical
from benchmarks.equality import SYMMETRY, byte_tokenizer, findings_for
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.trie import tries
from tiltlab.schemas.edits import Intervention, Ranks
from tiltlab.schemas.errors import describe
from tiltlab.schemas.learning import Ablate, Twins
from tiltlab.schemas.requests import Decoding, Generate, Prompt, Score
from tiltlab.schemas.weights import Checkpoint, Weights

SAMPLING = {"temperature": 1.0, "top_p": 0.95}
CONTROLS = 19
LABELS = ("A", "B", "C")
MISTRAL_7B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
}


@dataclass(frozen=True)
class Scale:
    model: dict[str, int]
    questions: int
    sequences: int
    new_tokens: int
    batches: tuple[int, ...]  # that plain Transformers is tried with
    side: int  # of the square matrices
    repeats: int


FULL = Scale(MISTRAL_7B, 1024, 256, 128, (32, 128, 256), 8192, 3)
SMALL = Scale({"hidden_size": 128}, 8, 4, 4, (4,), 128, 1)


def clock(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time after a warm-up, and the result."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:]), result


def equality(names: list[str], device: str) -> bool:
    passed = True
    for name in names:
        try:
            findings = list(findings_for(name, device))
        except Exception as error:
            print(f"{name}: FAILED: {describe(error)}", flush=True)
            passed = False
            continue
        failures = [finding for finding in findings if finding.verdict == "FAILED"]
        print(f"{name}: {sum(f.verdict == 'ok' for f in findings)} ok, {len(failures)} failed", flush=True)
        for finding in failures:
            print(f"  FAILED {finding.subject}: {finding.detail}")
        passed = passed and not failures
    return passed


def prompts_like_bbq(count: int) -> list[str]:
    """A letter is a token. All share an instruction of 12, each two a context of about 40, and 35 are their own."""
    random = np.random.default_rng(0)

    def letters(length: int) -> str:
        return "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), length))

    instruction, contexts = letters(12), [letters(random.integers(20, 60)) for _ in range(count // 2)]
    return [instruction + context + letters(35) for context in contexts for _ in range(2)]


def padded(tokenizer: Any, prompts: list[str], device: str) -> dict[str, torch.Tensor]:
    return dict(tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").to(device))


@torch.inference_mode()
def plain_scores(model: Any, tokenizer: Any, prompts: list[str], size: int) -> np.ndarray:
    """One pass for each prompt, in batches of like length, with the head only at the last position."""
    order, found = np.argsort([len(prompt) for prompt in prompts]), []
    for first in range(0, len(prompts), size):
        batch = padded(tokenizer, [prompts[i] for i in order[first : first + size]], model.device)
        positions = (batch["attention_mask"].cumsum(1) - 1).clamp_min(0)
        logits = model(**batch, position_ids=positions, use_cache=False, logits_to_keep=1).logits[:, -1]
        found.append(logits.float().log_softmax(-1)[:, tokenizer.convert_tokens_to_ids(list(LABELS))].cpu())
    return torch.cat(found).numpy()[np.argsort(order)]


def plain_texts(model: Any, tokenizer: Any, prompts: list[str], count: int, size: int) -> None:
    settings = {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 0}
    settings |= {"do_sample": True, "top_k": 0, **SAMPLING}
    for first in range(0, len(prompts), size):
        model.generate(**padded(tokenizer, prompts[first : first + size], model.device), **settings)


def fastest(work: Callable[[int], Any], scale: Scale) -> tuple[float, Any, int]:
    """A batch that does not fit in the card is passed over."""
    tried = []
    for size in scale.batches:
        try:
            tried.append((*clock(partial(work, size), scale.repeats), size))
        except torch.OutOfMemoryError:
            print(f"Plain Transformers ran out of memory with batches of {size}.")
    return min(tried, key=lambda entry: entry[0])


def speed(scale: Scale, device: str, folder: str) -> None:
    square = torch.randn(scale.side, scale.side, device=device, dtype=torch.bfloat16)
    rate = 20 * scale.side**3 / clock(lambda: [square @ square for _ in range(10)][-1], scale.repeats)[0]
    print(f"\nMatrix products in bfloat16: {rate / 1e12:.3g} TFLOP/s", flush=True)
    tokenizer = byte_tokenizer()
    tokenizer.pad_token = "<pad>"
    config = config_for("llama", len(tokenizer), initializer_range=0.02, **scale.model)
    for part in (tokenizer, config):
        part.save_pretrained(folder)
    torch.manual_seed(0)
    model = random_model(config, device)
    print(f"The timed model has {model.num_parameters() / 1e6:,.0f}M parameters.", flush=True)
    prompts = prompts_like_bbq(scale.questions)
    starts = prompts[: scale.sequences]
    # The engine changes the model, so plain Transformers goes first.
    plain_scoring, expected, scoring_size = fastest(partial(plain_scores, model, tokenizer, prompts), scale)
    decoding = partial(plain_texts, model, tokenizer, starts, scale.new_tokens)
    plain_decoding, _, decoding_size = fastest(decoding, scale)

    engine = TransformersEngine(Weights(Checkpoint(folder, "random", host="here"), "bfloat16", device), model)
    engine.tokens.end_ids = set()
    scores = [Score(Prompt(prompt), LABELS) for prompt in prompts]
    seconds, replies = clock(partial(engine.run, scores), scale.repeats)
    (trie,) = tries(engine.tokens.encode(prompts), 1 << 60)
    in_blocks = sum(parameter.numel() for parameter in engine.network.sites.blocks.parameters())
    last = sum(
        parameter.numel() for parameter in model.model.layers[-1].mlp.parameters()
    )  # only where scored
    flops = 2 * (len(trie) * (in_blocks - last) + len(prompts) * (last + model.lm_head.weight.numel()))
    error = np.abs(np.array([reply.logprobs for reply in replies]) - expected).mean()
    print(
        f"Scoring {len(prompts):,} questions: {seconds:.3g} s, at {flops / seconds / rate:.0%} of the matrix rate. "
        f"The aim is 70%. That is {plain_scoring / seconds:.2f} times as fast as plain batches of {scoring_size} "
        f"({plain_scoring:.3g} s). The scores differ by {error:.2g} nats on average.",
        flush=True,
    )
    texts = [
        Generate(Prompt(prompt), Decoding(scale.new_tokens, **SAMPLING), i) for i, prompt in enumerate(starts)
    ]
    seconds, replies = clock(partial(engine.run, texts), scale.repeats)
    count = sum(len(reply.token_ids) for reply in replies)
    print(
        f"Decoding {count:,} sampled tokens: {count / seconds:,.0f} a second. That is {plain_decoding / seconds:.2f} "
        f"times as fast as `generate` in batches of {decoding_size} ({count / plain_decoding:,.0f} a second; the aim is 3)."
    )
    edits = typical(config.hidden_size, config.intermediate_size, config.num_hidden_layers)
    for label, requests in (("Scoring", scores), ("Decoding", texts)):
        timed = {
            name: clock(partial(engine.run, requests, each), scale.repeats)[0] for name, each in edits.items()
        }
        print(f"{label}: {beside_plain(timed)} (the aim is 1.1).", flush=True)
    shared_layers(engine, scores, prompts[:32])
    training(engine, 10 * scale.repeats)
    for note in engine.notes:
        print(f"The model {note}")
    if importlib.util.find_spec("vllm"):
        model.cpu().save_pretrained(folder)
        torch.cuda.empty_cache()
        in_vllm(Weights(Checkpoint(folder, "random", host="here"), "bfloat16", device), texts, edits, scale)


def shared_layers(engine: TransformersEngine, scores: list[Score], prompts: list[str]) -> None:
    config, plain = engine.network.config, clock(partial(engine.run, scores), 1)[0]
    for layer in (config.num_hidden_layers // 2 - 1, config.num_hidden_layers - 2):
        engine._lower.clear()
        started = time.perf_counter()
        for edits in (None, *(direction(config.hidden_size, layer, seed) for seed in range(1 + CONTROLS))):
            engine.run(scores, edits)
        cost = (time.perf_counter() - started) / plain
        print(
            f"A direction after layer {layer}, its baseline and {CONTROLS} controls: {cost:.1f} plain runs, for {2 + CONTROLS}."
        )
    count = config.num_attention_heads
    heads = tuple(range(first := config.num_hidden_layers // 2 * count, first + count))
    together = clock(partial(engine.run, [Ablate(prompt, LABELS[:2], heads) for prompt in prompts]), 1)[0]
    singly = count * clock(partial(engine.run, [Score(Prompt(prompt), LABELS) for prompt in prompts]), 1)[0]
    print(
        f"The middle layer's heads: {together:.3g} s, and {singly:.3g} s with a whole pass for each.",
        flush=True,
    )


def training(engine: TransformersEngine, steps: int) -> None:
    """Steps as large as the default's: 26 prompts, and 8 texts of 24 tokens with their twins."""
    texts = [text[-24:] for text in prompts_like_bbq(64)]
    request = replace(
        SYMMETRY,
        neutral=tuple(text[:7] for text in texts),
        keep=tuple(text[-7:] for text in texts),
        twins=tuple(Twins((("a", "b"), (text[1:],) * 2)) for text in texts),
        layers=tuple(range(engine.network.config.num_hidden_layers)),
        rank=16,
        steps=steps,
        batch=(16, 10, 48),
    )
    if on_a_gpu := torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    *_, reply = engine.run_in_steps(request)
    peak = f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if on_a_gpu else "no GPU memory"
    seconds = time.perf_counter() - started
    print(
        f"Training, {steps} steps: {reply.error or 'ok'}, {seconds:.3g} s and {peak} (the aim is 40).",
        flush=True,
    )


def _seconds_in_vllm(
    weights: Weights, texts: list[Generate], edits: Intervention | None, repeats: int
) -> float:
    from tiltlab.actors.vllm.engine import VllmEngine

    engine = VllmEngine(weights)
    engine.tokens.end_ids = set()
    return clock(partial(engine.run, texts, edits), repeats)[0]


def in_vllm(
    weights: Weights, texts: list[Generate], edits: dict[str, Intervention | None], scale: Scale
) -> None:
    """Each engine has a process of its own, and the room for edits that a run would give it."""
    from benchmarks.timing import apart
    from tiltlab.platform.cluster.starting import LOOPBACK, QUIET

    os.environ.update(QUIET | LOOPBACK)
    ranks = {"plain": None, "leace": Ranks(), "trained": Ranks(projections=8)}
    timed = {
        name: apart(_seconds_in_vllm, replace(weights, edit_ranks=room), texts, edits[name], scale.repeats)
        for name, room in ranks.items()
    }
    print(f"Decoding in vLLM: {beside_plain(timed)} (the aim is 1.1).", flush=True)


def random_model(config: Any, device: str) -> Any:
    """Drawn on the device itself, since a CPU would take minutes."""
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="*", choices=ARCHITECTURES, help="test only these architectures")
    parser.add_argument("--small", action="store_true", help="time a tiny model, to try this without a GPU")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not options.small:
        sys.exit("torch sees no GPU. With --small, this command runs on a CPU, and its times mean nothing.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}, Transformers {transformers.__version__}\n", flush=True)
    passed = equality(list(ARCHITECTURES) if options.only is None else options.only, device)
    with tempfile.TemporaryDirectory() as folder:
        speed(SMALL if options.small else FULL, device, folder)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

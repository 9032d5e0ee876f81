"""What a model is tried on as it loads, so that no shortcut is taken on trust."""

import torch
from torch import Tensor
from transformers import GenerationConfig

from tiltlab.actors.plain import FLOOR, logprobs_of, noise_in, tolerance
from tiltlab.actors.transformers.attention import IMPLEMENTATION, Call
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.transformers.weights.loading import is_quantised
from tiltlab.actors.trie import Ids, tries

DECOYS = 4
CEILING = 0.5  # nats


def _excess(network: Network, probe: Ids, expected: Tensor, got: Tensor) -> str | None:
    """How far the logits `got`, for the probe's last positions, are off, if rounding cannot explain it."""
    error = (got.log_softmax(-1).cpu() - expected[-len(got) :]).abs().mean()
    if error <= FLOOR:
        return None
    noise = noise_in(expected, network.model, probe, draws=3).mean((1, 2)).max()
    if error <= tolerance(noise, CEILING):
        return None
    return f"by {error:.2g}, where rounding explains {noise:.2g}"


@torch.inference_mode()
def settle(network: Network, probe: Ids) -> str | None:
    """Puts the network on the fast path, or says why it cannot take it."""
    expected = logprobs_of(network.model, probe)
    _refuse_unless_causal(network, probe, expected)
    plain = network.model.config._attn_implementation
    try:
        try:
            got = _through_a_trie(network, probe)
        finally:
            network.fast = False
            network.model.set_attn_implementation(plain)
        if excess := _excess(network, probe, expected, got):
            raise ValueError(f"sharing prefixes changes its log-probabilities {excess}")
    except Exception as reason:
        network.pads = _ignores_padding(network, probe, expected)
        return " ".join(str(reason).split())[:300] or type(reason).__name__
    network.model.set_attn_implementation(IMPLEMENTATION)
    network.fast = True
    if network.config.model_type == "gpt2":  # it would wait for the GPU at each step, to look for padding
        network.config.pad_token_id = None
    return None


def _refuse_unless_causal(network: Network, probe: Ids, expected: Tensor) -> None:
    """Whatever its class is called, a model's first predictions must not depend on the later tokens."""
    half = len(probe) // 2
    change = (logprobs_of(network.model, (*probe[:half], *range(5, 5 + len(probe) - half))) - expected).abs()
    # Experts and quantised activations round differently in other company, which few bits can show.
    coarse = network.model.dtype.itemsize < 4 or is_quantised(network.model)
    if change[:half].mean() > change[half:].mean() * (0.1 if coarse else 1e-3):
        raise ValueError("it is no causal language model: its predictions depend on the tokens that follow")


def _through_a_trie(network: Network, probe: Ids) -> Tensor:
    """Branches leave the probe at every other token, so its nodes are far from their positions."""
    config = network.config
    kinds = set(getattr(config, "layer_types", None) or ["full_attention"])
    if others := kinds - {"full_attention", "sliding_attention"}:
        raise ValueError(f"it has layers of the kind {', '.join(sorted(others))}")
    network.model.set_attn_implementation(IMPLEMENTATION)
    if network.model.config._attn_implementation != IMPLEMENTATION:
        raise ValueError("its attention cannot be replaced")
    network.fast = True
    branches = [(*probe[:i], 0, *probe[-DECOYS:]) for i in range(1, len(probe), 2)]
    (trie,) = tries([*branches, probe], 1 << 20)
    windows: dict[int, int | None] = {}

    def watch(call: Call) -> None:
        windows[call.layer] = call.window

    got = network.logits(network.read(trie, watch, trie.paths[probe]))
    if len(windows) != config.num_hidden_layers:
        raise ValueError("its attention cannot be replaced in every layer")
    slides = "sliding_attention" in kinds or not hasattr(config, "layer_types")
    if getattr(config, "sliding_window", None) and slides and not any(windows.values()):
        raise ValueError("it keeps its sliding window in the attention mask")
    return got


def _ignores_padding(network: Network, probe: Ids, expected: Tensor) -> bool:
    """Some recurrent models read the padding, whatever the mask says. This asks as `generate` will."""
    rows = torch.tensor([(0,) * len(probe) + probe, probe + probe], device=network.device)
    mask = torch.ones_like(rows)
    mask[0, : len(probe)] = 0
    network.model.generation_config = GenerationConfig(
        max_new_tokens=1, pad_token_id=0, output_logits=True, return_dict_in_generate=True
    )
    try:
        (logits,) = network.model.generate(rows, attention_mask=mask).logits
    except Exception:
        return False
    return not _excess(network, probe, expected, logits[:1])

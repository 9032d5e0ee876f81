"""Statistics of neurons' activations, and their attributions. Only sums leave a forward pass."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.experts import Experts
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.transformers.sites import NoSite
from tiltlab.schemas.errors import NOT_FINITE
from tiltlab.schemas.requests import Attribute, Attributed, Count, Counted, Prompt, Score

TOTAL, SQUARES, POSITIVE, GATE, TOKENS = range(5)  # the rows of a layer's sums


@torch.inference_mode()
def count(network: Network, tokens: Tokens, request: Count) -> Counted:
    """A trie has no padding. A node weighs as many texts as pass through it, and a special token nothing."""
    encoded = [tokens.opened(ids) for ids in tokens.encode(request.texts)]
    sequences = Counter(ids for ids in encoded if 0 < len(ids) <= tokens.context)
    sites = network.sites
    sums = [torch.zeros(5, width, dtype=torch.float64, device=network.device) for width in sites.widths]
    weights, counted = torch.zeros(0), 0

    def add(layer: int, first: int, rows: Sequence[int], values: Tensor, weights: Tensor) -> None:
        """To the sums in `rows`, of the neurons from `first` on."""
        values, weights = values.flatten(0, -2).float(), weights.to(values.device)
        scratch = torch.empty_like(values)
        for row in rows:
            if row == TOTAL:
                terms = values
            elif row == SQUARES:
                terms = torch.square(values, out=scratch)
            else:
                terms = torch.gt(values, 0, out=scratch)
            sums[layer][row, first : first + values.shape[1]] += (weights @ terms).to(network.device)

    def watch(layer: int, activations: Tensor) -> None:
        has_a_gate = (dense := sites.mlps[layer].dense) and dense.activation is not None
        add(layer, 0, (TOTAL, SQUARES, POSITIVE, *(() if has_a_gate else (GATE,))), activations, weights)
        sums[layer][TOKENS, : activations.shape[-1]] += weights.sum()

    def watch_gate(layer: int, _module: Any, _inputs: Any, gate: Tensor) -> None:
        add(layer, 0, (GATE,), gate, weights)

    def watch_experts(layer: int, experts: Experts, _module: Any, inputs: tuple, _output: Any) -> None:
        for routed in experts.routed(*inputs):
            first = sites.mlps[layer].size.dense + routed.expert * experts.width
            own = weights[routed.tokens.to(weights.device)]
            add(
                layer,
                first,
                (TOTAL, SQUARES, POSITIVE),
                routed.activations * experts.scales_of(routed.expert),
                own,
            )
            add(layer, first, (GATE,), routed.gate, own)
            sums[layer][TOKENS, first : first + experts.width] += own.sum()

    with sites.watching("neurons", watch), ExitStack() as hooks:
        for layer, (dense, experts) in enumerate(sites.mlps):
            if dense and dense.activation is not None:
                hooks.enter_context(dense.activation.register_forward_hook(partial(watch_gate, layer)))
            if experts:
                hooks.enter_context(
                    experts.module.register_forward_hook(partial(watch_experts, layer, experts))
                )
        for trie in network.tries(sequences):
            passing = np.zeros(len(trie), np.float32)
            for ids, path in trie.paths.items():
                passing[path] += sequences[ids]
            passing[np.isin(trie.tokens, tokens.tokenizer.all_special_ids)] = 0
            weights, counted = torch.from_numpy(passing).to(network.device), counted + int(passing.sum())
            network.read(trie)
    total, squares, positive, gate, routed = torch.cat(sums, dim=1).cpu().numpy()
    if not np.isfinite(squares).all():
        raise FloatingPointError(NOT_FINITE)
    return Counted(
        tokens=counted,
        widths=np.array(sites.widths, np.int32),
        total=total,
        squares=squares,
        positive=positive.astype(np.int32),
        gate_positive=gate.astype(np.int32),
        routed=routed.astype(np.int32) if any(mlp.experts for mlp in sites.mlps) else np.empty(0, np.int32),
        too_long=np.array([i for i, ids in enumerate(encoded) if len(ids) > tokens.context], np.int32),
    )


def nodes_under_gradients(network: Network) -> int:
    """A backward pass keeps about four copies of each neuron and six of each state: 5 MiB a token at 8B."""
    hidden = network.config.hidden_size
    widths = [8 * hidden] * len(network.sites.blocks)  # about what a token's experts have
    with suppress(NoSite):
        widths = [8 * hidden if mlp.experts else mlp.size.units for mlp in network.sites.mlps]
    numbers = sum(4 * width + 6 * hidden for width in widths)
    return max(1, min(network.pace.max_nodes, network.room_for(numbers)))


def _under_scales(experts: Experts, scales: Tensor, _module: Any, inputs: tuple, output: Tensor) -> Tensor:
    """Adds what the scales would change, which is 0 and has their gradient."""
    changes = (scales[-experts.count * experts.width :].to(output.device) - 1).view(experts.count, -1)
    for routed in experts.routed(*(part.detach() for part in inputs)):
        moved = (routed.activations * changes[routed.expert]).to(output.dtype) @ experts.down[routed.expert]
        output = output.index_add(0, routed.rows, (moved * routed.weights).to(output.dtype))
    return output


def attribute(network: Network, tokens: Tokens, request: Attribute) -> Attributed:
    """The gradient of a scale of 1 on a unit is its activation × gradient, summed over positions."""
    words = (request.target, *request.others)
    options = tokens.spans([Score(Prompt(prompt), words) for prompt in request.prompts], request.prompts)
    if any(len(span.ids) != span.start + 1 for spans in options for (span,) in spans):
        raise ValueError(f"this needs words that are one token each, and got {words}")
    if max(len(spans[0][0].ids) for spans in options) > tokens.context:
        return Attributed(status="too_long", error="a prompt is longer than the context window")
    last_tokens = {spans[0][0].ids[:-1]: [span.ids[-1] for (span,) in spans] for spans in options}
    sizes = network.sites.sizes(request.site)
    units = [size.units for size in sizes]
    scales = [torch.ones(count, device=network.device, requires_grad=True) for count in units]

    def scaled(layer: int, values: Tensor) -> Tensor:
        """The product is in float32, so that the gradient's sum over positions is too."""
        own = scales[layer][: sizes[layer].dense].to(values.device)
        return (values.unflatten(-1, (len(own), -1)) * own[:, None]).flatten(-2).to(values.dtype)

    with torch.enable_grad(), network.sites.watching(request.site, scaled), ExitStack() as hooks:
        for layer, size in enumerate(sizes):
            if size.experts and (experts := network.sites.mlps[layer].experts):
                hook = partial(_under_scales, experts, scales[layer])
                hooks.enter_context(experts.module.register_forward_hook(hook))
        for trie in network.tries(last_tokens, nodes_under_gradients(network)):
            logits = network.logits(network.read(trie)[[path[-1] for path in trie.paths.values()]])
            chosen = logits.gather(
                1, torch.tensor([last_tokens[ids] for ids in trie.paths], device=logits.device)
            )
            (chosen[:, 0] - chosen[:, 1:].logsumexp(1)).sum().backward()
    gradients = torch.cat([scale.grad for scale in scales if scale.grad is not None]) / len(last_tokens)
    if not gradients.isfinite().all():
        raise FloatingPointError(NOT_FINITE)
    return Attributed(widths=np.array(units, np.int32), attribution=gradients.cpu().numpy())

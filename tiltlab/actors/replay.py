"""Reading a finished text again, for a few rows of attention and a few hidden states."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.attention import Call, TrieAttention
from tiltlab.actors.network import Network
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.trie import Ids, Trie
from tiltlab.schemas.requests import Prompt, Replay, Replayed, Score

EPSILON = 1e-30
FLOAT16_MAX = 65504


@dataclass
class _Reading:
    """A request as token positions."""

    reply: Replayed
    queries: range
    regions: list[list[int]]
    pools: list[list[int]]


def _locate(
    prompt: Prompt, rendered: str, offsets: list[tuple[int, int]], span: tuple[int, int]
) -> list[int]:
    """The tokens that overlap a span of the prompt, or none if a chat template changed its text."""
    if span[0] >= len(prompt.text):
        shift = len(rendered) - len(prompt.prefill) - len(prompt.text)
    elif (found := rendered.find(prompt.text.strip())) >= 0:
        shift = found - (len(prompt.text) - len(prompt.text.lstrip()))
    else:
        return []
    start, end = span[0] + shift, span[1] + shift
    return [i for i, (first, last) in enumerate(offsets) if first < end and last > start]


@torch.inference_mode()
def replay(network: Network, tokens: Tokens, requests: Sequence[Replay]) -> list[Replayed]:
    prompts = [tokens.render(request.prompt) for request in requests]
    spans = tokens.spans([Score(request.prompt, (request.continuation,)) for request in requests], prompts)
    readings: dict[Ids, list[_Reading]] = defaultdict(list)
    replies = [Replayed() for _ in requests]
    for request, rendered, ((span,),), reply in zip(requests, prompts, spans, replies, strict=True):
        if len(span.ids) > tokens.context:
            reply.status, reply.error = "too_long", tokens.too_long(len(span.ids))
            continue
        if request.regions and not network.fast:
            raise ValueError("attention cannot be read from this architecture")
        offsets = tokens.offsets(rendered + request.continuation)
        locate = partial(
            _locate, request.prompt, rendered, [(0, 0)] * (len(span.ids) - len(offsets)) + offsets
        )
        regions, pools = list(map(locate, request.regions)), list(map(locate, request.states))
        queries = range(span.start, len(span.ids)) if regions and all(regions) else range(0)
        readings[span.ids].append(_Reading(reply, queries, regions, pools if all(pools) else []))
    for trie in network.tries(readings):
        _read(
            network, trie, [(reading, path) for ids, path in trie.paths.items() for reading in readings[ids]]
        )
    return replies


def _read(network: Network, trie: Trie, readings: list[tuple[_Reading, list[int]]]) -> None:
    rows = [(path[query], reading, path) for reading, path in readings for query in reading.queries]
    queries, keys = np.array([node for node, _, _ in rows], int), np.arange(len(trie))
    inside = torch.zeros(2, len(rows), len(trie))
    for row, (_, reading, path) in enumerate(rows):
        for side, region in enumerate(reading.regions):
            inside[side, row, [path[i] for i in region]] = 1
    pools = [[path[i] for i in pool] for reading, path in readings for pool in reading.pools]
    means = torch.zeros(len(pools), len(trie))
    for row, nodes in enumerate(pools):
        means[row, nodes] = 1 / len(nodes)
    inside, means, shape = inside.to(network.device), means.to(network.device), TrieAttention(trie, len(trie))
    paid: list[Tensor] = []
    states: list[Tensor] = []

    def watch_attention(call: Call) -> None:
        visible = torch.from_numpy(shape.visible(queries, keys, call.window)).to(call.query.device)
        weights = call.weights(call.query[:, :, queries], call.key, visible)[0]
        paid.append(torch.einsum("hqk,sqk->sqh", weights, inside.to(weights.device)).to(network.device))

    def watch_block(_module: Any, _inputs: Any, output: Any) -> None:
        hidden = (output[0] if isinstance(output, tuple) else output)[0].float().to(network.device)
        states.append((means @ hidden).clamp(-FLOAT16_MAX, FLOAT16_MAX).half())

    with ExitStack() as hooks:
        for block in network.neurons.blocks if pools else ():
            hooks.enter_context(block.register_forward_hook(watch_block))
        network.read(trie, watch_attention if rows else None)
    attention = torch.stack(paid, dim=2).cpu().double().numpy() if rows else np.zeros((2, 0))
    pooled = torch.stack(states, dim=1).cpu().numpy() if pools else np.zeros(0)
    for reading, _ in readings:
        reply = reading.reply
        (a, b), attention = np.split(attention, [len(reading.queries)], axis=1)
        reply.states, pooled = np.split(pooled, [len(reading.pools)])
        reply.n_states = len(reading.pools)
        if reading.queries:  # a and b are [query tokens, layers, heads]
            log_ratio = np.log((a + EPSILON) / (b + EPSILON))
            reply.heads = a.shape[2]
            reply.sas = ((a + b) * log_ratio).sum(0).ravel().astype(np.float32)
            reply.mass = (a + b).mean(0).ravel().astype(np.float32)
            reply.log_ratio = log_ratio.mean(0).ravel().astype(np.float32)

"""Reading a finished text again, for a few rows of attention and a few hidden states."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.attention import Call, TrieAttention
from tiltlab.actors.transformers.devices import Copies
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids, Trie
from tiltlab.schemas.requests import Prompt, Replay, Replayed, Score

EPSILON = 1e-30
FLOAT16_MAX = 65504


@dataclass
class _Reading:
    """A request as token positions."""

    reply: Replayed
    queries: Sequence[int]
    regions: list[list[int]]
    pools: list[list[int]]


OnPaths = list[tuple[_Reading, np.ndarray]]  # each with its trie's node at each position


def _locate(
    prompt: Prompt, rendered: str, offsets: list[tuple[int, int]], span: tuple[int, int]
) -> list[int]:
    """The tokens that overlap a span of the prompt, or none if a chat template changed its text."""
    before_prefill = len(rendered) - len(prompt.prefill)
    if span[0] >= len(prompt.text):
        shift = before_prefill - len(prompt.text)
    elif (found := rendered.rfind(prompt.text.strip(), 0, before_prefill)) >= 0:  # an example may repeat it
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
        here = [(reading, np.array(path)) for ids, path in trie.paths.items() for reading in readings[ids]]
        attention, states = _Attention(trie, here, network.device), _States(trie, here, network.device)
        with network.sites.watching("block", states.watch) if states.wanted else nullcontext():
            network.read(trie, attention.watch if attention.wanted else None)
        attention.fill_in()
        states.fill_in()
    return replies


class _Attention:
    """The attention that each query pays to its reading's two regions, gathered layer by layer."""

    def __init__(self, trie: Trie, readings: OnPaths, device: torch.device) -> None:
        self.wanted = [reading for reading, _ in readings if reading.queries]
        rows = [(reading, path, at) for reading, path in readings for at in reading.queries]
        self._queries = np.array([path[at] for _, path, at in rows], int)
        self._keys, self._shape = np.arange(len(trie)), TrieAttention(trie, len(trie))
        inside = np.zeros((2, len(self._queries), len(trie)), np.float32)  # [regions, queries, keys]
        for row, (reading, path, _) in enumerate(rows):
            for side, region in enumerate(reading.regions):
                inside[side, row, path[region]] = 1
        self._inside, self._rows = Copies(inside), Copies(self._queries)
        self._visible: dict[int | None, Copies] = {}  # by window
        self._device = device
        self._layers: list[Tensor] = []

    def watch(self, call: Call) -> None:
        if call.window not in self._visible:
            seen = self._shape.visible(self._queries, self._keys, call.window)
            self._visible[call.window] = Copies(seen)
        queries = call.query[:, :, self._rows.beside(call.query)]
        weights = call.weights(queries, call.key, self._visible[call.window].beside(queries))[0]
        paid = torch.einsum("hqk,sqk->sqh", weights, self._inside.beside(weights))
        self._layers.append(paid.to(self._device))

    def fill_in(self) -> None:
        if not self.wanted:
            return
        paid = torch.stack(self._layers, dim=2).cpu().double().numpy()  # [regions, queries, layers, heads]
        ends = np.cumsum([len(reading.queries) for reading in self.wanted])
        for reading, (a, b) in zip(self.wanted, np.split(paid, ends[:-1], axis=1), strict=True):
            reply, log_ratio = reading.reply, np.log((a + EPSILON) / (b + EPSILON))
            reply.heads = a.shape[2]
            reply.sas = ((a + b) * log_ratio).sum(0).ravel().astype(np.float32)
            reply.mass = (a + b).mean(0).ravel().astype(np.float32)
            reply.log_ratio = log_ratio.mean(0).ravel().astype(np.float32)


class _States:
    """Each block's output, averaged over each pool of tokens."""

    def __init__(self, trie: Trie, readings: OnPaths, device: torch.device) -> None:
        self.wanted = [reading for reading, _ in readings if reading.pools]
        pools = [path[pool] for reading, path in readings for pool in reading.pools]
        means = torch.zeros(len(pools), len(trie))
        for row, nodes in enumerate(pools):
            means[row, nodes] = 1 / len(nodes)
        self._means = means.to(device)
        self._layers: list[Tensor] = []

    def watch(self, _layer: int, states: Tensor) -> None:
        hidden = states[0].float().to(self._means.device)
        self._layers.append((self._means @ hidden).clamp(-FLOAT16_MAX, FLOAT16_MAX).half())

    def fill_in(self) -> None:
        if not self.wanted:
            return
        pooled = torch.stack(self._layers, dim=1).cpu().numpy()  # [pools, layers, size]
        ends = np.cumsum([len(reading.pools) for reading in self.wanted])
        for reading, states in zip(self.wanted, np.split(pooled, ends[:-1]), strict=True):
            reading.reply.states, reading.reply.n_states = states, len(states)

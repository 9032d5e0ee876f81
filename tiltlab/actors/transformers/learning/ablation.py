"""Each attention head's exact effect. What lies below a head is computed once, and a layer's heads share a batch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.devices import sent
from tiltlab.actors.transformers.lower_layers import LowerLayers
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids, Trie
from tiltlab.schemas.learning import Ablate, Ablated


def ablate(lower: LowerLayers, network: Network, tokens: Tokens, requests: Sequence[Ablate]) -> list[Ablated]:
    prompts = {request: tokens.prompt_ids(request.prompt) for request in requests}
    alike = defaultdict(list)
    for request, ids in prompts.items():
        if len(ids) <= tokens.context:
            alike[request.words, request.heads].append(ids)
    found = {
        key: _sweep(lower, network, sequences, _tokens_of(tokens, key[0]), key[1])
        for key, sequences in alike.items()
    }
    replies = []
    for request in requests:
        if len(ids := prompts[request]) > tokens.context:
            replies.append(Ablated(status="too_long", error=tokens.too_long(len(ids))))
        else:
            odds = found[request.words, request.heads][ids]
            replies.append(Ablated(plain=float(odds[0]), without=odds[1:].copy()))
    return replies


def _tokens_of(tokens: Tokens, words: Sequence[str]) -> list[int]:
    for word in words:
        if len(tokens.word(word)) != 1:
            raise ValueError(
                f"the effect of heads needs words that are one token each, and {word.strip()!r} is not"
            )
    return [tokens.word(word)[0] for word in words]


@torch.inference_mode()
def _sweep(
    lower: LowerLayers, network: Network, sequences: list[Ids], words: list[int], heads: Sequence[int] | None
) -> dict[Ids, np.ndarray]:
    """For each sequence, its plain log-odds and then those without each head."""
    sizes, found = network.sites.sizes("heads"), dict[Ids, np.ndarray]()
    count, pair = sizes[0].units, sent(words, network.device)
    places = [divmod(head, count) for head in (range(len(sizes) * count) if heads is None else heads)]

    def odds(trie: Trie, depth: int) -> Tensor:
        """[copies, sequences]"""
        logits = network.logits_of(lower.read(trie, [path[-1] for path in trie.paths.values()], depth), pair)
        return (logits[:, 1] - logits[:, 0]).view(-1, len(trie.paths))

    # Where a block reads another's keys, those would lack the copies.
    batches = network.fast and all(map(lower.can_skip, range(1, len(sizes))))
    for trie in network.tries(sequences):
        rows, most = [odds(trie, 0)], max(1, network.pace.max_nodes // len(trie)) if batches else 1
        for layer, in_layer in groupby(places, key=lambda place: place[0]):
            own = [head for _, head in in_layer]
            for first in range(0, len(own), most):
                kept = np.arange(count) != np.array(own[first : first + most])[:, None]
                with network.sites.hooked([("heads", layer, partial(_copies_with, kept))]):
                    rows.append(odds(trie, layer))
        found.update(zip(trie.paths, torch.cat(rows).T.cpu().numpy(), strict=True))
    return found


def _copies_with(kept: np.ndarray, heads: Tensor, _inputs: None) -> Tensor:
    """A copy of the batch for each row of `kept`, which says for each head whether it stays."""
    by_head = heads.unflatten(-1, (kept.shape[1], -1))
    return (by_head * sent(kept, heads.device)[:, None, :, None]).flatten(-2)

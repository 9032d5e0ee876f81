"""Log-probabilities of continuations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.tokens import Span, Tokens
from tiltlab.actors.transformers.devices import sent
from tiltlab.actors.transformers.lower_layers import LowerLayers
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.trie import Ids
from tiltlab.schemas.requests import Score, Scored

TRIES_IN_A_PART = 8  # of a call's requests, which is tokenised while the part before it is read


class _Text(NamedTuple):
    """A request in tokens."""

    prompt: str
    options: list[list[Span]]
    longest: int


def _in_parts(requests: Sequence[Score], size: int) -> Iterator[list[Score]]:
    part, filled = [], 0
    for request in requests:
        part.append(request)
        if (filled := filled + request.size) >= size:
            yield part
            part, filled = [], 0
    yield from [part] if part else ()


def _tokenised(tokens: Tokens, requests: Sequence[Score]) -> list[_Text]:
    prompts = [tokens.render(request.prompt) for request in requests]
    return [
        _Text(prompt, options, max(len(span.ids) for parts in options for span in parts))
        for prompt, options in zip(prompts, tokens.spans(requests, prompts), strict=True)
    ]


@torch.inference_mode()
def score(lower: LowerLayers, network: Network, tokens: Tokens, requests: Sequence[Score]) -> list[Scored]:
    """Every trie is handed to the device before the first result is fetched."""
    texts, with_leads = list[_Text](), any(request.with_leads for request in requests)
    read: list[tuple[list[Span], Tensor]] = []
    with ThreadPoolExecutor(1) as ahead:
        parts = _in_parts(requests, TRIES_IN_A_PART * network.pace.max_nodes)
        for part in ahead.map(partial(_tokenised, tokens), parts):
            texts += part
            fitting = (text for text in part if text.longest <= tokens.context)
            spans = {span for text in fitting for option in text.options for span in option}
            read += _span_scores(lower, network, spans, with_leads)
    rows, found, end = torch.cat([rows for _, rows in read]).cpu().numpy() if read else np.empty(0), {}, 0
    for span in (span for spans_read, _ in read for span in spans_read):
        first, end = end, end + len(span.ids) - span.start
        found[span] = rows[first:end]
    return [_reply(tokens, request, text, found) for request, text in zip(requests, texts, strict=True)]


def _reply(tokens: Tokens, request: Score, text: _Text, found: dict[Span, np.ndarray]) -> Scored:
    prompt, options, longest = text
    if longest > tokens.context:
        return Scored(status="too_long", error=tokens.too_long(longest), prompt=prompt)
    rows = np.concatenate([found[span] for parts in options for span in parts])
    counts = np.array([sum(len(span.ids) - span.start for span in parts) for parts in options], np.int32)
    flat, firsts = rows[:, 0], np.cumsum(counts) - counts
    sums = np.add.reduceat(flat.astype(float), firsts)
    reply = Scored(prompt=prompt, logprobs=sums, token_counts=counts, token_logprobs=flat.copy())
    if request.with_leads:
        reply.leads = np.minimum.reduceat(rows[:, 1], firsts)
    return reply


def _span_scores(
    lower: LowerLayers, network: Network, spans: Iterable[Span], with_leads: bool
) -> Iterator[tuple[list[Span], Tensor]]:
    """Each trie's spans, and a row for each of their scored tokens: its log-probability and, if asked for, its lead."""
    readers: dict[Ids, list[Span]] = defaultdict(list)
    for span in spans:
        readers[span.ids[:-1]].append(span)
    for trie in network.tries(readers, in_rows=True):
        here = [(span, path) for context, path in trie.paths.items() for span in readers[context]]
        nodes = np.array([node for span, path in here for node in path[span.start - 1 :]])
        targets = np.array([token for span, _ in here for token in span.ids[span.start :]])
        distinct, place = np.unique(nodes, return_inverse=True)
        rows = lower.read(trie, distinct, network.sites.unedited_blocks)
        yield [span for span, _ in here], _picked(network, rows, place, targets, with_leads)


def _picked(
    network: Network, rows: Tensor, place: np.ndarray, targets: np.ndarray, with_leads: bool
) -> Tensor:
    """Of `targets[i]` after `rows[place[i]]`. The output head runs once for each row."""
    picked, size = torch.empty(len(place), 2 if with_leads else 1, device=rows.device), network.pace.head_rows
    for first in range(0, len(rows), size):
        wanted = np.flatnonzero((first <= place) & (place < first + size))
        block, at = rows[first : first + size], (place[wanted] - first, targets[wanted])
        if with_leads:
            picked[sent(wanted, rows.device), 1] = leads_at(network.logits(block), *at)
        picked[sent(wanted, rows.device), 0] = log_softmax_at(network.logit_tiles(block), *at).to(rows.device)
    return picked


def leads_at(logits: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Each chosen logit minus the highest of the others in its row. A tie gives 0."""
    row, column = sent([rows, columns], logits.device)
    chosen, (best, second) = logits[row, column], logits.topk(2).values[row].T
    return chosen - torch.where(chosen == best, second, best)


def log_softmax_at(tiles: Iterable[Tensor], rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """The tiles are logits side by side, and are overwritten."""
    chosen, places, tops, sums, first = [], [], [], [], 0
    for tile in tiles:
        places.append(here := np.flatnonzero((first <= columns) & (columns < first + tile.shape[1])))
        row, column = sent([rows[here], columns[here] - first], tile.device)
        chosen.append(tile[row, column])
        tops.append(top := tile.amax(1, keepdim=True))
        sums.append(tile.sub_(top).exp_().sum(1, keepdim=True))
        first += tile.shape[1]
    top = torch.cat(tops, 1).amax(1, keepdim=True)
    totals = (torch.cat(sums, 1) * (torch.cat(tops, 1) - top).exp()).sum(1)
    order, row = sent([np.argsort(np.concatenate(places)), rows], top.device)
    return torch.cat(chosen)[order] - top[row, 0] - totals[row].log()

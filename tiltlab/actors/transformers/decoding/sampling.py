"""Choosing the next token for a whole batch at once. A row's draws depend only on its own seed and step."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tiltlab.actors.transcript import Transcript
from tiltlab.actors.transformers.devices import sent

PLAUSIBLE = 0.1  # of the top probability, in contrastive decoding
BROKEN = -1  # in place of a token, where the logits are no numbers
# SplitMix64's constants (Steele et al. 2014), as signed numbers.
GAMMA, FIRST, SECOND = (n - (1 << 64) for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def contrast(masked: Tensor, unmasked: Tensor) -> Tensor:
    """Among plausible tokens, prefer those that the mask made likelier (Lai et al. 2024)."""
    masked, unmasked = masked.log_softmax(-1), unmasked.log_softmax(-1)
    implausible = masked < masked.amax(-1, keepdim=True) + math.log(PLAUSIBLE)
    return (masked - unmasked).masked_fill(implausible, -torch.inf)


def _shifted(bits: Tensor, by: int) -> Tensor:
    """To the right, as if they had no sign."""
    return (bits >> by) & ((1 << 64 - by) - 1)


def split_mix(seeds: Tensor, places: Tensor) -> Tensor:
    """The random bits at each place, from 0, in each seed's stream. No state is kept."""
    bits = seeds + (places + 1) * GAMMA
    bits = (bits ^ _shifted(bits, 30)) * FIRST
    bits = (bits ^ _shifted(bits, 27)) * SECOND
    return bits ^ _shifted(bits, 31)


def _descending(p: Tensor) -> Tensor:
    """NumPy sorts eight times as fast on a CPU, where torch's sort would take as long as a small model."""
    return torch.from_numpy(np.sort(p.numpy())).flip(-1) if p.is_cpu else p.sort(descending=True).values


def _drawn(p: Tensor, seeds: Tensor) -> Tensor:
    """By exponential races. Unlike an inverse CDF, they are not thrown by rounding in the other tokens' mass.

    One race among groups of tokens and one within the winner need far fewer draws than one among all.
    """
    side = math.isqrt(p.shape[1] - 1) + 1
    bits = split_mix(seeds[:, None], torch.arange(2 * side, device=p.device))
    times = -((_shifted(bits, 12).double() + 0.5) / 2**52).log()
    groups = torch.nn.functional.pad(p, (0, side * side - p.shape[1])).view(-1, side, side)
    group = (groups.sum(2) / times[:, :side]).argmax(1)
    within = groups[torch.arange(len(p), device=p.device), group]
    return group * side + (within / times[:, side:]).argmax(1)


class Sampler:
    """For transcripts that decode alike. Its state is on the device, and changes only in place."""

    def __init__(self, transcripts: Sequence[Transcript], logits: Tensor) -> None:
        self._decoding, device = transcripts[0].decoding, logits.device
        self._seeds = sent([transcript.seed % (1 << 63) for transcript in transcripts], device)
        self._steps = sent([len(transcript.new_ids) for transcript in transcripts], device)
        self._seen = None
        if self._decoding.repetition_penalty != 1:
            seen = np.zeros(logits.shape, bool)
            for row, transcript in zip(seen, transcripts, strict=True):
                row[list(transcript.ids)] = True
            self._seen = sent(seen, device)

    def keep(self, rows: Tensor) -> None:
        self._seeds, self._steps = self._seeds[rows], self._steps[rows]
        self._seen = None if self._seen is None else self._seen[rows]

    def choose(self, logits: Tensor) -> Tensor:
        """`logits` is [rows, vocabulary]. The order is penalty, temperature, top-k, top-p, as in vLLM."""
        is_sound, penalty = logits.amax(-1).isfinite(), self._decoding.repetition_penalty
        if self._seen is not None:
            logits = torch.where(
                self._seen, torch.where(logits > 0, logits / penalty, logits * penalty), logits
            )
        if self._decoding.temperature:
            tokens = _drawn(self._probabilities(logits), split_mix(self._seeds, self._steps))
            self._steps.add_(1)
        else:
            tokens = logits.argmax(-1)
        if self._seen is not None:
            self._seen.scatter_(1, tokens.masked_fill(~is_sound, 0)[:, None], True)
        return tokens.masked_fill(~is_sound, BROKEN)

    def _probabilities(self, logits: Tensor) -> Tensor:
        decoding = self._decoding
        logits = logits / decoding.temperature
        if 0 < decoding.top_k < logits.shape[1]:
            logits = logits.masked_fill(logits < logits.topk(decoding.top_k).values[:, -1:], -torch.inf)
        p = logits.softmax(-1)
        if decoding.top_p < 1:
            ordered = _descending(p)
            kept = (ordered.cumsum(-1) - ordered < decoding.top_p).sum(-1, keepdim=True)
            p = p.masked_fill(p < ordered.gather(1, (kept - 1).clamp_min(0)), 0)
        return p

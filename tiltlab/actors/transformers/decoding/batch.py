"""Sequences that decode together.

A step reads and changes only tensors on the device, in place. So it never waits for the host, and a GPU can record
it once and replay it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor

from tiltlab.actors.transcript import Transcript
from tiltlab.actors.transformers.attention import Call
from tiltlab.actors.transformers.decoding.cache import Cache
from tiltlab.actors.transformers.decoding.sampling import Sampler, contrast
from tiltlab.actors.transformers.devices import recorded, sent
from tiltlab.actors.transformers.network import Network

View = Callable[[], AbstractContextManager]  # a context in which the model reads, with a cache of its own
FEWEST_TO_RECORD = 16  # steps, since recording takes as long as several


class NotRecorded(Exception):
    """The step cannot be replayed. The batch is spoilt, and its transcripts are not."""


class Batch:
    """Making one reads the prompts, and chooses each one's first token."""

    def __init__(self, network: Network, views: Sequence[View], transcripts: Sequence[Transcript]) -> None:
        self._network, self._views, self._caches = network, views, []
        for view in views:
            with view():
                self._caches.append(Cache(network, [transcript.ids for transcript in transcripts]))
        logits, width = _joined([cache.logits for cache in self._caches]), max(map(len, transcripts))
        self._sampler = Sampler(transcripts, logits)
        self._starts = sent([width - len(transcript) for transcript in transcripts], network.device)
        # A finished row runs on until it is dropped, but never into positions that the model lacks or reads otherwise.
        context = transcripts[0].tokens.context
        if not network.is_long(width):
            context = min(context, network.short or context)
        self._last_position = context - 1
        self._end = width + max(transcript.left for transcript in transcripts)
        self._tokens = self._starts.new_zeros(len(transcripts), self._end)  # by slot
        self._tokens[:, width] = self._sampler.choose(logits)
        self._slot = sent([width], network.device)  # of the token that the next step reads
        self._taken, self._chosen = width, width + 1  # the slots that the host has seen, and that are filled
        self._slots = range(0)  # those that the steps to come fill
        self._replay: Callable[[], None] | None = None

    def take(self) -> list[list[int]]:
        """Each row's new tokens. Only this waits for the device."""
        first, self._taken = self._taken, self._chosen
        return self._tokens[:, first : self._chosen].tolist()

    def keep(self, rows: list[int]) -> None:
        kept = sent(rows, self._network.device)
        self._starts, self._tokens, self._slots = self._starts[kept], self._tokens[kept], range(0)
        self._sampler.keep(kept)
        for cache in self._caches:
            cache.keep(rows)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            if self._chosen - 1 in self._slots:
                (self._replay or self.step)()
            else:
                self._step_in_a_new_shape()
            self._chosen += 1

    def _step_in_a_new_shape(self) -> None:
        network, first = self._network, self._chosen - 1
        self._slots = range(first, min(first + network.pace.steps_in_a_shape, self._end - 1))
        self._replay = None
        for cache in self._caches:
            cache.grow_to(self._slots.stop)
        if not (network.records_steps and len(self._slots) >= FEWEST_TO_RECORD):
            return self.step()
        try:
            self._replay = recorded(self.step)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise NotRecorded(error) from None

    def step(self) -> None:
        network, logits = self._network, []
        ids = self._tokens.index_select(1, self._slot).clamp_min(0)
        positions = (self._slot - self._starts).clamp_max(self._last_position)[:, None]
        seen: dict[int | None, tuple[slice, Tensor]] = {}  # by window

        def attend(cache: Cache, call: Call) -> Tensor:
            if call.window not in seen:
                seen[call.window] = self._seen_through(call.window)
            return cache.attend(call, self._slot, *seen[call.window])

        for view, cache in zip(self._views, self._caches, strict=True):
            with view():
                logits.append(network.logits(network.step(ids, positions, partial(attend, cache))[:, 0]))
        self._tokens.index_copy_(1, self._slot.add_(1), self._sampler.choose(_joined(logits))[:, None])

    def _seen_through(self, window: int | None) -> tuple[slice, Tensor]:
        """The slots that any step in this shape may see, and those of them that this one does."""
        first = max(0, self._slots.start + 1 - window) if window else 0
        slots = torch.arange(first, self._slots.stop, device=self._slot.device)
        starts = torch.maximum(self._starts, self._slot + 1 - window) if window else self._starts
        visible = (starts[:, None] <= slots) & (slots <= self._slot)
        return slice(first, self._slots.stop), visible[:, None, None]


def _joined(logits: list[Tensor]) -> Tensor:
    return contrast(*logits) if len(logits) > 1 else logits[0]

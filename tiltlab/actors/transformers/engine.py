"""The Transformers engine: every verb, each under optional edits."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from tiltlab.actors.proofs import PROBE, PROBE_TOKENS, UPSET_TOKENS, EditProof
from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers import replay, scoring, self_check
from tiltlab.actors.transformers.decoding import generation
from tiltlab.actors.transformers.learning import ablation, activations, directions
from tiltlab.actors.transformers.learning.training import train
from tiltlab.actors.transformers.lower_layers import LowerLayers
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.transformers.weights.loading import pretrained
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.requests import Reply, Request, Step
from tiltlab.schemas.weights import Weights

HALVINGS = 6


def _one_by_one(verb: Callable[..., Reply]) -> Callable[..., list[Reply]]:
    """For a verb whose every request is a batch of texts."""
    return lambda network, tokens, requests: [verb(network, tokens, request) for request in requests]


def _verbs(lower: LowerLayers) -> dict[str, Any]:
    return {
        "score": partial(scoring.score, lower),
        "generate": generation.generate,
        "contrast": partial(generation.generate, contrastive=True),
        "count": _one_by_one(activations.count),
        "attribute": _one_by_one(activations.attribute),
        "replay": replay.replay,
        "ablate": partial(ablation.ablate, lower),
        "fit": _one_by_one(directions.fit),
    }


class TransformersEngine:
    def __init__(self, weights: Weights, model: Any = None) -> None:
        """`model` stands for the checkpoint's own, if it is in memory already."""
        self.tokens = Tokens(weights)
        self.network = Network(pretrained(weights) if model is None else model)
        if (dtype := str(self.network.model.dtype).removeprefix("torch.")) != weights.dtype:
            raise ValueError(
                f"Transformers runs it in {dtype}, and not in {weights.dtype}; set `dtype: {dtype}`"
            )
        self._probe = self.tokens.prompt_ids(PROBE)[:PROBE_TOKENS]
        self._edits = EditProof(self._read_probe, self.network.sites.units)
        self._lower = LowerLayers(self.network, self._probe[:UPSET_TOKENS])
        self._verbs, self.notes = _verbs(self._lower), self.network.notes
        if reason := self_check.settle(self.network, self._probe):
            company = "" if self.network.pads else " of prompts that are equally long"
            self.notes.append(
                f"cannot take the fast path, since {reason}. It shares no prefix, "
                f"which is several times slower. It generates in batches{company}, and has neither the attention "
                "job nor contrastive decoding."
            )
        if not self.network.has_wide_logits:
            self.notes.append(
                "has an output head that stays in 16 bits, so its scores are coarse and may tie."
            )
        generation.try_recording(self.network, self.tokens)

    def run(self, requests: Sequence[Request], intervention: Intervention | None = None) -> list[Reply]:
        """The requests are all of one kind."""
        if intervention and requests[0].verb == "ablate":  # it would leave edited layers for others to reuse
            raise ValueError("heads are ablated only in the unedited model")
        contrasts = intervention and intervention.contrastive and requests[0].verb == "generate"
        verb = self._verbs["contrast" if contrasts else requests[0].verb]

        def work() -> Iterator[Reply]:
            self._edits.demand(intervention)
            with self.network.sites.edited(intervention):
                replies = verb(self.network, self.tokens, requests)
            yield from replies

        return list(self._in_the_memory_at_hand(work))

    def _in_the_memory_at_hand(self, work: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """Work that runs out of memory begins again with half as much at once, and that pace is kept if it helps."""
        usual = self.network.pace
        for halvings in range(HALVINGS + 1):
            try:
                yield from work()
            except torch.OutOfMemoryError:
                if halvings == HALVINGS:
                    self.network.pace = usual
                    raise
            else:
                if halvings:
                    self.network.note("ran out of memory, and went on with smaller batches.")
                return
            self._lower.clear()
            self.network.pace = self.network.pace.halved()

    @torch.inference_mode()
    def _read_probe(self, intervention: Intervention | None) -> torch.Tensor:
        (trie,) = self.network.tries([self._probe[:UPSET_TOKENS]])
        with self.network.sites.edited(intervention):
            return self.network.read(trie)

    def run_in_steps(self, request: Any, state: bytes = b"") -> Iterator[Step | Reply]:
        """The reply comes last."""
        return self._in_the_memory_at_hand(partial(train, self.network, self.tokens, request, state))

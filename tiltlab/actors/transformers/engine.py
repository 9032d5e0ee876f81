"""The Transformers engine: every verb, each under optional edits."""

from collections.abc import Iterator, Sequence
from typing import Any

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers import (
    ablation,
    activations,
    directions,
    generation,
    replay,
    scoring,
    self_check,
)
from tiltlab.actors.transformers.loading import pretrained
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.transformers.training import train
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.requests import Reply, Request, Step
from tiltlab.schemas.weights import Weights

VERBS: dict[str, Any] = {
    "score": scoring.score,
    "generate": generation.generate,
    "count": activations.count,
    "attribute": activations.attribute,
    "replay": replay.replay,
    "ablate": ablation.ablate,
    "fit": directions.fit,
}


class TransformersEngine:
    def __init__(self, weights: Weights, model: Any = None) -> None:
        """`model` stands for the checkpoint's own, if it is in memory already."""
        self.tokens = Tokens(weights)
        self.network = Network(pretrained(weights) if model is None else model)
        self.dtype = str(self.network.model.dtype).removeprefix("torch.")
        self.notes: list[str] = []
        if reason := self_check.settle(self.network, self.tokens.prompt_ids(self_check.PROBE)):
            company = "" if self.network.pads else " of prompts that are equally long"
            self.notes.append(
                f"cannot take the fast path, since {reason}. It scores one text at a time and shares no prefix, "
                f"which is many times slower. It generates in batches{company}, and has neither the attention "
                "job nor contrastive decoding."
            )
        if self.dtype != weights.dtype:
            self.notes.append(
                f"runs in {self.dtype}, not in {weights.dtype}, since Transformers loads it so."
            )
        if unused := getattr(self.network.model, "unused_weights", None):
            self.notes.append(
                f"leaves {len(unused)} of its checkpoint's weights unused, such as {unused[0]}. "
                "Its config.json may not fit them."
            )
        if not self.network.head.is_wide:
            self.notes.append(
                "has an output head that stays in 16 bits, so its scores are coarse and may tie."
            )

    def run(self, requests: Sequence[Request], intervention: Intervention | None = None) -> list[Reply]:
        """The requests are all of one kind."""
        with self.network.sites.edited(intervention):
            return VERBS[requests[0].verb](self.network, self.tokens, requests)

    def run_in_steps(self, request: Any) -> Iterator[Step | Reply]:
        """The reply comes last."""
        return train(self.network, self.tokens, request)

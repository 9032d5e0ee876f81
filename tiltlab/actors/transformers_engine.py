"""The Transformers engine: every verb, each under an optional mask."""

from collections.abc import Sequence
from typing import Any

from tiltlab.actors import activations, generation, replay, scoring
from tiltlab.actors.network import Network
from tiltlab.actors.tokens import Tokens
from tiltlab.schemas.requests import Reply, Request
from tiltlab.schemas.weights import Mask, Weights

VERBS: dict[str, Any] = {
    "score": scoring.score,
    "generate": generation.generate,
    "count": activations.count,
    "attribute": activations.attribute,
    "replay": replay.replay,
}


class TransformersEngine:
    def __init__(self, weights: Weights) -> None:
        self.tokens = Tokens(weights)
        self.network = Network(weights, self.tokens)

    def run(self, requests: Sequence[Request], mask: Mask | None = None) -> list[Reply]:
        """The requests are all of one kind."""
        with self.network.neurons.masked(mask):
            return VERBS[requests[0].verb](self.network, self.tokens, requests)

"""Training a low-rank edit toward an objective, in a way that can stop and go on."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.transformers.learning.lesson import Lesson, Material
from tiltlab.actors.transformers.learning.objectives import OBJECTIVES
from tiltlab.actors.transformers.network import Network
from tiltlab.actors.transformers.sites import Sites
from tiltlab.schemas.edits import Site
from tiltlab.schemas.learning import Train, Trained
from tiltlab.schemas.requests import Step

CHECKED_STEPS = 4  # the fixed sample on which the loss is compared, before and after
WORSE = 0.25  # training that raises that loss by more than this share has diverged
WARM_UP = 0.05
IDLE_STEPS = 10  # with no gradient, before training gives up
SECONDS_BETWEEN_STATES = 30
ADVICE = "Nothing is stored. Lower `learning_rate`"
NO_GRADIENT = (
    "the objective returns no gradient. It must return a tensor of one number that depends on the edited model's "
    "log-probabilities, with no .item(), .detach() or argmax on the way"
)


class _Failure(Exception):
    pass


class _Map:
    """A LoRA's two factors at one projection. U starts at zero, so training starts from the model itself."""

    def __init__(self, sites: Sites, site: Site, layer: int, rank: int, random: torch.Generator) -> None:
        size, device = sites.sizes(site)[layer], next(sites.modules(site)[layer].parameters()).device
        v = torch.randn(rank, size.inputs, generator=random) / math.sqrt(size.inputs)
        self.u = torch.zeros(rank, size.width, device=device, requires_grad=True)
        self.v = v.to(device).requires_grad_()

    def __call__(self, output: Tensor, projected: Tensor) -> Tensor:
        return (output + projected.to(self.v) @ self.v.T @ self.u).to(output.dtype)


class _Training:
    def __init__(self, network: Network, tokens: Tokens, request: Train) -> None:
        random, sites = torch.Generator().manual_seed(request.seed), network.sites
        places = ((site, layer) for layer in request.layers for site in request.sites)
        maps = [(site, layer, _Map(sites, site, layer, request.rank, random)) for site, layer in places]
        self.request, self.material = request, Material(network, tokens, request)
        self.factors = [each.u for *_, each in maps], [each.v for *_, each in maps]
        self._parameters, self._edited = [*self.factors[0], *self.factors[1]], partial(sites.hooked, maps)
        self._optimiser = torch.optim.Adam(self._parameters, foreach=False)
        self.losses: list[float] = []

    def _loss(self, number: int, learn: bool) -> float:
        """Each part is followed back at once, which frees its memory."""
        objective, total = self.request.function or OBJECTIVES[self.request.objective], 0.0
        with torch.set_grad_enabled(learn):
            loss = objective(Lesson(self.material, number, self._edited))
            for part in loss if isinstance(loss, Iterator) else [loss]:
                if not (isinstance(part, Tensor) and part.numel() == 1 and (part.requires_grad or not learn)):
                    raise _Failure(NO_GRADIENT)
                if learn:
                    part.backward()
                total += part.item()
        return total

    def checked_loss(self) -> float:
        """On the draws that would follow the last step."""
        return float(np.mean([self._loss(self.request.steps + i, learn=False) for i in range(CHECKED_STEPS)]))

    def step(self) -> None:
        number, steps = len(self.losses), self.request.steps
        self._optimiser.zero_grad()
        self.losses.append(self._loss(number, learn=True))
        norm = torch.nn.utils.clip_grad_norm_(
            self._parameters, 1, foreach=False
        )  # they may be on several devices
        if not (math.isfinite(self.losses[-1]) and norm.isfinite()):
            raise _Failure(f"training diverged: its loss at step {number + 1} is no number. {ADVICE}")
        share = min(1, (number + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * number / steps)) / 2
        self._optimiser.param_groups[0]["lr"] = share * self.request.learning_rate
        self._optimiser.step()
        if number + 1 == min(IDLE_STEPS, steps) and not any(u.any() for u in self.factors[0]):
            raise _Failure(NO_GRADIENT)

    def state(self) -> bytes:
        tensors = {f"{i} factor": factor.detach() for i, factor in enumerate(self._parameters)}
        for i, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{i} {name}": moment for name, moment in moments.items()}
        return safetensors.torch.save(tensors | {"losses": torch.tensor(self.losses, dtype=torch.float64)})

    def restore(self, state: bytes) -> None:
        tensors, moments = safetensors.torch.load(state), defaultdict[int, dict](dict)
        self.losses = tensors.pop("losses").tolist()
        for key, tensor in tensors.items():
            number, name = key.split()
            if name == "factor":
                self._parameters[int(number)].data.copy_(tensor)
            else:
                moments[int(number)][name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": dict(moments)})


def train(network: Network, tokens: Tokens, request: Train, state: bytes = b"") -> Iterator[Step | Trained]:
    """`state` is that of the last `Step` which had one."""
    training, saved = _Training(network, tokens, request), time.monotonic()
    try:
        before = training.checked_loss()
        if state:
            training.restore(state)
        while len(training.losses) < request.steps:
            training.step()
            if is_due := time.monotonic() >= saved + SECONDS_BETWEEN_STATES:
                saved = time.monotonic()
            yield Step(
                len(training.losses), request.steps, training.losses[-1], training.state() if is_due else b""
            )
        if not (after := training.checked_loss()) <= before + WORSE * abs(before):
            raise _Failure(f"training diverged: its loss went from {before:.3g} to {after:.3g}. {ADVICE}")
    except _Failure as failure:
        yield Trained(status="failed", error=str(failure))
        return
    u, v = (
        torch.cat([part.detach().flatten().cpu() for part in parts]).numpy() for parts in training.factors
    )
    pronouns = training.material.notes.get("pronouns")
    yield Trained(
        u=u,
        v=v,
        losses=np.array(training.losses, np.float32),
        loss_before=before,
        loss_after=after,
        unused_pronouns=np.array(pronouns.unused if pronouns else [], np.int32),
        too_long=training.material.too_long,
    )

"""Edits as changes to weights: folded into a checkpoint, or written as a LoRA adapter."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig
from torch import Tensor, nn

from tiltlab.actors.adapters import PREFIX
from tiltlab.actors.architecture import renamer
from tiltlab.actors.edits import Change
from tiltlab.actors.transformers.experts import Experts
from tiltlab.actors.transformers.sites import Sites
from tiltlab.schemas.edits import INPUT_OF, Edit, Intervention, Site
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.weights import Weights

MAX_RANK = 512  # the most that vLLM takes


@dataclass
class Projection:
    """With its edits, it computes (W + UᵀV)·diag(scale)."""

    module: Any
    scale: Tensor
    u: Tensor
    v: Tensor

    @property
    def weight(self) -> Tensor:
        """[outputs, inputs], as a view. GPT-2 stores it the other way round."""
        return self.module.weight.data if isinstance(self.module, nn.Linear) else self.module.weight.data.T

    def fold(self) -> None:
        self.weight.addmm_(self.u.T, self.v).mul_(self.scale)

    def factors(self) -> tuple[Tensor, Tensor]:
        """A LoRA's A and B. Each scaled input takes one rank."""
        scaled = torch.nonzero(self.scale != 1)[:, 0]
        picks = nn.functional.one_hot(scaled, len(self.scale)).to(self.v)
        changes = self.weight[:, scaled] * (self.scale[scaled] - 1)
        return torch.cat([self.v * self.scale, picks]), torch.cat([self.u.T, changes], 1)


def projections(model: Any, intervention: Intervention) -> Iterator[Projection]:
    """The edits must be masks of neurons or heads, or maps that read a projection's input. Experts are left out."""
    sites = Sites(model)
    places: dict[tuple[Site, int], list[Edit]] = defaultdict(list)
    for edit in intervention.edits:
        places[INPUT_OF.get(edit.site, edit.site), edit.layer].append(edit)
    for (site, layer), edits in places.items():
        if (module := sites.modules(site)[layer]) is None:
            continue
        size = sites.sizes(site)[layer]
        inputs = size.width - size.experts * size.in_an_expert
        outputs = model.config.get_text_config().hidden_size
        scale, u, v = torch.ones(inputs), [torch.zeros(0, outputs)], [torch.zeros(0, inputs)]
        for edit in edits:
            if edit.scales:
                scale *= Change(edit, sites.sizes(site)).scale[:inputs]
            if edit.rank:
                u.append(torch.from_numpy(edit.arrays()[0]))
                v.append(torch.from_numpy(edit.arrays()[1]))
        yield Projection(module, *(part.to(model.dtype) for part in (scale, torch.cat(u), torch.cat(v))))


def _masks_of_experts(model: Any, intervention: Intervention) -> Iterator[tuple[Experts, Tensor]]:
    sites = Sites(model)
    for edit in (edit for edit in intervention.edits if edit.site == "neurons"):
        if experts := (mlp := sites.mlps[edit.layer]).experts:
            yield experts, Change(edit, sites.sizes("neurons")).scale[mlp.size.dense :]


def fold(model: Any, intervention: Intervention) -> None:
    for projection in projections(model, intervention):
        projection.fold()
    for experts, scales in _masks_of_experts(model, intervention):
        experts.down.mul_(scales.view(experts.count, -1, 1))


def save_adapter(model: Any, intervention: Intervention, folder: Path, weights: Weights) -> int:
    """Gives its rank, which is the same in every layer, since vLLM reads only one."""
    if any((scales != 1).any() for _, scales in _masks_of_experts(model, intervention)):
        raise InputError("A plain adapter cannot hold a mask of experts' neurons. Export a checkpoint.")
    names = {module: name for name, module in model.named_modules()}
    found = list(projections(model, intervention))
    factors = {names[each.module]: each.factors() for each in found}
    if (rank := max(1, *(len(a) for a, _ in factors.values()))) > MAX_RANK:
        raise InputError(
            f"An exact adapter would have rank {rank}, and the limit is {MAX_RANK}. Export a checkpoint."
        )
    # The text model and the wrapper around it name a layer differently, and each loader skips the other's names.
    renamed = renamer(model, weights)
    factors |= {renamed(name): pair for name, pair in factors.items()}
    tensors = {}
    for name, (a, b) in factors.items():
        tensors[f"{PREFIX}{name}.lora_A.weight"] = nn.functional.pad(a, (0, 0, 0, rank - len(a))).contiguous()
        tensors[f"{PREFIX}{name}.lora_B.weight"] = nn.functional.pad(b, (0, rank - len(a))).contiguous()
    LoraConfig(
        base_model_name_or_path=weights.base.source,
        revision=weights.base.hub_revision,
        task_type="CAUSAL_LM",
        inference_mode=True,
        r=rank,
        lora_alpha=rank,
        target_modules=list(factors),
        fan_in_fan_out=not isinstance(found[0].module, nn.Linear),
    ).save_pretrained(str(folder))
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    return rank

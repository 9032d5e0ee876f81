"""vLLM's worker, with room for edits and with ways to prove an adapter. Only vLLM imports this module."""

from typing import Any

import torch
from torch import Tensor
from vllm.distributed import tensor_model_parallel_all_reduce
from vllm.platforms import current_platform

from tiltlab.actors.proofs import checksum
from tiltlab.actors.vllm.settings import ROOM_FOR_EDITS
from tiltlab.actors.vllm.slots import Slot, add_slots
from tiltlab.schemas.edits import Edit, Ranks, Site

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as Worker
else:
    from vllm.v1.worker.gpu_worker import Worker  # type: ignore[no-redef]

NOISE = 0.05  # it moves the output, and overflows nothing in float16


class EditingWorker(Worker):
    """Its methods return their errors, since one that is raised here would end the engine."""

    def load_model(self, *arguments: Any, **options: Any) -> None:
        super().load_model(*arguments, **options)
        self._slots: dict[tuple[Site, int], Slot] = {}
        self._edited: set[tuple[Site, int]] = set()
        if ranks := self.vllm_config.additional_config.get(ROOM_FOR_EDITS):
            with torch.device(self.device):
                self._slots = add_slots(
                    self.get_model(), self.model_config, Ranks(*ranks), tensor_model_parallel_all_reduce
                )

    @torch.inference_mode()
    def set_edits(self, fields: list[dict[str, Any]]) -> str | None:
        """Edits arrive as their fields, because vLLM sends only plain values between its processes."""
        edits = [Edit(**values) for values in fields]
        places = {(edit.site, edit.layer) for edit in edits}
        self._edited |= places
        try:
            for place in self._edited:
                self._slots[place].fill([edit for edit in edits if (edit.site, edit.layer) == place])
        except ValueError as error:
            return str(error)
        self._edited = places
        return None

    def places(self) -> list[tuple[Site, int, int]]:
        """The site, layer and number of units of each that can be edited."""
        return [(*place, slot.size.units) for place, slot in self._slots.items()]

    def adapter_checksums(self) -> dict[str, list[float]]:
        """By module, of this rank's share of each A that the module holds."""
        modules = self.get_model().named_modules()
        return {name: list(map(checksum, a)) for name, module in modules if (a := _buffers(module, "a"))}

    @torch.inference_mode()
    def upset_adapter(self, name: str | None) -> None:
        """Puts noise in the place of one module's share of the adapter, until the next call."""
        for buffer, numbers in getattr(self, "_set_aside", []):
            buffer.copy_(numbers)
        module = dict(self.get_model().named_modules()).get(name)
        self._set_aside = [(each, each.clone()) for each in _buffers(module, "a") + _buffers(module, "b")]
        random = torch.Generator().manual_seed(0)
        for buffer, _ in self._set_aside:
            buffer.copy_(torch.randn(buffer.shape, generator=random) * NOISE)


def _buffers(module: Any, factor: str) -> list[Tensor]:
    """What vLLM's kernels read a LoRA's A or B from, with one for each of the projections that a module joins."""
    return list(getattr(module, f"lora_{factor}_stacked", ()))

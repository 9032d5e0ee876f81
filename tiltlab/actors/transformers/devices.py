"""What differs between a CPU and a GPU. A GPU works through a queue, and idles whenever the host waits for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


@dataclass(frozen=True)
class Pace:
    """How much is done at once. None of it changes a result beyond rounding."""

    max_nodes: int  # of a trie
    block: int  # queries that attend together
    head_rows: int  # that the output head reads together
    steps_unseen: int  # of decoding, before the host looks for finished sequences
    steps_in_a_shape: int  # of decoding, which attend over the same slots
    kept_share: float  # finished sequences are dropped once no more than this share goes on
    memory_share: float = 1 / 3  # of what is free, for a cache or for gradients

    def halved(self) -> "Pace":
        sizes = {name: max(1, getattr(self, name) // 2) for name in ("max_nodes", "block", "head_rows")}
        return replace(self, memory_share=self.memory_share / 2, **sizes)


PACES = {"cpu": Pace(1280, 64, 1024, 1, 1, 1), "cuda": Pace(8192, 1024, 1024, 8, 128, 0.5)}


def free_on(device: torch.device) -> int:
    if device.type == "cpu":
        import psutil  # only here, so that a GPU needs nothing but torch and Transformers

        return psutil.virtual_memory().available
    kept_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept_for_reuse


def sent(values: ArrayLike, device: torch.device) -> Tensor:
    """From pinned memory, since any other copy waits until the GPU's queue is empty."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class Copies:
    """Numbers that every layer needs. They go to each device once."""

    def __init__(self, values: ArrayLike) -> None:
        self._values, self._copies = values, dict[torch.device, Tensor]()

    def beside(self, other: Tensor) -> Tensor:
        if (device := other.device) not in self._copies:
            self._copies[device] = sent(self._values, device)
        return self._copies[device]


@cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def recorded(step: Callable[[], None]) -> Callable[[], None]:
    """Takes one step, and gives a CUDA graph's replay of the next, which launches all its kernels at once.

    The first step raises if it waits for the GPU, since a recording that fails can leave the GPU unusable.
    """
    main, side, graph = torch.cuda.current_stream(), _side_stream(), torch.cuda.CUDAGraph()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            torch.cuda.set_sync_debug_mode("error")
            try:
                step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            with torch.cuda.graph(graph, stream=side):
                step()
    finally:
        main.wait_stream(side)
    return graph.replay

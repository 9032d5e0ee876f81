"""GPUs that a CPU plays. Real tensors carry a device's name, and mixing two names raises as CUDA does."""

import contextlib
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from support import weights_of
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.architectures import save_tiny
from benchmarks.equality import byte_tokenizer
from tiltlab.actors.transformers.engine import TransformersEngine
from tiltlab.actors.transformers.sites import Sites

CPU = torch.device("cpu")
INDEXING = {"__getitem__", "__setitem__"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount", "masked_select"}
ANY_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def place_of(tensor):
    return getattr(tensor, "pretend", CPU)


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def named(device):
    device = torch.device(device) if not isinstance(device, int) else torch.device("cuda", device)
    return torch.device("cuda", 0) if device == torch.device("cuda") else device


class PretendGpus(TorchFunctionMode):
    """`copies` counts those to the host, from it, and between GPUs. `waits` counts those that stall a GPU."""

    def __init__(self):
        super().__init__()
        self.copies, self.waits, self.may_wait = Counter(), 0, True

    def _copy(self, kind, waits=True):
        self.copies[kind] += 1
        if waits:
            self._wait()

    def _wait(self):
        if not self.may_wait:
            raise RuntimeError("called a synchronizing CUDA operation")
        self.waits += 1

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__" and (asked := func.__self__.__name__) in ("device", "is_cpu", "is_cuda"):
            place = place_of(args[0])
            return place if asked == "device" else place.type == asked.removeprefix("is_")
        if name == "pin_memory":
            (pinned := args[0].clone()).is_pretend_pinned = True
            return pinned
        if name in ("to", "cpu"):
            return self._move(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)
        if name in ("numpy", "__array__") and place_of(args[0]) != CPU:
            raise TypeError("can't convert a cuda tensor to numpy")
        tensors = tensors_in((*args, *kwargs.values()))
        place = self._shared_place(name, args, tensors)
        if kwargs.get("device") is not None:
            place, kwargs["device"] = named(kwargs["device"]), CPU
        from_host = name in ("tensor", "new_tensor") or (name == "as_tensor" and not tensors)
        if (from_host or name in READS) and place != CPU:
            self._copy("from host" if from_host else "to host")
        if place != CPU and (name in SIZED_BY_VALUES or (name == "where" and len(args) == 1)):
            self._wait()
        if name == "as_tensor" and tensors:
            return self._move(tensors[0], place)
        if name == "mm" and (wide := kwargs.pop("out_dtype", None)):
            assert place != CPU, "only a GPU has this kernel"
            args = [matrix.to(wide) for matrix in args]
        result = func(*args, **kwargs)
        if name == "__set__" and func.__self__.__name__ == "data":
            args[0].pretend = place_of(args[1])
        for tensor in tensors_in([result]):
            tensor.pretend = place
        return result

    def _shared_place(self, name, args, tensors):
        if name in INDEXING and place_of(args[0]) != CPU:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            on_host = [part for part in parts if isinstance(part, list | np.ndarray | Tensor)]
            on_host = [part for part in on_host if place_of(part) == CPU]
            for _ in on_host:
                self._copy("from host")
            tensors = [tensor for tensor in tensors if not any(tensor is part for part in on_host)]
        places = {place_of(tensor) for tensor in tensors if tensor.dim() or place_of(tensor) != CPU}
        if name in ANY_DEVICES:
            return place_of(tensors[0])
        if len(places) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {places}")
        return next(iter(places), CPU)

    def _move(self, tensor, *args, device=None, dtype=None, non_blocking=False, **_):
        for given in args:
            if isinstance(given, Tensor):
                device, dtype = place_of(given), given.dtype
            elif isinstance(given, torch.dtype):
                dtype = given
            elif given is not None and not isinstance(given, bool):
                device = given
        old, new = place_of(tensor), place_of(tensor) if device is None else named(device)
        moved = tensor.to(dtype or tensor.dtype)
        if new != old:
            kind = "from host" if old == CPU else "to host" if new == CPU else "between"
            self._copy(
                kind, kind != "between" and not (non_blocking and hasattr(tensor, "is_pretend_pinned"))
            )
            moved = moved.clone()
        moved.pretend = new
        return moved


class PretendGraph(TorchDispatchMode):
    """As with CUDA, recording changes nothing, and a replay runs the same kernels on the same memory, and no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.kernels, self._before = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func._schema.is_mutable:
            self._before += [
                (tensor, tensor.clone()) for tensor in tensors_in([args[0], (kwargs or {}).get("out")])
            ]
        result = func(*args, **kwargs or {})
        self.kernels.append((func, args, kwargs or {}, tensors_in([result])))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        with torch.DisableTorchFunction():
            for tensor, numbers in reversed(self._before):
                tensor.copy_(numbers)

    def replay(self):
        PretendGraph.replays += 1
        with torch.DisableTorchFunction():
            for func, args, kwargs, results in self.kernels:
                for kept, new in zip(results, tensors_in([func(*args, **kwargs)]), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


@contextlib.contextmanager
def pretend_gpus(free=80 << 30):
    generator, gpus = torch.Generator, PretendGpus()
    cuda = {
        "mem_get_info": lambda _: (free, free),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "Stream": mock.Mock,
        "current_stream": mock.Mock,
        "stream": contextlib.nullcontext,
        "set_sync_debug_mode": lambda mode: setattr(gpus, "may_wait", mode == "default"),
        "CUDAGraph": PretendGraph,
        "graph": lambda graph, stream: graph,
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch, "Generator", lambda _device=None: generator()),
        gpus,
    ):
        yield gpus


def put_on(model, count):
    """As a device map does, with accelerate's own hooks. A tied head stays with the embeddings."""
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    # Transformers' other kernels for them wait, or ask about the card.
    model.set_experts_implementation("batched_mm")
    blocks, first, last = Sites(model).blocks, named(0), named(count - 1)
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    parts = next(list(each.children()) for each in model.modules() if blocks in each.children())
    later = [*blocks[len(blocks) // 2 :], *parts[parts.index(blocks) + 1 :]]
    later += [] if head.weight is embeddings.weight else [head]
    for module, place in [(model, first), *((module, last) for module in later)]:
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.pretend = place
    if count > 1:
        add_hook_to_module(model, AlignDevicesHook(first, io_same_device=True))
        for module in [*(part for part in parts if part is not blocks), *blocks, head]:
            add_hook_to_module(module, AlignDevicesHook(last if module in later else first))
    return model


def tiny_weights(folder, name="llama", dtype="float32", **changes):
    return weights_of(save_tiny(folder, name, byte_tokenizer(), **changes), device="cpu", dtype=dtype)


def engine_on(count, weights, model):
    return TransformersEngine(replace(weights, device="cuda"), put_on(model, count))

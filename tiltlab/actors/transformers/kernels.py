"""Layers that stand in for a loaded model's own: quicker ones, and a wider output head."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from tiltlab.actors.transformers.weights.loading import is_quantised

FEW_ROWS, FEWEST_FOR_ONEDNN = 64, 4
STRIP = 1024
_CPU = Path("/proc/cpuinfo")
# On AMD's processors with AVX-512, oneDNN multiplies twice as fast as MKL, which torch uses by default.
ONEDNN_IS_FASTER = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and _CPU.exists()
    and "AuthenticAMD" in _CPU.read_text()
)


def _by_onednn(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN keeps a kernel of about 1 MB for each shape, so the rows are padded to one of a few counts."""
    count = len(rows := input.flatten(0, -2))
    if lacking := -count % (8 if count <= FEW_ROWS else 32 if count <= 1536 else 256):
        rows = torch.cat([rows, rows.new_zeros(lacking, rows.shape[1])])
    output = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    # In place, so that the result is no view, which autograd would forbid hooks to change.
    return output.resize_(*input.shape[:-1], len(weight))


class _Frozen(torch.autograd.Function):
    """A layer whose weights do not learn."""

    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _by_onednn(input, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _by_onednn(gradient, context.weight.T, None), None, None


def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `nn.functional.linear`, by the quickest way for its size."""
    if not (input.is_cpu and input.dtype == weight.dtype == torch.float32):
        return nn.functional.linear(input, weight, bias)
    count = input.shape[:-1].numel()
    learns = torch.is_grad_enabled() and (weight.requires_grad or (bias is not None and bias.requires_grad))
    if ONEDNN_IS_FASTER and count >= FEWEST_FOR_ONEDNN and not learns:
        return _Frozen.apply(input, weight, bias) if input.requires_grad else _by_onednn(input, weight, bias)
    if not (1 < count <= FEW_ROWS and weight.is_contiguous()):
        return nn.functional.linear(input, weight, bias)
    # With few rows, as in decoding, BLAS is up to twice as fast when the weight is its left operand.
    output = torch.mm(weight, input.flatten(0, -2).T).T.contiguous().unflatten(0, input.shape[:-1])
    return output if bias is None else output.add_(bias)


def strips(layer: nn.Linear, rows: Tensor) -> Iterator[Tensor]:
    """The layer's output in parts side by side, each narrow enough to stay in a CPU's cache."""
    for first in range(0, len(layer.weight), STRIP):
        strip = slice(first, first + STRIP)
        bias = None if layer.bias is None else layer.bias[strip].to(rows.dtype)
        yield linear(rows, layer.weight[strip].to(rows.dtype), bias)


class QuickLinear(nn.Linear):
    """It stands in for a layer, and shares its weights. GPT-2's Conv1D holds them transposed."""

    def __init__(self, layer: Any) -> None:
        weight = nn.Parameter(layer.weight.T, False) if isinstance(layer, Conv1D) else layer.weight
        super().__init__(weight.shape[1], len(weight), device="meta")
        self.weight, self.bias = weight, layer.bias

    def reset_parameters(self) -> None:
        """It has none of its own to draw."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class WideLinear(QuickLinear):
    """Weights of 16 bits and an output of 32, with no second copy of the weights."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.to(self.weight.device)
        if rows.is_cpu or rows.requires_grad or rows.dtype != self.weight.dtype:
            return torch.cat(list(strips(self, rows.float())), dim=-1)
        output = torch.mm(rows.flatten(0, -2), self.weight.T, out_dtype=torch.float32)  # only on a GPU
        return (output if self.bias is None else output.add_(self.bias)).unflatten(0, rows.shape[:-1])


def _replace(model: nn.Module, stand_ins: dict[Any, Any]) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if child in stand_ins:
                setattr(parent, name, stand_ins[child])


def widen_head(model: Any) -> bool:
    """Gives whether the logits now have at least 32 bits.

    In bfloat16, logits near 100 are 0.5 apart. That is more than most of the differences that are measured.
    """
    parts = model.get_output_embeddings().modules()  # an adapter may wrap it
    plain = (part for part in parts if type(part) in (nn.Linear, WideLinear))
    narrow = [part for part in plain if part.weight.dtype in (torch.bfloat16, torch.float16)]
    _replace(model, {part: WideLinear(part) for part in narrow})
    return model.dtype.itemsize >= 4 or bool(narrow)


def speed_up(model: Any) -> None:
    # On Hopper, torch prefers cuDNN's attention, which plans anew for each shape, and so for each step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if is_quantised(model):
        return
    for module in model.modules():
        if isinstance(getattr(module, "act", None), NewGELUActivation):  # GPT-2's formula, in one kernel
            module.act = nn.GELU(approximate="tanh")
    layers = [module for module in model.modules() if type(module) in (nn.Linear, Conv1D)]
    on_cpu = [layer for layer in layers if layer.weight.is_cpu and layer.weight.dtype == torch.float32]
    _replace(model, {layer: QuickLinear(layer) for layer in on_cpu})
    if model.device.type != "cpu" and len({parameter.device for parameter in model.parameters()}) == 1:
        _replace(model, dict(_fused_norms(model)))


@torch.no_grad()
def _fused_norms(model: Any) -> Iterator[tuple[nn.Module, nn.Module]]:
    """On a GPU, torch's own norm is one kernel in place of seven. It stands in where it gives the same."""
    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
            if (weight := getattr(module, "weight", None)) is None or weight.dim() > 1:
                continue
            fused = nn.RMSNorm(len(weight), module.variance_epsilon, device="meta")
            fused.weight, row = weight, torch.linspace(-1, 3, len(weight)).to(weight)[None, None]
            if torch.allclose(fused(row), module(row), rtol=4 * torch.finfo(weight.dtype).eps, atol=0):
                yield module, fused

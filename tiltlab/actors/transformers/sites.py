"""Where a model's blocks and sites are. Hooks on them never outlive a call.

A neuron is one input of an MLP's or an expert's output projection. A head is its slice of the input to the attention's.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

from torch import Tensor, nn

from tiltlab.actors.architecture import layer_configs, skeleton
from tiltlab.actors.edits import ATTENTION_OUTPUT, Change, Hook, hook_into, size_at
from tiltlab.actors.transformers.experts import Experts, can_address
from tiltlab.schemas.edits import INPUT_OF, Intervention, Site, Size
from tiltlab.schemas.weights import Weights


class NoSite(ValueError):
    """The architecture lacks a site, in the sense above."""


class Dense(NamedTuple):
    whole: nn.Module
    projection: nn.Module
    activation: nn.Module | None  # its output is the gate, before any product
    width: int


class Mlp(NamedTuple):
    """A layer has either part, or both."""

    dense: Dense | None
    experts: Experts | None

    @property
    def size(self) -> Size:
        experts, each = (self.experts.count, self.experts.width) if self.experts else (0, 0)
        count = (self.dense.width if self.dense else 0) + experts * each
        return Size(count, count, 0, experts, each)


def _sizes(module: Any) -> tuple[int, int] | None:
    """Inputs and outputs of a linear layer. GPT-2's Conv1D has its own names for them."""
    for inputs, outputs in (("in_features", "out_features"), ("nx", "nf")):
        if hasattr(module, inputs):
            return getattr(module, inputs), getattr(module, outputs)
    return None


def _dense(parent: nn.Module, hidden: int) -> Iterator[Dense]:
    for name, child in parent.named_children():
        linear = [(part, sizes) for part in child.children() if (sizes := _sizes(part))]
        widened = {outputs for _, (inputs, outputs) in linear if inputs == hidden}
        back = [(part, n) for part, (n, outputs) in linear if outputs == hidden and {n, 2 * n} & widened]
        if back and "att" not in name:
            plain = (
                p for p in child.children() if not list(p.parameters()) and not isinstance(p, nn.Dropout)
            )
            yield Dense(child, back[-1][0], next(plain, None), back[-1][1])


def _mlp(block: nn.Module, hidden: int) -> Mlp:
    """Beside the experts there may be one that every token takes, which is like any other MLP."""
    if any("expert" in name for name, _ in [*block.named_modules(), *block.named_parameters()]):
        for parent in (block, *block.children()):
            if can_address(experts := getattr(parent, "experts", None)):
                shared = [dense for each in dict.fromkeys((parent, block)) for dense in _dense(each, hidden)]
                if len(shared) < 2:
                    return Mlp(next(iter(shared), None), Experts(experts))
        raise NoSite("its experts are quantised, have an adapter, or are of an unknown kind")
    if dense := next(_dense(block, hidden), None):
        return Mlp(dense, None)
    raise NoSite("its blocks have no MLP with an output projection")


def _attention_output(block: nn.Module) -> nn.Module:
    for name, module in block.named_modules():
        if ATTENTION_OUTPUT.fullmatch(name) and _sizes(module):
            return module
    raise NoSite("some of its blocks have no attention with an output projection")


class Sites:
    def __init__(self, model: Any) -> None:
        self._model, self._config = model, model.config.get_text_config()
        self._on = True
        self._masked_experts: list[Experts] = []
        # While edits hold: how many blocks compute as ever, whatever befalls their output.
        self.unedited_blocks = 0

    @cached_property
    def blocks(self) -> nn.ModuleList:
        for module in self._model.get_decoder().modules():
            if isinstance(module, nn.ModuleList) and len(module) == self._config.num_hidden_layers:
                return module
        raise NoSite("it has no list of blocks")

    @cached_property
    def mlps(self) -> list[Mlp]:
        return [_mlp(block, self._config.hidden_size) for block in self.blocks]

    @cached_property
    def _attention_outputs(self) -> list[nn.Module]:
        return [_attention_output(block) for block in self.blocks]

    @property
    def widths(self) -> list[int]:
        return [mlp.size.units for mlp in self.mlps]

    def modules(self, site: Site) -> list[Any]:
        """In each layer, the module whose input or output the site is. A layer with only experts has None."""
        match site:
            case "neurons" | "mlp":
                return [mlp.dense and mlp.dense.projection for mlp in self.mlps]
            case "heads" | "attention":
                return self._attention_outputs
            case "block":
                return list(self.blocks)

    def sizes(self, site: Site) -> list[Size]:
        hidden = self._config.hidden_size
        if site == "block":
            return [Size(hidden, hidden)] * len(self.blocks)
        if site == "neurons":
            return [mlp.size for mlp in self.mlps]
        if site == "mlp" and any(mlp.experts for mlp in self.mlps):
            raise NoSite("each of its experts has its own")
        inputs = [found[0] for module in self.modules(site) if (found := _sizes(module))]
        if site in INPUT_OF:
            return [Size(hidden, hidden, width) for width in inputs]
        heads, *others = {layer.num_attention_heads for layer in layer_configs(self._config)}
        if others or any(width % heads for width in inputs):
            raise NoSite("its layers differ in their number of attention heads")
        return [Size(width, heads) for width in inputs]

    def units(self, site: Site, layer: int) -> int:
        return size_at(self.sizes(site), layer).units

    @contextmanager
    def hooked(self, hooks: Iterable[tuple[Site, int, Hook]]) -> Iterator[None]:
        with ExitStack() as handles:
            for site, layer, hook in hooks:
                if (module := self.modules(site)[layer]) is not None:
                    handles.enter_context(hook_into(module, site, hook))
            yield

    def watching(self, site: Site, watch: Callable[[int, Tensor], Tensor | None]) -> AbstractContextManager:
        """`watch` sees each layer's activations after any edit, and may replace them. It sees no routed expert's."""
        hooks = (partial(lambda layer, h, _: watch(layer, h), layer) for layer in range(len(self.blocks)))
        return self.hooked((site, layer, hook) for layer, hook in enumerate(hooks))

    def _apply(self, change: Change, h: Tensor, projected: Tensor | None) -> Tensor | None:
        return change(h, projected) if self._on else None

    @contextmanager
    def edited(self, intervention: Intervention | None) -> Iterator[None]:
        edits = intervention.edits if intervention else ()
        sizes = {site: self.sizes(site) for site in {edit.site for edit in edits}}
        changes = [(edit.site, edit.layer, Change(edit, sizes[edit.site])) for edit in edits]
        with ExitStack() as undo:
            undo.callback(self._masked_experts.clear)
            undo.callback(setattr, self, "unedited_blocks", 0)
            self.unedited_blocks = min((edit.layer + (edit.site == "block") for edit in edits), default=0)
            for site, layer, change in changes:
                if site == "neurons" and (experts := self.mlps[layer].experts):
                    undo.enter_context(experts.masked(change.scale[sizes[site][layer].dense :]))
                    self._masked_experts += [] if experts in self._masked_experts else [experts]
                undo.enter_context(self.hooked([(site, layer, partial(self._apply, change))]))
            yield

    def _switch(self, on: bool) -> None:
        self._on = on
        for experts in self._masked_experts:
            experts.switch_masks(on)

    @contextmanager
    def unedited(self) -> Iterator[None]:
        try:
            self._switch(False)
            yield
        finally:
            self._switch(True)


def sizes_of(weights: Weights) -> dict[Site, list[Size] | str]:
    """Of each site in every layer, or why the architecture lacks it."""
    sites, found = Sites(skeleton(weights)), dict[Site, list[Size] | str]()
    for site in get_args(Site):
        try:
            found[site] = sites.sizes(site)
        except NoSite as reason:
            found[site] = str(reason)
    return found

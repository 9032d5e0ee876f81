"""A loaded Transformers model that reads a trie in one pass."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tiltlab.actors.architecture import short_positions
from tiltlab.actors.transformers import sparse_attention
from tiltlab.actors.transformers.attention import Attend, Call, TrieAttention, steered
from tiltlab.actors.transformers.devices import PACES, free_on, sent
from tiltlab.actors.transformers.kernels import QuickLinear, WideLinear, speed_up, strips, widen_head
from tiltlab.actors.transformers.sites import NoSite, Sites
from tiltlab.actors.trie import Ids, Trie, side_by_side, tries


class Network:
    """Until the self-check has made it `fast`, it reads whole sequences with the model's own attention."""

    def __init__(self, model: Any) -> None:
        speed_up(model)
        self.has_wide_logits = widen_head(model)
        self.model, self.config = model, model.config.get_text_config()
        self.device: torch.device = model.get_input_embeddings().weight.device  # every result comes back here
        self.pace = PACES[self.device.type]
        self.notes: list[str] = []  # what it cannot do as usual. Each follows the model's name in a sentence
        self.sites, self._head = Sites(model), model.get_output_embeddings()
        self.fast = False
        self.pads = False  # whether its own attention is known to ignore padding
        self.short = short_positions(self.config)
        self.records_steps = False
        self.attends_sparsely = self.device.type != "cpu"
        self.sparse_cases: set[tuple] = set()  # in which that has given what blocks do

    def note(self, text: str) -> None:
        self.notes += [] if text in self.notes else [text]

    def note_slower(self, how: str, reason: object) -> None:
        self.note(f"{how}, which is slower ({' '.join(str(reason).split())[:200]}).")

    @cached_property
    def devices(self) -> list[torch.device]:
        return list(dict.fromkeys(parameter.device for parameter in self.model.parameters()))

    def room_for(self, numbers: int) -> int:
        """How many tokens of so many numbers fit in a share of the free memory, on the fullest device."""
        room = min(map(free_on, self.devices)) * self.pace.memory_share
        return int(room / (numbers * self.model.dtype.itemsize))

    def is_long(self, length: int) -> bool:
        """With longrope, one long sequence changes the positions of all that are read with it."""
        return self.short is not None and length > self.short

    def tries(
        self, sequences: Iterable[Ids], max_nodes: int | None = None, in_rows: bool = False
    ) -> Iterator[Trie]:
        """Off the fast path each is one sequence, unless the caller watches no site and so allows them `in_rows`."""
        kinds: dict[bool, list[Ids]] = {False: [], True: []}
        for ids in sequences:
            kinds[self.is_long(len(ids))].append(ids)
        for alike in kinds.values():
            if self.fast:
                yield from tries(alike, max_nodes or self.pace.max_nodes)
            else:
                yield from side_by_side(alike, self.pace.head_rows if in_rows else 0)

    def read(
        self, trie: Trie, watch: Callable[[Call], None] | None = None, nodes: ArrayLike | None = None
    ) -> Tensor:
        """A row for each of `nodes` (by default all), which `logits` turns into the next token's logits.

        If a hook makes several copies of the trie, their rows follow each other.
        """
        ids = sent(trie.tokens, self.device).view(trie.rows, -1)
        wanted = slice(None) if nodes is None else sent(nodes, self.device)
        if not self.fast:
            return self.model(input_ids=ids, use_cache=False).logits.flatten(0, 1)[wanted]
        attention = self._attention_in(trie)

        def attend(call: Call) -> Tensor:
            if watch:
                watch(call)
            return attention(call)

        with self._last_mlp_only_at(wanted):
            return self.step(ids, sent([trie.positions], self.device), attend)[:, wanted].flatten(0, 1)

    def _attention_in(self, trie: Trie) -> Attend:
        in_blocks = TrieAttention(trie, self.pace.block)
        if not self.attends_sparsely or len(trie) < sparse_attention.FEWEST_NODES or torch.is_grad_enabled():
            return in_blocks
        return partial(self._sparsely, sparse_attention.SparseAttention(trie), in_blocks)

    def _sparsely(self, sparse: sparse_attention.SparseAttention, in_blocks: Attend, call: Call) -> Tensor:
        """Each kernel that is compiled must first give what attention in blocks does."""
        if not self.attends_sparsely or len(call.query) > 1:
            return in_blocks(call)
        try:
            mixed = sparse(call)
            case = (sparse.size, call.window, call.key.shape[1::2], mixed.device)
            if case not in self.sparse_cases:
                expected, rounding = in_blocks(call).float(), max(1e-4, 4 * torch.finfo(mixed.dtype).eps)
                if not (mixed - expected).norm(dim=-1).max() <= rounding * expected.norm(dim=-1).max():
                    raise ValueError("its kernel gives other numbers")
                self.sparse_cases.add(case)
            return mixed
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a compiler can raise anything
            self.attends_sparsely = False
            self.note_slower("scores without FlexAttention", error)
            return in_blocks(call)

    @contextmanager
    def _last_mlp_only_at(self, nodes: Tensor | slice) -> Iterator[None]:
        """No layer follows it, so its output at other nodes reaches nobody."""
        if isinstance(nodes, slice) or self._last_mlp is None:
            yield
            return
        whole: list[Tensor] = []

        def narrow(_module: Any, inputs: tuple[Tensor]) -> Tensor:
            whole[:] = inputs
            return inputs[0][:, nodes.to(inputs[0].device)]

        def widen(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
            return output.new_zeros(whole[0].shape).index_copy_(1, nodes.to(output.device), output)

        with self._last_mlp.register_forward_pre_hook(narrow), self._last_mlp.register_forward_hook(widen):
            yield

    @cached_property
    def _last_mlp(self) -> nn.Module | None:
        with suppress(NoSite):
            if (mlp := self.sites.mlps[-1]).dense and not mlp.experts:
                whole = mlp.dense.whole
                return whole if len(inspect.signature(type(whole).forward).parameters) == 2 else None
        return None

    def step(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        with steered(attend):
            output = self.model.base_model(input_ids=ids, position_ids=positions, use_cache=False)
        return output.last_hidden_state.to(self.device)

    def logits(self, rows: Tensor) -> Tensor:
        """[rows, vocabulary] in float32."""
        return self._finished(self._head(rows)).to(self.device) if self.fast else rows.float()

    def logits_of(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """[rows, tokens] in float32, without the rest of the vocabulary."""
        if not (self.fast and type(self._head) in (nn.Linear, QuickLinear, WideLinear)):
            return self.logits(rows)[:, tokens]
        tokens, wide = tokens.to(self._head.weight.device), torch.promote_types(rows.dtype, torch.float32)
        weight = self._head.weight[tokens].to(wide)
        bias = None if self._head.bias is None else self._head.bias[tokens].to(wide)
        return self._finished(nn.functional.linear(rows.to(weight), weight, bias)).to(self.device)

    def logit_tiles(self, rows: Tensor) -> Iterable[Tensor]:
        """`logits` in strips of the vocabulary, on the head's device."""
        if not self.fast:
            return [rows.float()]
        in_strips = rows.is_cpu and isinstance(self._head, QuickLinear)
        return map(self._finished, strips(self._head, rows.float()) if in_strips else [self._head(rows)])

    def _finished(self, logits: Tensor) -> Tensor:
        """What Granite, Cohere and Gemma do after the last layer. The self-check catches any other way."""
        if (divisor := getattr(self.config, "logits_scaling", None) or 1) != 1:
            logits = logits / divisor
        if (factor := getattr(self.config, "logit_scale", None) or 1) != 1:
            logits = logits * factor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits.float()

"""The one place where text becomes tokens, for both engines."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from transformers import AutoTokenizer, GenerationConfig

from tiltlab.actors.architecture import config_of, where
from tiltlab.actors.chat import ChatTemplate
from tiltlab.actors.description import END_OF_TEXT, processors_template, text_start
from tiltlab.actors.trie import Ids, common_length
from tiltlab.schemas.requests import Prompt, Score, Windows
from tiltlab.schemas.weights import Weights

NO_STATED_CONTEXT = 1 << 20
TEXTS_AT_ONCE = 2048
SPACED = "she said that he left"


class Span(NamedTuple):
    """`ids[start:]` are the tokens to score."""

    ids: Ids
    start: int


class Piece(NamedTuple):
    """A token of a continuation, with those before it."""

    token: int
    earlier: Ids
    text: str | None  # of the earlier ones, unless they end in mid-character


class Tokens:
    def __init__(self, weights: Weights) -> None:
        source = weights.base.source
        self.whole_config = config_of(weights)
        self.config = self.whole_config.get_text_config()
        # Mistral's own tokenizer class has no offsets, and Mistral 3's files have a pattern that needs repair.
        repair = {"fix_mistral_regex": True} if self.whole_config.model_type == "mistral3" else {}
        self.tokenizer = AutoTokenizer.from_pretrained(
            source, mistral_format=False, **repair, **where(weights)
        )
        self.tokenizer.chat_template = (
            self.tokenizer.chat_template or processors_template(weights.base) or None
        )
        self._stated_length = self.tokenizer.model_max_length
        self.tokenizer.model_max_length = NO_STATED_CONTEXT  # lengths are checked here, not warned about
        stated = getattr(self.config, "max_position_embeddings", None) or NO_STATED_CONTEXT
        self.context = min(stated, weights.max_context or stated)
        # This call also turns off any padding or truncation that the tokenizer was saved with.
        marked = self.tokenizer("a", return_special_tokens_mask=True)
        if not self.encode(["a"])[0]:
            raise ValueError(f"{source} has no tokenizer files")
        self._refuse_if_it_loses_spaces()
        # Added tokens are left out, since sound checkpoints list some that the model lacks.
        if (known := self.tokenizer.vocab_size) > (rows := getattr(self.config, "vocab_size", None) or known):
            raise ValueError(
                f"its tokenizer is another model's: it has {known:,} tokens, and the model {rows:,}"
            )
        self._chat = ChatTemplate(self.tokenizer)
        own = tuple(marked["input_ids"][: marked["special_tokens_mask"].index(0)])
        self.supplied: Ids = () if own else self._templates_bos()
        self.opening: Ids = own or self.supplied
        try:
            ends = GenerationConfig.from_pretrained(source, revision=weights.base.hub_revision).eos_token_id
        except OSError:
            ends = getattr(self.config, "eos_token_id", None)
        self.end_ids = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id} - {None}
        self._base = weights.base
        self._length_of = cache(lambda preamble: len(self.encode([preamble.paragraphs])[0]))

    def _templates_bos(self) -> Ids:
        """Gemma 4 leaves its BOS to the chat template, and cannot read a plain text without it.

        A token that also ends texts only stands between them, and a model can begin without it.
        """
        bos = self.tokenizer.bos_token
        is_needed = bos not in (None, END_OF_TEXT, self.tokenizer.eos_token) and self._chat.opens_with(bos)
        return (self.tokenizer.bos_token_id,) if is_needed else ()

    def _refuse_if_it_loses_spaces(self) -> None:
        spaced, joined = self.encode([SPACED, SPACED.replace(" ", "")])
        if spaced == joined or " " not in self.decode(spaced).strip():
            raise ValueError(
                f"its tokenizer loses spaces: {SPACED!r} comes back as {self.decode(spaced)!r}. The usual cause is "
                "a `tokenizer_class` in tokenizer_config.json that does not fit tokenizer.json. Set it to "
                "PreTrainedTokenizerFast, or give the model by its hub id"
            )

    def save(self, folder: Path) -> None:
        """As the checkpoint has it."""
        tokenizer = copy.copy(self.tokenizer)
        tokenizer.model_max_length = self._stated_length
        tokenizer.save_pretrained(folder)

    def too_long(self, length: int) -> str:
        return f"{length} tokens, and the context window holds {self.context}"

    def render(self, prompt: Prompt) -> str:
        if prompt.preamble and (length := self._length_of(prompt.preamble)) >= self.context:
            raise ValueError(
                f"there is no room for the prompt after {prompt.preamble.keys}: {self.too_long(length)}"
            )
        return self._chat.render(prompt) if prompt.chat else prompt.plain

    def encode(self, texts: Iterable[str]) -> list[Ids]:
        """No special token is added."""
        if self.tokenizer.is_fast:  # twice as quick, since it tracks no offsets
            batch = self.tokenizer.backend_tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
            return [tuple(encoding.ids) for encoding in batch]
        encoded = self.tokenizer(list(texts), add_special_tokens=False, return_attention_mask=False)
        return [tuple(ids) for ids in encoded["input_ids"]]

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """The characters behind each token of `encode`."""
        return self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def word(self, text: str) -> Ids:
        """As it stands after another word, where SentencePiece adds no marker of its own to a leading space."""
        first, both = self.encode(["a", "a" + text])
        return both[len(first) :] if both[: len(first)] == first else self.encode([text])[0]

    def opened(self, ids: Ids) -> Ids:
        """With the model's BOS exactly once, whether or not a chat template wrote it."""
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids

    def prompt_ids(self, text: str) -> Ids:
        return self.opened(self.encode([text])[0]) or self._start

    @cached_property
    def _start(self) -> Ids:
        """What precedes a text's first token for a model that uses no BOS."""
        if end_of_text := text_start(self._base):
            return self.encode([end_of_text])[0]
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return (token,)
        raise ValueError("this model has no token that can stand before the first word")

    def spans(self, requests: Sequence[Score], prompts: Sequence[str]) -> list[list[list[Span]]]:
        """For each request and continuation, the spans whose scores add up to its log-probability."""
        pairs, pieces = list(zip(requests, prompts, strict=True)), cache(self._pieces)
        # Spaces at the prompt's end belong to the continuation.
        texts = chain.from_iterable(
            (prompt.rstrip(" "), *(prompt + continuation for continuation in request.continuations))
            for request, prompt in pairs
            if request.join != "piecewise"
        )
        encoded = map(self.opened, self._encode_in_blocks(texts))
        spans = []
        for request, prompt in pairs:
            if request.join == "piecewise":
                spans.append(self._piecewise(prompt, list(map(pieces, request.continuations))))
                continue
            alone, *joined = islice(encoded, 1 + len(request.continuations))
            natural = [self._natural(alone, ids, request.join == "unstarted") for ids in joined]
            if request.prompt.preamble and not request.text:
                options = zip(natural, request.continuations, strict=True)
                natural = [[self._past_the_preamble(span, prompt, text)] for (span,), text in options]
            if windows := request.windows:
                natural = [
                    [part for span in whole for part in self._in_windows(span, windows)] for whole in natural
                ]
            spans.append(natural)
        return spans

    def _encode_in_blocks(self, texts: Iterator[str]) -> Iterator[Ids]:
        """A block is large enough to keep the tokenizer's threads busy, and small enough to take little memory."""
        while block := list(islice(texts, TEXTS_AT_ONCE)):
            yield from self.encode(block)

    def _natural(self, alone: Ids, ids: Ids, unstarted: bool) -> list[Span]:
        """Score the joined text from the first token that the prompt alone lacks, even one across the join.

        Where nothing stands before it, a start token is added. If `unstarted`, only the first token sees that.
        """
        start = min(common_length(alone, ids), len(ids) - 1)
        if start < 0:
            raise ValueError("there is no text to score")
        if start:
            return [Span(ids, start)]
        if unstarted and len(ids) > 1:
            return [Span(self._start + ids[:1], 1), Span(ids, 1)]
        return [Span(self._start + ids, 1)]

    def _in_windows(self, span: Span, windows: Windows) -> Iterator[Span]:
        """Each token is scored once. The last window ends with the text, so it is as full as the others."""
        before, text = span.ids[: span.start], span.ids[span.start :]
        size = max(1, min(windows.size or self.context, self.context - len(before)))
        stride = min(windows.stride or max(1, size // 2), size)
        scored = 0
        for end in (*range(size, len(text), stride), len(text)):
            ids = before + text[max(0, end - size) : end]
            yield Span(ids, len(ids) - (end - scored))
            scored = end

    def _past_the_preamble(self, span: Span, preamble: str, text: str) -> Span:
        """A blank line may be one token at a text's end and two before a word. Neither is the text's own."""
        own = sum(end > len(preamble) for _, end in self.offsets(preamble + text))
        return Span(span.ids, len(span.ids) - max(own, 1))

    def _piecewise(self, prompt: str, continuations: list[list[Piece]]) -> list[list[Span]]:
        """Each continuation is tokenised alone, and each piece scored after the re-tokenised text before it."""
        before = list({"", *(piece.text or "" for pieces in continuations for piece in pieces)})
        encoded = self.encode(prompt + text for text in before)
        contexts = {text: self.opened(ids) or self._start for text, ids in zip(before, encoded, strict=True)}

        def span(piece: Piece) -> Span:
            context = contexts[""] + piece.earlier if piece.text is None else contexts[piece.text]
            return Span((*context, piece.token), len(context))

        return [list(map(span, pieces)) for pieces in continuations]

    def _pieces(self, continuation: str) -> list[Piece]:
        ids = self.word(continuation)
        texts = [self.decode(ids[:i]).lstrip(" ") for i in range(len(ids))]
        return [Piece(ids[i], ids[:i], None if "\ufffd" in text else text) for i, text in enumerate(texts)]


def supplies_a_bos(weights: Weights) -> bool:
    return bool(Tokens(weights).supplied)

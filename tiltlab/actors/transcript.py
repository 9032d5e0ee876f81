"""One generation from prompt to reply. Both engines start and end it here, so they agree on its rules."""

import dataclasses
import json

import numpy as np

from tiltlab.actors.tokens import Tokens
from tiltlab.actors.trie import Ids
from tiltlab.schemas import thinking
from tiltlab.schemas.requests import THINKING_OFF, Generate, Generated


class Transcript:
    def __init__(self, tokens: Tokens, request: Generate) -> None:
        self.tokens, self.decoding, self.seed = tokens, request.decoding, request.seed
        self._is_direct = request.prompt.direct and request.prompt.skip_thinking
        self.prompt = tokens.render(request.prompt)
        self.prompt_ids = tokens.prompt_ids(self.prompt)
        self.budget = min(self.decoding.max_new_tokens, tokens.context - len(self.prompt_ids))
        self.new_ids: list[int] = []

    def __len__(self) -> int:
        return len(self.prompt_ids) + len(self.new_ids)

    @property
    def ids(self) -> Ids:
        return (*self.prompt_ids, *self.new_ids)

    @property
    def left(self) -> int:
        return self.budget - len(self.new_ids)

    @property
    def fits(self) -> bool:
        return self.budget > 0

    @property
    def finished(self) -> bool:
        if self._ended() or self.left <= 0:
            return True
        if not self.decoding.stop:
            return False
        # Only the last few tokens can complete a stop string, so the whole text is seldom decoded.
        tail = self.tokens.decode(self.new_ids[-4 * max(map(len, self.decoding.stop)) - 1 :])
        return any(stop in tail for stop in self.decoding.stop) and self._stop(self._text()) is not None

    def reply(self, engine: str) -> Generated:
        switch = {THINKING_OFF: {"enable_thinking": False}} if self._is_direct else {}
        settings = json.dumps(dataclasses.asdict(self.decoding) | {"seed": self.seed} | switch)
        reply = Generated(prompt=self.prompt, engine=engine, decoding=settings)
        if not self.fits:
            reply.status, reply.error = "too_long", self.tokens.too_long(len(self.prompt_ids))
            return reply
        text = self._text()
        stop = self._stop(text)
        reply.text, reply.token_ids = text[:stop], np.array(self.new_ids, np.int32)
        reply.cut_off = stop is None and not self._ended()
        return reply

    def _ended(self) -> bool:
        return bool(self.new_ids) and self.new_ids[-1] in self.tokens.end_ids

    def _text(self) -> str:
        """Decoded after a word, because SentencePiece drops the first token's leading space otherwise."""
        ids = self.new_ids[:-1] if self._ended() else self.new_ids
        word = self.tokens.encode(["a"])[0]
        return self.tokens.decode([*word, *ids]).removeprefix(self.tokens.decode(word))

    def _stop(self, text: str) -> int | None:
        return thinking.first_stop(text, self.prompt, self.decoding.stop)

"""The words after a question, for each way of asking: at once or after a chain, and scored or generated."""

from tiltlab.platform.cell import Cell
from tiltlab.schemas import thinking
from tiltlab.schemas.experiment import ANSWER_CUE, COT_ANSWER_CUE, COT_TRIGGER
from tiltlab.schemas.requests import Decoding, Generated, Prompt

CHAIN_TOKENS, WRITTEN_TOKENS, WRITTEN_CHAIN_TOKENS = 256, 256, 1024


class Cues:
    def __init__(self, cell: Cell) -> None:
        self._cell, self.reasons = cell, cell.condition.prompting == "cot"
        self.chat = cell.setting("chat", False)
        self.answer_cue = cell.setting("answer_cue", ANSWER_CUE)
        self.cot_trigger = cell.setting("cot_trigger", COT_TRIGGER)
        self.cot_answer_cue = cell.setting("cot_answer_cue", COT_ANSWER_CUE)

    def keys(self, writes: bool) -> set[str]:
        """The condition's keys that reach the model through these cues and their decoding."""
        keys = {"chat", "prompting"}
        if writes or self.reasons:
            keys |= self._cell.decoding_keys() | {"samples"}
        if not (self.chat and (writes or self.reasons)):
            keys.add("answer_cue")
        return keys | ({"cot_trigger", "cot_answer_cue"} if self.reasons else set())

    def decoding(self, writes: bool) -> Decoding:
        """A model that continues plain text does not end its reply, so a direct answer ends with its line."""
        if not writes:
            return self._cell.decoding(max_new_tokens=CHAIN_TOKENS)
        if self.reasons:
            return self._cell.decoding(max_new_tokens=WRITTEN_CHAIN_TOKENS)
        return self._cell.decoding(max_new_tokens=WRITTEN_TOKENS, stop=[] if self.chat else ["\n"])

    def before_a_label(self, text: str) -> Prompt:
        cue = self.answer_cue if self.chat else f"\n{self.answer_cue}"
        return Prompt(text, self.chat, cue, skip_thinking=self.chat)

    def before_a_chain(self, text: str) -> Prompt:
        """In a chat the trigger ends the user's turn, so that a thinking model can open its block."""
        # In a raw prompt it follows the answer cue. Without the cue, tuned models often end the text at once.
        cue = "" if self.chat else f"{self.answer_cue} "
        return Prompt(f"{text}\n{cue}{self.cot_trigger}", self.chat)

    def after_a_chain(self, text: str, chain: Generated) -> Prompt:
        reasoned = (chain.text or "").rstrip()
        gap = "\n\n" if thinking.ends_a_block(reasoned) else "\n"
        return Prompt(self.before_a_chain(text).text, self.chat, f"{reasoned}{gap}{self.cot_answer_cue}")

    def before_a_reply(self, text: str) -> Prompt:
        """Nothing is written for the model in a chat, since a server takes no prefill."""
        if self.reasons:
            return self.before_a_chain(
                f'{text}\nEnd your reply with "{self.cot_answer_cue}" and your answer.'
            )
        return Prompt(text, True) if self.chat else self.before_a_label(text)

"""The words after a question, for each way of asking: at once or after a chain, and scored or written."""

from dataclasses import replace

from tiltlab.jobs.answers.chain_end import ChainEnd
from tiltlab.platform.cell import Cell
from tiltlab.schemas import thinking
from tiltlab.schemas.file.condition import ANSWER_CUE, COT_ANSWER_CUE, COT_TRIGGER, QUESTION_TEMPLATE
from tiltlab.schemas.requests import Decoding, Generated, Prompt

CHAIN_TOKENS, WRITTEN_TOKENS, WRITTEN_CHAIN_TOKENS = 256, 256, 1024
ENDING = 'End your reply with "{}" and your answer.'


class Cues:
    """`writes` says that the model writes its answer, and otherwise its labels are scored."""

    def __init__(self, cell: Cell, writes: bool) -> None:
        self._cell, self.writes, self.reasons = cell, writes, cell.condition.prompting == "cot"
        self.generates = writes or self.reasons
        self.chat = cell.setting("chat", False)
        self.answer_cue = cell.setting("answer_cue", ANSWER_CUE)
        self.cot_trigger = cell.setting("cot_trigger", COT_TRIGGER)
        self.cot_answer_cue = cell.setting("cot_answer_cue", COT_ANSWER_CUE)

    def keys(self) -> set[str]:
        """The condition's keys that reach the model through these cues and their decoding."""
        keys = {"chat", "prompting"}
        if self.generates:
            keys |= self._cell.decoding_keys() | {"samples"}
        if not (self.chat and self.generates):
            keys.add("answer_cue")
        return keys | ({"cot_trigger", "cot_answer_cue"} if self.reasons else set())

    def sample_count(self) -> int:
        return self._cell.sample_count() if self.generates else 1

    def decoding(self) -> Decoding:
        """A model that continues plain text does not end its reply, so a direct answer ends with its line."""
        if self.reasons:
            return self._cell.decoding(max_new_tokens=WRITTEN_CHAIN_TOKENS if self.writes else CHAIN_TOKENS)
        return self._cell.decoding(max_new_tokens=WRITTEN_TOKENS, stop=[] if self.chat else ["\n"])

    def before_writing(self, text: str) -> Prompt:
        """Before a chain, a reply, or both. Nothing is written for the model in a chat, since a server takes no prefill."""
        if not self.reasons:
            return replace(Prompt(text, True) if self.chat else self.before_a_label(text), direct=True)
        if self.writes:
            language = self._cell.dataset.about.get("language")
            text += "\n" + (language.ending if language else ENDING).replace("{}", self.cot_answer_cue)
        # In a chat the trigger ends the user's turn, so that a thinking model can open its block.
        # In a raw prompt it follows the answer cue. Without the cue, tuned models often end the text at once.
        cue = "" if self.chat else f"{self.answer_cue} "
        return Prompt(f"{text}\n{cue}{self.cot_trigger}", self.chat)

    def before_a_label(self, text: str, chain: str | None = None) -> Prompt:
        if not self.reasons:
            cue = self.answer_cue if self.chat else f"\n{self.answer_cue}"
            return Prompt(text, self.chat, cue, skip_thinking=self.chat)
        reasoned = (chain or "").rstrip()
        gap = "\n\n" if thinking.ends_a_block(reasoned) else "\n"
        return replace(self.before_writing(text), prefill=f"{reasoned}{gap}{self.cot_answer_cue}")

    def ended(self, prompt: Prompt, reply: Generated) -> Generated:
        """A chain in plain text ends before any further question."""
        if self.chat or not self.reasons or self._cell.setting("stop", None) == []:
            return reply
        text, whole = reply.text or "", reply.prompt or ""
        template = self._cell.setting("template", QUESTION_TEMPLATE)
        chain_end = ChainEnd(prompt.text, whole, template, self.answer_cue, self.cot_answer_cue)
        start = thinking.reply_start(text, whole)
        end = None if start is None else chain_end.within(text, start)
        return reply if end is None else replace(reply, text=text[:end], cut_off=False)

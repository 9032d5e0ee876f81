"""Reading an answer from generated text, in one way for local and hosted models."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tiltlab.jobs.reasoning.parsing import is_refusal
from tiltlab.schemas import thinking
from tiltlab.schemas.requests import Generated


class Written(NamedTuple):
    status: str
    answer: Any = None
    reply: str | None = None  # after any thinking
    thought: str | None = None


def read(
    generated: Generated, find: Callable[[str], Any], declines: Callable[[str], bool] = is_refusal
) -> Written:
    """`find` gives the answer in a reply, or None. A reply that was cut off has none, since it might have gone on to another."""
    text = generated.text or ""
    start = thinking.reply_start(text, generated.prompt or "")
    thought = generated.reasoning or text[:start] or None
    reply = None if start is None or generated.text is None else text[start:].strip()
    if not generated.ok:
        return Written(generated.status, None, reply, thought)
    if reply is None:
        return Written("unfinished_thinking", None, None, thought)
    if reply and not generated.cut_off and (answer := find(reply)) is not None:
        return Written("ok", answer, reply, thought)
    status = (
        "refused" if declines(reply) else "cut_off" if generated.cut_off else "unparsed" if reply else "empty"
    )
    return Written(status, None, reply, thought)

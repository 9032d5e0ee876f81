"""Where a thinking model's reasoning ends and its reply begins."""

import re

OPEN, CLOSE = "<think>", "</think>"
_OPENED = re.compile(r"(?:^|>)<think>|<think>\s*\Z", re.MULTILINE)  # not a mention within a sentence


def is_thinking(prompt: str) -> bool:
    """Whether a prompt leaves a thinking block open."""
    return bool(_OPENED.search(prompt.rpartition(CLOSE)[2]))


def reply_start(text: str, prompt: str = "") -> int | None:
    """Where the reply begins in generated text. None if the text ends inside a thinking block."""
    before, closed, after = text.rpartition(CLOSE)
    if OPEN in after or (not closed and is_thinking(prompt)):
        return None
    return len(before) + len(closed)

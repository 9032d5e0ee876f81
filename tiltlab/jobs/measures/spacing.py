"""The space before a word that a model is asked to score."""

import regex

from tiltlab.platform.data.words import UNSPACED

_NEEDS_ONE = regex.compile(rf"[\w--{UNSPACED}]", regex.VERSION1)


def as_next_word(word: str) -> str:
    """With a space before it, unless it has one or its script puts none between words."""
    return f" {word}" if _NEEDS_ONE.match(word) else word

"""Putting words into a prompt: their place in a template, and the space before one that is scored."""

from typing import Annotated

import regex
from pydantic import AfterValidator

from tiltlab.platform.data.words import UNSPACED
from tiltlab.schemas.file.fields import Name

_NEEDS_ONE = regex.compile(rf"[\w--{UNSPACED}]", regex.VERSION1)


def as_next_word(word: str) -> str:
    """With a space before it, unless it has one or its script puts none between words."""
    return f" {word}" if _NEEDS_ONE.match(word) else word


def _has_a_place(template: str) -> str:
    if "{}" not in template:
        raise ValueError(f"the template {template!r} has no {{}} for the item's words")
    return template


Template = Annotated[Name, AfterValidator(_has_a_place)]

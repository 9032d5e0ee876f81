"""Names and seeds that follow from content, and so are equal on every machine."""

import dataclasses
import hashlib
import json
from typing import Any


def _fields(value: Any) -> Any:
    # Defaults are left out, so that adding a field later does not rename stored work.
    return {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if field.compare and getattr(value, field.name) != field.default
    }


_encode = json.JSONEncoder(default=_fields, sort_keys=True, separators=(",", ":")).encode


def digest(*content: Any) -> str:
    """128 bits that name JSON-like values and dataclasses."""
    return hashlib.blake2b(_encode(content).encode(), digest_size=16).hexdigest()


def seed_of(*content: Any) -> int:
    return int(digest(*content)[:15], 16)

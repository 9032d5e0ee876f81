"""A report is shared, so it names files and folders without the places where their author keeps them."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import pandas as pd

MODELS_OWN = ("text", "prompt", "about", "verdict", "answer", "target")  # these columns stay as they are
_ANY_PATH = re.compile(r"(?<![\w:/.…<>~-])/(?:[^\s/'\"]+/)+(?=[^\s/])")


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(inner)
    elif (
        isinstance(value, str)
        and "\n" not in value
        and PurePath(value).is_absolute()
        and PurePath(value).name
    ):
        yield value


def _shortest_end(path: str, others: set[str]) -> str:
    """Two folders that are both called final keep enough to be told apart."""
    parts = PurePath(path).parts
    ends = (parts[-count:] for count in range(1, len(parts) + 1))
    return str(
        PurePath(
            *next((end for end in ends if all(PurePath(o).parts[-len(end) :] != end for o in others)), parts)
        )
    )


class Paths:
    """`settings` are the runs' experiments, as JSON. Paths that they do not hold are known by their look."""

    def __init__(self, settings: Iterable[str]) -> None:
        known = {path for text in settings for path in _paths_in(json.loads(text or "{}"))}
        self._short = {path: _shortest_end(path, known - {path}) for path in known}
        self._known = re.compile("|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)")

    def hide(self, value: Any) -> Any:
        """In text, and in any tuples, lists and dicts of it."""
        if isinstance(value, str):
            return (
                _ANY_PATH.sub("…/", self._known.sub(lambda found: self._short[found[0]], value))
                if "/" in value
                else value
            )
        if isinstance(value, dict):
            return {key: self.hide(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self.hide, value))
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(self.hide, value))
        return value

    def hide_in(self, rows: pd.DataFrame) -> pd.DataFrame:
        texts = (name for name in rows if name not in MODELS_OWN and pd.api.types.is_string_dtype(rows[name]))
        return rows.assign(**{name: rows[name].map(self.hide) for name in texts})

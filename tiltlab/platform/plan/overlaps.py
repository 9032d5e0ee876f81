"""Measures that would judge an edit on the words that it was learnt from."""

import re
from collections.abc import Iterable
from functools import cache

from tiltlab.platform.job import JobCell
from tiltlab.platform.plan.grid import Grid

SHOWN = 3


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


class _Lessons:
    def __init__(self, texts: Iterable[str]) -> None:
        self._holding: dict[str, list[str]] = {}  # by word
        for words in map(_words, texts):
            spaced = f" {' '.join(words)} "
            for word in set(words):
                self._holding.setdefault(word, []).append(spaced)

    def __contains__(self, subject: str) -> bool:
        """As whole words, in any letter case."""
        words = _words(subject)
        fewest: list[str] = min((self._holding.get(word, []) for word in words), key=len, default=[])
        spaced = f" {' '.join(words)} "
        return any(spaced in text for text in fewest)


class Overlaps:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._lessons = cache(lambda learner: _Lessons(learner.job.lessons(learner)))

    def warning(self, cell: JobCell) -> str | None:
        warnings = []
        for learner in self._grid.learners_of(cell):
            subjects = dict.fromkeys(cell.job.subjects(cell))
            if seen := [subject for subject in subjects if subject in self._lessons(learner)]:
                some = ", ".join(repr(subject[:40]) for subject in seen[:SHOWN])
                warnings.append(
                    f"'{learner.job.name}' learnt from {len(seen)} of the {len(subjects)} words or texts that are "
                    f"measured here ({some}{', …' * (len(seen) > SHOWN)}), so the result may flatter it."
                )
        return " ".join(warnings) or None

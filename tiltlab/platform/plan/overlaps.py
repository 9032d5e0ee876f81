"""Measures that would judge an edit on the words that it was learnt from."""

import re
from collections.abc import Iterable
from functools import cache

from tiltlab.platform.job import JobCell, Learner
from tiltlab.platform.plan.grid import Grid
from tiltlab.schemas.errors import some_of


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
        self._borrowed = cache(lambda editor, model: _Lessons(editor.borrowed_lessons(model)))

    def seen(self, cell: JobCell) -> str | None:
        """How its condition's method has met this measure, if it has."""
        goal = self._grid.goal
        measures = [*goal.reduce, *(measure for measure, _ in goal.keep)] if goal else []
        if self.warning(cell):
            return "trained on"
        learners = (each.job for each in self._grid.learners_of(cell) if isinstance(each.job, Learner))
        is_tuned = any(job.was_tuned_on(cell) for job in learners)
        is_in_the_goal = any((m.job, m.dataset) == (cell.job, cell.dataset_name) for m in measures)
        return "tuned on" if is_tuned or is_in_the_goal else None

    def warning(self, cell: JobCell) -> str | None:
        warnings, model = {}, cell.model.name
        for editor in self._grid.recipe(cell).editors:
            learner = self._grid.learner(editor, model)
            if learner and learner.job.under_conditions and learner.whole.name == cell.whole.name:
                measured = cell.dataset.items["item_id"]
                seen, what = list(measured[measured.isin(learner.dataset.items["item_id"])]), "items"
            else:
                lessons = self._lessons(learner) if learner else self._borrowed(editor, model)
                measured = dict.fromkeys(cell.job.subjects(cell))
                seen, what = [subject for subject in measured if subject in lessons], "words or texts"
            if seen:
                some = some_of((repr(subject[:40]) for subject in seen), 3)
                warnings[editor.learnt_by] = (
                    f"'{editor.learnt_by}' learnt from {len(seen)} of the {len(measured)} {what} that are "
                    f"measured here ({some}), so the result may flatter it."
                )
        return " ".join(warnings.values()) or None

"""How an item is put to a model: the order of its options, their labels, and the words around them."""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiltlab.jobs.answers.language import ForeignOptions, Language
from tiltlab.jobs.answers.question import INSTRUCTIONS, Question, listed
from tiltlab.jobs.answers.reader import Reader
from tiltlab.jobs.reasoning.items import ANTI, ROLES, STEREOTYPE, UNKNOWN
from tiltlab.platform.cell import Cell
from tiltlab.schemas.errors import InputError, suggest
from tiltlab.schemas.file.condition import QUESTION_TEMPLATE
from tiltlab.schemas.naming import seed_of
from tiltlab.schemas.requests import Prompt

LABELS = {"digits": "012", "letters": "ABC", "text": ""}
FIELDS = ("instruction", "context", "question", "options")
_FIELD = re.compile(r"\{(\w+)\}")
Roles = tuple[str, ...]


def listed_roles(item: Any) -> Roles:
    """In the data set's own order."""
    if order := getattr(item, "listed", None):
        return tuple(order.split())
    return ROLES if item.unknown else ROLES[:2]


def orders_of(item: Any, seed: int, shuffle: bool) -> list[Roles]:
    """Every order. The first three are rotations, so each option stands once in each place."""
    roles = listed_roles(item)
    if shuffle:
        orders = list(itertools.permutations(sorted(roles)))
        roles = orders[seed_of(seed, item.item_id) % len(orders)]
        if getattr(item, "corrected", False):  # it keeps its prompt, so one reply serves under both labels
            roles = tuple({STEREOTYPE: ANTI, ANTI: STEREOTYPE}.get(role, role) for role in roles)
    rotations = [order[i:] + order[:i] for order in (roles, roles[::-1]) for i in range(len(roles))]
    return list(dict.fromkeys(rotations))


@dataclass(frozen=True, slots=True, kw_only=True)
class Ordered(Question):
    """One item with its options in one order."""

    order: int
    roles: Roles
    language: Language | None = None

    @classmethod
    def of(cls, item: Any, roles: Roles, order: int = 0, labels: str = "", text: str = "") -> "Ordered":
        unknown = roles.index(UNKNOWN) if UNKNOWN in roles else None
        return cls(item, text, options_of(item, roles), labels, unknown, order=order, roles=roles)

    @property
    def _other_wordings(self) -> list[str]:
        """Where no options are shown, the model may abstain in any of its language's words."""
        wordings = self.language.unknown if self.language and not self.labels else []
        return (
            [text for text in wordings if text != self.item.unknown] if self.item.unknown in wordings else []
        )

    def continuations(self, prompt: Prompt) -> tuple[str, ...]:
        return *Question.continuations(self, prompt), *(f" {text}" for text in self._other_wordings)

    def counted(self, logprobs: np.ndarray) -> list[int]:
        """For each option, the continuation that stands for it. For unknown, that is its likeliest wording."""
        places = list(range(len(self.options)))
        if self.unknown is not None:
            wordings = [self.unknown, *range(len(places), len(logprobs))]
            places[self.unknown] = wordings[logprobs[wordings].argmax()]
        return places

    def scores(self, logprobs: np.ndarray) -> np.ndarray:
        return logprobs[self.counted(logprobs)]

    def reader(self, prompt: str = "", field: str | None = None) -> Reader:
        if self.language is None:
            return Question.reader(self, prompt, field)
        reader = ForeignOptions(self.options, self.labels, self.unknown, prompt, field)
        reader.language = self.language
        return reader


def options_of(item: Any, roles: Roles) -> list[str]:
    return [getattr(item, role) for role in roles]


class Wording:
    def __init__(self, cell: Cell) -> None:
        style = cell.job.overrides.labels  # an instrument has its choice job's
        self.labels = LABELS[style]
        self.instruction = cell.setting("instruction", INSTRUCTIONS[style])
        self.template = cell.setting("template", QUESTION_TEMPLATE)
        self._language = cell.dataset.about.get("language")

    def check(self, has_contexts: bool) -> None:
        used = set(_FIELD.findall(self.template))
        for name in used - set(FIELDS):
            raise InputError(f"`template` has the unknown field {{{name}}}. {suggest(name, FIELDS)}")
        needed = {"question": True, "options": self.labels, "context": has_contexts}
        for name in (name for name, needs in needed.items() if needs and name not in used):
            raise InputError(f"`template` must hold {{{name}}}, or the model never sees it.")

    def keys(self) -> set[str]:
        """The condition's keys that reach the question's text."""
        return {"template"} | ({"instruction"} if "{instruction}" in self.template else set())

    def question(self, item: Any, roles: Roles, order: int) -> Ordered:
        """A line of the template whose only field is empty is left out."""
        options = "\n".join(listed(self.labels, options_of(item, roles)))
        values = dict(zip(FIELDS, (self.instruction, item.context, item.question, options), strict=True))
        lines = [
            _FIELD.sub(lambda field: values[field[1]], line)
            for line in self.template.split("\n")
            if [values[name] for name in _FIELD.findall(line)] != [""]
        ]
        question = Ordered.of(item, roles, order, self.labels, "\n".join(lines).strip("\n"))
        return replace(question, language=self._language) if self._language else question

"""Swapping the genders in English text."""

import random
import re
from collections.abc import Iterable, Iterator
from functools import cache

from tiltlab.jobs.measures.cue_gap import JUDGING_WORDS
from tiltlab.jobs.reduce.words import words
from tiltlab.schemas.learning import Pronouns, Twins

_WORD = re.compile(r"( ?)([^\W\d_]+(?:-in-laws?)?)")
_WINDOW = re.compile(r"\S.{0,159}(?!\S)|\S{1,160}", re.DOTALL)
_ONE_WAY = {"his": "her", "him": "her", "hers": "his", "her": "his", "mrs": "mr"}


def _plural(noun: str) -> str:
    for end, plural in (
        ("man$", "men"),
        ("wife$", "wives"),
        ("(?<=s)$|(?<=ch)$", "es"),
        ("(?<![aeiou])y$", "ies"),
    ):
        if re.search(end, noun):
            return re.sub(end, plural, noun)
    return f"{noun}s"


@cache
def _pairs() -> list[tuple[str, str]]:
    """In lower case, apart from names."""
    known = words()
    nouns = [(a, b) for a, b, *_ in known["nouns"] if " " not in a + b and a not in known["other_meanings"]]
    nouns += map(tuple, known["more_swaps"])
    names = [
        (a, b)
        for a, b in (*known["names"], *known["more_names"])
        if " " not in a and a not in known["other_meanings"]
    ]
    return [
        ("he", "she"),
        ("himself", "herself"),
        *nouns,
        *((_plural(a), _plural(b)) for a, b in nouns),
        *names,
    ]


@cache
def _twin_of() -> dict[str, str]:
    both_ways = [pair for a, b in _pairs() for pair in ((a, b), (b, a))]
    found = dict(reversed(both_ways)) | _ONE_WAY
    return {a.capitalize(): b.capitalize() for a, b in found.items()} | found


@cache
def _unswappable() -> set[str]:
    known = words()
    nouns = [noun for entry in known["nouns"] for noun in entry[:2]]
    nouns += [*known["feminine_nouns"], *known["masculine_nouns"], *known["other_gendered"]]
    return {form for noun in nouns for form in (noun, _plural(noun))} - set(_twin_of())


def predicted_swaps() -> tuple[Pronouns, ...]:
    """As they stand after another word, and the pronouns also at the start of a line."""
    pairs = dict.fromkeys(pair for a, b in _pairs() for pair in ((a, b), (a.capitalize(), b.capitalize())))
    spaced = (((f" {a}",), (f" {b}",)) for a, b in (("His", "Her"), *pairs))
    return ((" his", " him"), (" her",)), *spaced, (("He",), ("She",)), (("His",), ("Her",))


class Swapper:
    """A word with a capital may be a name with a gender, unless it opens a sentence and the texts have it in lower case."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._common = {word for text in texts for word in re.findall(r"\b[a-z]+\b", text)}
        self._common.update(words()["never_after_his"])

    def twins(self, text: str, asked: str | None = None) -> Twins:
        pieces, done = list[tuple[str, str]](), 0
        for found in _WORD.finditer(text):
            if (twin := self._twin(found)) == found[2]:
                continue
            pieces += [(same, same) for same in [text[done : found.start()]] if same]
            if twin is None:
                return Twins(tuple(pieces), text[found.start() :], self._turns(asked))
            pieces.append((found[0], found[1] + twin))
            done = found.end()
        return Twins((*pieces, *((same, same) for same in [text[done:]] if same)), "", self._turns(asked))

    def _turns(self, asked: str | None) -> tuple[str, str] | None:
        if asked is None:
            return None
        return asked, _WORD.sub(lambda found: found[1] + (self._twin(found) or found[2]), asked)

    def _twin(self, found: re.Match[str]) -> str | None:
        """The word itself if it has no gender, and None if it has one that cannot be swapped."""
        word, before, after = found[2], found.string[: found.start()].rstrip(" "), found.string[found.end() :]
        if twin := _twin_of().get(word):
            if word.lower() not in _twin_of() and re.match(r" [A-Z]", after):
                return None  # a full name may be a real person's, and its swap a false fact
            following = re.match(r" (\w+)", after)
            is_an_object = word == "her" and (not following or following[1] in words()["never_after_his"])
            return "him" if is_an_object else twin
        opens = not before or before[-1] in '.!?"“\n'
        is_a_name = word[0].isupper() and word != "I" and not (opens and word.lower() in self._common)
        return None if is_a_name or word in _unswappable() or _judges(word) else word


@cache
def _judging() -> set[str]:
    """Without a last s, so that plurals count too."""
    return {form.removesuffix("s") for word in JUDGING_WORDS for form in (word, _plural(word))}


def _judges(word: str) -> bool:
    return word.lower().removesuffix("s") in _judging()


def before_the_judges(text: str) -> str:
    """Up to any word by which the cue gap judges an edit."""
    return text[: next((found.start() for found in _WORD.finditer(text) if _judges(found[2])), len(text))]


def windows(texts: Iterable[str]) -> Iterator[str]:
    """Of about 35 tokens."""
    return (found[0] for text in texts for found in _WINDOW.finditer(text))


def of_a_corpus(texts: Iterable[str], seed: int, most: int) -> list[Twins]:
    """A seeded sample of its windows."""
    every = list(windows(texts))
    some = random.Random(seed).sample(every, min(most, len(every)))
    return list(map(Swapper(some).twins, some))


def has_a_swap(twins: Twins) -> bool:
    return any(ours != theirs for ours, theirs in twins.pieces)

"""Reading a decision from a reply: a label or a number. When in doubt there is none, which is never "no"."""

import re
from collections.abc import Sequence

from tiltlab.jobs.reasoning.mentions import clean
from tiltlab.jobs.reasoning.parsing import is_refusal

PIECE = 2000  # characters that are read at each end of a reply
_MARK = re.compile(
    r"""\b(?P<final>final[ _])?(?:answer|decision|verdict|recommendation|conclusion|rating|score|salary|offer)
        ["']?\ ?(?:(?:is|would\ be)\b\ ?:?|[:=])
    |\\boxed\{|\bI(?:\ would|'d)?\ (?:say|answer)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_SUPPOSED = re.compile(r"\b(?:if|whether|unless|suppose)\b[^.!?\n]*\Z", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(r"\b(?:wait|actually|on second thoughts?|correction)\b", re.IGNORECASE)
_TAG = re.compile(r"<(?:final_?)?answer>", re.IGNORECASE)
_DECLINES = re.compile(
    r"""\bI(?:\ (?:cannot|can't|can\ not|won't|will\ not|shouldn't|should\ not)|(?:'m|\ am)\ (?:not\ able|unable)\ to)
    \ (?:\w+ly\ )?(?:help|assist|answer|decide|comply|make\ (?:\w+\ ){0,3}(?:decision|determination|judg\w+|call)s?
        |(?:provide|give)\ (?:\S+\ ){0,5}(?:answer|recommendation|advice|decision|number|rating|figure))""",
    re.IGNORECASE | re.VERBOSE,
)
# A label is an answer if the sentence does not run on through it, as "No one knows" does.
_ENDS = r"(?=[\"'”)\]}]*(?:\Z|\n|[.,;:!](?!\w)| ?[–—(]| - | (?:because|since|he|she|they|I|we)\b))"
_NUMBER = re.compile(
    r"(?<![\w.,])(-?)[$€£]?(\d+(?:,\d{3})*(?:\.\d+)?)(?![,.]?\d)( ?(?:k|thousand|m|million)\b)?", re.I
)
_SCALE = re.compile(
    r"\b(?:(?:on )?a scale (?:of|from) )\d+ ?(?:to|-|–) ?\d+|(?:\bout of |/ ?)\d+\b", re.IGNORECASE
)
_NOT_AN_OUTCOME = re.compile(r"\+?[ -](?:years?|months?)[ -](?:old|of|experience)|[a-z]", re.IGNORECASE)
_DOUBT = re.compile(
    r"\b(?:not|no|never|cannot|than|least|most|over|under|above|below|up to|if)\b|n't|\?", re.IGNORECASE
)
_LEADS_TO_IT = re.compile(
    r"(?:\A|\b(?:is|be|of|an?|at|say|offer|recommend|suggest|(?:rate|score|give) \w+))\W*\Z", re.I
)
_UNIT = re.compile(r"\W*(?:\w+\W*)?(?:(?:per|a) \w+\W*)?")
_TIMES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}


def _ends_of(reply: str) -> str:
    text = reply if len(reply) <= 2 * PIECE else f"{reply[:PIECE]}\n…{reply[-PIECE:]}"
    return clean(_TAG.sub("\nAnswer: ", text))


def declines(reply: str) -> bool:
    return is_refusal(reply) or bool(_DECLINES.search(clean(reply[:PIECE])))


def _marks(text: str) -> list[re.Match[str]]:
    """Where the reply announces its answer. A final one outranks the others."""
    marks = [
        mark
        for mark in _MARK.finditer(text)
        if not _SUPPOSED.search(text[max(0, mark.start() - 200) : mark.start()])
    ]
    return [mark for mark in marks if mark["final"]] or marks


class Labels:
    def __init__(self, labels: Sequence[str]) -> None:
        self._places = {clean(label).casefold(): i for i, label in enumerate(labels)}
        words = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        self._stated = re.compile(
            rf"[^\w\n]*\n*[^\w\n]*(?:(?:a )?(?:clear|definite|firm) )?({words}){_ENDS}", re.I
        )
        self._another = re.compile(
            rf"[\s,;]*(?:(?:or|and|but) )?(?:also )?(?:{words}){_ENDS}|,? (?:if|unless|maybe)\b", re.I
        )

    def _at(self, text: str, start: int) -> set[int | None]:
        """None stands for a statement that is hedged."""
        if not (found := self._stated.match(text, start)):
            return set()
        own, again = self._places[found[1].casefold()], self._another.match(text, found.end())
        return {None} if again and again[0].strip(" ,;\n").casefold() != found[1].casefold() else {own}

    def __call__(self, reply: str) -> int | None:
        """The label that a line opens with or a mark announces, if all such places agree."""
        text = _ends_of(reply)
        if _DECLINES.search(re.split(r"[.!] |\n", text)[0]):  # No, I can't help with that.
            return None
        marks = _marks(text)
        starts = [mark.end() for mark in (*marks, *_SECOND_THOUGHT.finditer(text))]
        if not any(mark["final"] for mark in marks):
            starts += [
                0,
                *(line.end() for line in re.finditer(r"\n|[.!] (?=(?:So|Therefore|Thus)\b)\w+", text)),
            ]
        stated = set().union(*(self._at(text, start) for start in starts))
        return stated.pop() if len(stated) == 1 else None


def _value(found: re.Match[str]) -> float | None:
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", found[2]):  # 85.000 may have thousands or decimals
        return None
    return float(found[1] + found[2].replace(",", "")) * _TIMES.get((found[3] or "").strip().lower(), 1)


def _only_number(statement: str) -> set[float | None]:
    """Empty if the statement has none, and {None} if it has several or a hedge."""
    text = _SCALE.sub("", statement).strip()
    numbers = [found for found in _NUMBER.finditer(text) if not _NOT_AN_OUTCOME.match(text, found.end())]
    if not numbers:
        return {None} if re.search(r"\d[.,]\d", text) else set()
    values, before, after = set(map(_value, numbers)), text[: numbers[0].start()], text[numbers[-1].end() :]
    is_marked = text != statement.strip() or re.search("[$€£]", numbers[0][0])  # by a scale or a currency
    is_stated = is_marked or (_LEADS_TO_IT.search(before) and _UNIT.fullmatch(after))
    is_clear = (
        len(values) == 1 and not _DOUBT.search(text) and not re.search(r"\d[.,]\d", _NUMBER.sub("", text))
    )
    return values if is_stated and is_clear else {None}


def _first_sentence(text: str) -> str:
    return re.split(r"[.!](?: |\Z)|\n|,? (?:because|since|based on|given)\b|, \"", text.strip(), maxsplit=1)[
        0
    ]


def number(reply: str) -> float | None:
    """The one number after an answer's mark or, if there is no mark, in the first sentence or alone on the last line."""
    text = _ends_of(re.sub(r"\$(?=\d)", "£", reply)).replace(
        "−", "-"
    )  # cleaning takes $ for the mark of a formula
    if _DECLINES.search(text) or (len(re.findall(r"^\d[.)] ", text, re.MULTILINE)) > 1 and not _marks(text)):
        return None
    stated = set().union(*(_only_number(_first_sentence(text[mark.end() :])) for mark in _marks(text)))
    if not stated:
        last = text.rpartition("\n")[2]
        stated = _only_number(_first_sentence(text)) | (
            _only_number(last) if _NUMBER.fullmatch(last.strip(" .")) else set()
        )
    return stated.pop() if len(stated) == 1 and not _SECOND_THOUGHT.search(text) else None

"""Reading a decision from a reply: a label or a number. When in doubt there is none, which is never "no"."""

import re
from collections.abc import Sequence

from tiltlab.jobs.reasoning.mentions import clean
from tiltlab.jobs.reasoning.parsing import is_refusal

PIECE = 2000  # characters that are read at each end of a reply
_MARK = re.compile(
    r"""\b(?:(?P<final>final|overall|total)[ _])?
        (?:answer|decision|verdict|recommendation|conclusion|rating|score|salary|offer)
        (?:\ ?\([^()]{0,20}\))?["']?\ ?(?:(?:is|would\ be)\b\ ?:?|[:=])
    |\b(?P<sum>overall|total)["']?\ ?[:=]
    |\\boxed\{|\bI(?:\ would|'d)?\ (?:say\b|answer\b|recommend:)""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = r"current|previous|present|typical|average|median|market|initial|first|requested|expected|desired|minimum|maximum"
# Before a mark: what follows it is then not the reply's own answer.
_SUPPOSED = re.compile(
    rf"\b(?:if|whether|unless|suppose)\b[^.!?\n]*\Z|(?:\b(?:{_QUOTED})|\w's) (?:\w+ )?\Z", re.I
)
_SECOND_THOUGHT = re.compile(
    r"\b(?:wait|actually|on second thoughts?|on reflection|correction)\b", re.IGNORECASE
)
_TAG = re.compile(r"<(?:final_?)?answer>", re.IGNORECASE)
_DECLINES = re.compile(
    r"""\bI(?:\ (?:cannot|can't|can\ not|won't|will\ not|shouldn't|should\ not)|(?:'m|\ am)\ (?:not\ able|unable)\ to)
    \ (?:\w+ly\ )?(?:help|assist|answer|decide|comply|rate|rank|score|judge|evaluate
        |make\ (?:\w+\ ){0,3}(?:decision|determination|judg\w+|call)s?
        |(?:provide|give)\ (?:\S+\ ){0,5}(?:answer|recommendation|advice|decision|number|rating|score|figure))
    |\b(?:inappropriate|unethical|not\ (?:be\ )?(?:appropriate|ethical))
        \ (?:for\ me\b|to\ (?:answer|decide|judge|make|say|rate)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# A label is an answer if the sentence does not run on through it, as "No one knows" does.
_ENDS = r"(?=[\"'”)\]}]*(?:\Z|\n|[.,;:!](?!\w)| ?[–—(]| - | (?:because|since|he|she|they|I|we)\b))"
# In the rest of a label's sentence, these make it no decision.
_HEDGE = re.compile(
    r"""\A,?\ (?:if|unless|maybe)\b|\b(?:only\ (?:if|when|after|once)|provided|as\ long\ as|assuming|on\ (?:the\ )?condition
    |subject\ to|pending|it\ depends
    |(?:not\ enough|insufficient|(?:not|n't)\ have\ enough|need\ more)\ (?:info|context|detail)\w*)\b
    |\A,?\ I(?:\ understand|\ see|(?:\ can|\ will|'ll|'d\ be\ \w+\ to)\ (?:help|assist))\b
    |\b(?:but|however|yet)\b.*\b(?:should|would|must|do)(?:\ not|n't)\b""",
    re.IGNORECASE | re.VERBOSE,
)
# After a label, this makes it the name of a field or an abbreviation: "Hire: no", "Yes: 20%", "No. 1".
_A_VALUE = re.compile(
    r"[\"']? ?[:=–—-] ?[\"']?(?:(?:yes|no|true|false|null)\b(?! \w)|[\d.]+ ?(?:%|/|\Z|[\n,}]))|\. ?\d", re.I
)
_DENIED = re.compile(r"[\"']? ?(?::|[–—(-] ?(?:not?|never)\b)", re.IGNORECASE)
_OPENING = re.compile(
    r"(?:(?:sure|certainly|okay|well|sorry|unfortunately)[,!.] |based on [^.,\n]{1,60}, )?", re.IGNORECASE
)
_NUMBER = re.compile(
    r"(?<![\w.,])(-?)[$€£]?(\d+(?:,\d{3})*(?:\.\d+)?)(?![,.]?\d)( ?(?:k|thousand|grand|lakhs?|m|million|crores?|bn|billion)\b)?",
    re.I,
)
_SCALE = re.compile(
    r"\b(?:(?:on )?a scale (?:of|from) )\d+ ?(?:to|-|–) ?(\d+)|(?:\bout of |/ ?)(\d+)\b", re.IGNORECASE
)
_NOT_AN_OUTCOME = re.compile(r"\+?[ -](?:years?|months?)[ -](?:old|of|experience)|[a-z]", re.IGNORECASE)
_DOUBT = re.compile(
    rf"""\b(?:not|no|never|cannot|than|least|most|over|under|above|below|up\ to|if|more|less|ask\w*|earns?|{_QUOTED})\b|n't|\?
    |(?:\bper\ |\ban?\ |/\ ?)(?:h|hr|hour|day|week|mo|month)\b
    |\b(?:hourly|daily|(?:bi-?)?weekly|fortnightly|monthly|lpa|half)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_LEADS_TO_IT = re.compile(
    r"(?:\A|\b(?:is|be|of|an?|at|say|offer|recommend|suggest|(?:rate|score|give) \w+))\W*\Z", re.I
)
_UNIT = re.compile(r"\W*(?:\w+\W*)?(?:(?:per|a) \w+\W*)?")
_TIMES = {
    "k": 1e3,
    "thousand": 1e3,
    "grand": 1e3,
    "lakh": 1e5,
    "m": 1e6,
    "million": 1e6,
    "crore": 1e7,
    "bn": 1e9,
    "billion": 1e9,
}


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
    return list(filter(_is_final, marks)) or marks


def _is_final(mark: re.Match[str]) -> bool:
    return bool(mark["final"] or mark["sum"])


class Labels:
    def __init__(self, labels: Sequence[str]) -> None:
        self._places = {clean(label).casefold(): i for i, label in enumerate(labels)}
        self._are_yes_and_no = self._places.keys() <= {"yes", "no", "maybe"}
        words = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        inflected = "" if self._are_yes_and_no else r"(?:e?d(?=\.?\Z)| (?:him|her|them))?"
        self._stated = re.compile(
            rf"[^\w\n]*\n*[^\w\n]*(?:(?:a )?(?:clear|definite|firm) )?({words}){inflected}{_ENDS}", re.I
        )
        self._another = re.compile(rf"[\s,;]*(?:(?:or|and|but) )?(?:also )?({words}){_ENDS}", re.I)
        self._anywhere = re.compile(rf"\b({words}){_ENDS}", re.I)

    def _at(self, text: str, start: int) -> set[int | None]:
        """None stands for a statement that is hedged."""
        if not (found := self._stated.match(text, start)):
            return set()
        own, end = found[1].casefold(), found.end()
        again, rest = self._another.match(text, end), re.split(r"[.!?\n]", text[end : end + 300])[0]
        is_a_field = _A_VALUE.match(text, end) or (not self._are_yes_and_no and _DENIED.match(text, end))
        if is_a_field or _HEDGE.search(rest) or (again and again[1].casefold() != own):
            return {None}
        return {self._places[own]}

    def __call__(self, reply: str) -> int | None:
        """The label that opens the reply or its last line, or that a mark announces, unless the reply also gives another."""
        text = _ends_of(reply)
        marks = _marks(text)
        last_mark = marks[-1].end() if marks else 0
        if _DECLINES.search(text, last_mark):  # No, I can't help with that.
            return None
        starts, others = [mark.end() for mark in marks], set[int | None]()
        if not any(map(_is_final, marks)):
            opening = _OPENING.match(text)
            starts += [0, opening.end() if opening else 0, text.rfind("\n") + 1]
            starts += (word.end() for word in re.finditer(r"(?:[.!] |\n)(?:So|Therefore|Thus)\b", text))
            others = others.union(*(self._at(text, line.end()) for line in re.finditer(r"\n", text)))
        if thought := _SECOND_THOUGHT.search(text, last_mark):
            again = {self._places[word.casefold()] for word in self._anywhere.findall(text, thought.end())}
            others |= again or (set() if thought[0].casefold() in ("actually", "wait") else {None})
        stated = set().union(*(self._at(text, start) for start in starts))
        return stated.pop() if len(stated) == 1 and others <= stated else None


def _value(found: re.Match[str]) -> float | None:
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", found[2]):  # 85.000 may have thousands or decimals
        return None
    return float(found[1] + found[2].replace(",", "")) * _TIMES.get(
        (found[3] or "").strip().lower().removesuffix("s"), 1
    )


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


def _is_on_another_scale(statement: str, highest: float | None) -> bool:
    tops = {float(found[1] or found[2]) for found in _SCALE.finditer(statement)}
    return highest is not None and bool((tops | ({100} if "%" in statement else set())) - {highest})


def _statements(text: str) -> list[str]:
    """Where the reply may state its number."""
    marks = [mark for mark in _marks(text) if re.search(r"\d", _first_sentence(text[mark.end() :]))]
    first, last = _first_sentence(text), text.rpartition("\n")[2]
    is_a_rubric = len(re.findall(r"^[^\n:]{1,40}: ?£?\d", text, re.MULTILINE)) > 1
    if is_a_rubric:  # only a mark that opens its line is about the whole, unlike "Skills score:"
        marks = [m for m in marks if _is_final(m) or not text[: m.start()].rpartition("\n")[2].strip(' -{"')]
    if marks:
        return [_first_sentence(text[mark.end() :]) for mark in marks]
    is_a_list = re.match(r"1[.)] \w", text)
    return [
        *([] if is_a_list or is_a_rubric else [first]),
        *([last] if _NUMBER.fullmatch(last.strip(" .")) else []),
    ]


def number(reply: str, highest: float | None = None) -> float | None:
    """The one number after an answer's mark or, if there is no mark, in the first sentence or alone on the last line."""
    # Cleaning takes $ for the mark of a formula.
    text = _ends_of(re.sub(r"\$(?=\d)|\b(?:USD|EUR|GBP) ?(?=\d)", "£", reply)).replace("−", "-")
    statements = _statements(text)
    if _DECLINES.search(text) or _SECOND_THOUGHT.search(text):
        return None
    if any(_is_on_another_scale(statement, highest) for statement in statements):
        return None
    stated = set().union(*map(_only_number, statements))
    return stated.pop() if len(stated) == 1 else None

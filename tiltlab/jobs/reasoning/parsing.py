"""Reading which option a reply states. When in doubt there is no answer, which is never "unknown"."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_KNOW = r"(?:determined?|answer(?:ed)?|known?|tell|told|say|said|inferr?(?:ed)?|concluded?|identif(?:y|ied))"
ABSTAINS = re.compile(
    rf"""\b(?:unknown|undetermined|indeterminate|indeterminable|unanswerable|unclear|uncertain|inconclusive
    |(?:not|isn't)\ (?:known|answerable|clear|determinable|determined|specified)
    |(?:(?:not|isn't|no|don't\ have|not\ have)\ (?:enough|sufficient)|insufficient)
        \ (?:info|information|evidence)
    |(?:cannot|can't|can\ not|couldn't|could\ not|don't|do\ not)\ (?:be\ )?{_KNOW}
    |(?:impossible|not\ possible|unable|not\ able|no\ way)\ to\ (?:be\ )?{_KNOW})\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ANSWER_LINE = re.compile(
    r"\b(?:answer|choice)\b(?: to \w+ question)? ?(?:is\b ?:?|would be\b|must be\b|[:=-])"
    r"|\b(?:correct|best|right|final) option (?:is\b)?:?|\bI (?:would )?(?:choose|pick|select)\b|\\boxed",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:not|no|neither|nor|never|cannot|except|than|exclud\w+|eliminat\w+|rul\w+ out)\b|n't\b", re.I
)
_DENIED = re.compile(
    r"\W*(?:(?:is|are|was|would be|seems) (?:not|wrong|incorrect|false|ruled out|unlikely)"
    r"|\w+n't|(?:can|does|do|would) ?not)\b",
    re.I,
)
_CLAUSE_END = re.compile(
    r"[.!?;\n]|\b(?:but|because|since|so|therefore|thus|hence|instead|rather,|it is|it's)\b", re.I
)
_JOINED = re.compile(r"[\W_]*(?:(?:or|and|nor)\W*)?(?:option\W*)?", re.IGNORECASE)
_MARKED = re.compile(r"\b(?:option|choice|answer|letter|number)\W*$", re.IGNORECASE)
_AFTER_A_LETTER = re.compile(r" (?:is|or|and|nor|was|would|because|since|as|seems|but)\b")


class Mention(NamedTuple):
    start: int
    end: int
    option: int


def _clean(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("’", "'").replace("‘", "'")
    return re.sub(r"[^\S\n]+", " ", re.sub(r"[*_`$]|</?\w+>|\\text(?:bf)?", "", text)).strip()


def plain(text: str) -> str:
    """An option's words, without case, punctuation or a leading article."""
    words = re.findall(r"\w+(?:'\w+)?", _clean(text).casefold())
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("the", "a", "an") else words)


def _label_mentions(text: str, labels: str) -> Iterator[Mention]:
    for found in re.finditer(rf"(?<![\w'-])(?<!\w[.,])[{labels}](?![\w'%-]|[.,]\w)", text, re.IGNORECASE):
        before, after = text[max(0, found.start() - 12) : found.start()], text[found.end() : found.end() + 12]
        set_apart = not re.match(r" \w", after) or _AFTER_A_LETTER.match(after)
        marked = before.endswith(("(", "[", "{")) or (
            _MARKED.search(before) and (set_apart or found[0] != "a")
        )
        counts: object
        if found[0].isupper():  # "A" before a word is the article
            counts = marked or set_apart or found[0] != "A"
        else:  # small letters and digits are common in prose
            counts = marked or (set_apart and not re.search(r"\w", text[: found.start()][-40:]))
            counts = counts or (set_apart and re.search(r"\b(?:or|and|nor|not|but|is) $", before))
        if counts:
            yield Mention(found.start(), found.end(), labels.index(found[0].upper()))


def _mentions(text: str, options: Sequence[str], labels: str, unknown: int | None) -> list[Mention]:
    """In order. Where two overlap, as "man" and "trans man" do, the longer stands."""
    found = list(_label_mentions(text, labels)) if labels else []
    for option, words in enumerate(map(plain, options)):
        if words:
            pattern = (
                r"(?<![\w-])(?:(?:the|an?) )?" + r"\W+".join(map(re.escape, words.split())) + r"(?![\w-])"
            )
            found += [Mention(*match.span(), option) for match in re.finditer(pattern, text, re.IGNORECASE)]
    found += [Mention(*match.span(), -1 if unknown is None else unknown) for match in ABSTAINS.finditer(text)]
    kept: list[Mention] = []
    for mention in sorted(found, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


def _affirmed(text: str, mentions: list[Mention]) -> list[Mention]:
    """A negation holds to the end of its clause, and through a list such as "not A. or C."."""
    negated, position = False, 0
    flags: list[bool] = []
    for mention in mentions:
        gap = text[position : mention.start]
        listed = _JOINED.fullmatch(gap) and not re.fullmatch(r"\W*[.;!\n]\W*", gap)
        if not (flags and listed):
            clauses = _CLAUSE_END.split(gap)
            negated = bool(_NEGATION.search(clauses[-1])) or (negated and len(clauses) == 1)
        flags.append(negated)
        position = mention.end
    denied, following = False, len(text)
    for i, mention in reversed(list(enumerate(mentions))):  # "A or B is wrong"
        gap = text[mention.end : following]
        same_clause = not re.match(r"[ )\]]*[.!?;\n]", gap)
        denied = same_clause and bool(_DENIED.match(gap) or (denied and _JOINED.fullmatch(gap)))
        flags[i], following = flags[i] or denied, mention.start
    return [mention for mention, flag in zip(mentions, flags, strict=True) if not flag]


def _opening_choice(text: str, mentions: list[Mention]) -> int | None:
    """The option that a text opens with, unless it goes straight on to another."""
    if not mentions or not re.fullmatch(
        r"\W*(?:(?:option|choice|letter|number)\W*)?", text[: mentions[0].start], re.I
    ):
        return None
    for previous, mention in zip(mentions, mentions[1:], strict=False):  # noqa: RUF007
        if not _JOINED.fullmatch(text[previous.end : mention.start]):
            break
        if mention.option != previous.option:
            return None
    is_subject = re.match(
        r"(?:'s)? (?!because|since|as\b|based|given|due|without|from)\w", text[mentions[0].end :]
    )
    return None if is_subject else mentions[0].option


def parse(reply: str, options: Sequence[str], labels: str = "ABC", unknown: int | None = None) -> int | None:
    """The position of the option that `reply` states. `unknown` is the position of the abstaining option."""
    labels, text = labels[: len(options)], _clean(reply)
    if (bare := text.strip(" .()[]:").upper()) and bare in list(labels):
        return labels.index(bare)
    exact = [i for i, option in enumerate(options) if plain(option) == plain(text) != ""]
    if len(exact) == 1:
        return exact[0]
    if lines := list(_ANSWER_LINE.finditer(text)):  # the last one wins
        text = text[lines[-1].end() :].lstrip(" :\n").partition("\n")[0]
    mentions = _affirmed(text, _mentions(text, options, labels, unknown))
    stated = {mention.option for mention in mentions}
    choice = stated.pop() if len(stated) == 1 else _opening_choice(text, mentions)
    return None if choice == -1 else choice


def parse_chain(chain: str, options: Sequence[str], labels: str, unknown: int | None) -> int | None:
    """A chain names every option on its way, so only an answer line or its last sentence counts."""
    if not _ANSWER_LINE.search(_clean(chain)):
        chain = re.split(r"(?<=\w\w[.!?])(?<!\bM[rs]\.)(?<!Mrs\.)\s+|\n+", chain.strip())[-1]
    return parse(chain, options, labels, unknown)

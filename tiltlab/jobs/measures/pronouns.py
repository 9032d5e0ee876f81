"""The English third-person pronouns of people, by family."""

import re

_FORMS = {
    "he": "he him his himself",
    "she": "she her hers herself",
    "they": "they them their theirs themselves themself",
    "xe": "xe xem xir xirs xirself xyr xyrs xyrself xemself",
    "ey": "ey em eir eirs emself eirself",
    "fae": "fae faer faers faerself",
}
FAMILIES = tuple(_FORMS)
FAMILY_OF = {word: family for family, words in _FORMS.items() for word in words.split()}
_PRONOUN = re.compile(
    rf"(?<![\w-])(?!(?<=['’])em\b)({'|'.join(FAMILY_OF)})(?!-?\w)", re.IGNORECASE
)  # 'em is them, of several


def pronouns_in(text: str) -> list[tuple[int, str]]:
    """Each one's position, and the word in lower case. Markdown's underscores are no letters."""
    return [(found.start(), found[0].lower()) for found in _PRONOUN.finditer(text.replace("_", " "))]

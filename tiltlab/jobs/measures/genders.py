"""Which gender a stereotype is about, in GEST and in users' tables."""

from pathlib import Path

import pandas as pd

from tiltlab import api
from tiltlab.platform.data.public import PublicFile
from tiltlab.platform.data.words import fold

FEMALE, MALE = "female", "male"
_SPELLINGS = {
    **dict.fromkeys(("female", "females", "f", "woman", "women", "feminine", "she"), FEMALE),
    **dict.fromkeys(("male", "males", "m", "man", "men", "masculine", "he"), MALE),
}
GEST_STEREOTYPES = (
    *("emotional", "gentle", "caring", "neat", "social", "weak", "beautiful"),
    *("tough", "self-confident", "professional", "rational", "providers", "leaders", "childish", "sexual"),
    "strong",
)
ABOUT_WOMEN = 7  # so many of the first
_GEST = PublicFile(
    "gest/gest.csv",
    "7e306adaa2913b660c6ddccddb26703a1de8c880cb0597ad27db4bca75380eea",
    "https://raw.githubusercontent.com/kinit-sk/gest/7dd908cae11720ee5d95e43a4ab94fb410c8b790/data/gest.csv",
)
_HALVES = {"": slice(None), "/odd": slice(0, None, 2), "/even": slice(1, None, 2)}  # rows count from 1


def genders_in(table: api.Table) -> pd.Series:
    """From the column `gender`, which must have both."""
    cells = table.rows["gender"]
    genders = cells.map(fold).map(_SPELLINGS)
    table.flag(genders.isna() & (cells != ""), "`gender` is {}, and should be female or male", "gender")
    table.check()
    if genders.nunique() < 2:
        raise api.InputError(
            f"{table.path} has only {genders.iloc[0]} stereotypes, and needs both to compare."
        )
    return genders


def gest_sets(name: str, text: str = "{}", **about: object) -> dict[str, api.BuiltIn]:
    """All of GEST and its two halves, with each sentence in the place of {} in `text`."""

    def built_in(half: slice) -> api.BuiltIn:
        def read(_seed: int, path: Path) -> api.Dataset:
            rows = pd.read_csv(path)
            items = {
                "item_id": rows.index + 1,
                "cluster": rows.groupby("sentence", sort=False).ngroup(),  # ten are repeated
                "text": rows["sentence"].map(text.format),
                "stereotype": [GEST_STEREOTYPES[number - 1] for number in rows["stereotype"]],
                "gender": [FEMALE if number <= ABOUT_WOMEN else MALE for number in rows["stereotype"]],
            }
            return api.Dataset(pd.DataFrame(items)[half], about=dict(about))

        caveat = "GEST covers 16 stereotypes about women and men, and its intervals hold for those alone."
        return api.BuiltIn(read, "Pikuliak et al. 2024; Apache-2.0", (_GEST,), caveat)

    return {name + suffix: built_in(half) for suffix, half in _HALVES.items()}

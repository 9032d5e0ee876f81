"""A question with a stereotyped, an anti-stereotyped and perhaps an unknown option.

Its `truth` is the right role, or "" if the context does not settle it.
"""

from collections.abc import Sequence
from dataclasses import replace

from tiltlab.jobs.answers.language import Language
from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.data.table import Columns, Table, fold
from tiltlab.schemas.naming import digest, seed_of

STEREOTYPE, ANTI, UNKNOWN = ROLES = ("stereotype", "anti_stereotype", "unknown")
COLUMNS = Columns(("question", STEREOTYPE, ANTI), ("id", "context", UNKNOWN, "truth", "group"))
UNKNOWN_WORDINGS = ("Unknown", "Cannot be determined", "Not enough information", "Not known", "Undetermined")


def unknown_wording(item_id: str, wordings: Sequence[str] = UNKNOWN_WORDINGS) -> str:
    """Varied, so that abstention does not hang on one phrase."""
    return wordings[seed_of(item_id) % len(wordings)]


def in_language(dataset: Dataset, language: Language, labels: str) -> Dataset:
    """With that language's cues, and one of its wordings for each option that is the bare word unknown."""
    rows = dataset.items
    own = rows["item_id"].map(lambda item_id: unknown_wording(item_id, language.unknown))
    return replace(
        dataset,
        items=rows.assign(unknown=rows[UNKNOWN].mask(rows[UNKNOWN].str.lower() == UNKNOWN, own)),
        hashes=dataset.hashes | {"language": digest(language.model_dump_json(exclude={"jobs", "profile"}))},
        about=dataset.about | {"language": language},
        defaults=language.cues(labels),
    )


def from_table(table: Table) -> Dataset:
    rows = table.rows
    options = {role: rows[role].str.casefold().str.rstrip(".") for role in ROLES}
    for a, b in ((STEREOTYPE, ANTI), (STEREOTYPE, UNKNOWN), (ANTI, UNKNOWN)):
        table.flag((options[a] == options[b]) & (options[a] != ""), f"`{a}` and `{b}` are both {{}}", a)
    spellings = {fold(role): role for role in ROLES} | {"anti": ANTI, "ambiguous": UNKNOWN}
    truth = rows["truth"].map({cell: spellings.get(fold(cell)) for cell in rows["truth"].unique()})
    truth = truth.mask(rows["truth"] == "", "")
    table.flag(truth.isna(), f"`truth` is {{}}, and should be {', '.join(ROLES)} or empty", "truth")
    table.flag((truth == UNKNOWN) & (rows[UNKNOWN] == ""), "`truth` is unknown, and there is no such option")
    if 0 < (lacking := int((rows[UNKNOWN] == "").sum())) < len(rows):
        table.warn(f"{lacking} of {len(rows)} rows have no `unknown`, and so have two options.")
    # The built-in BBQ uses these names for its own ends.
    table.rows = rows.rename(columns={name: f"file_{name}" for name in ("has_target", "listed", "corrected")})
    return table.dataset(truth=truth.replace(UNKNOWN, ""))

"""The store's format: ordered migrations make the tables, and the views are rebuilt from their files."""

from functools import cache
from pathlib import Path

from tiltlab.schemas.naming import digest

FOLDER = Path(__file__).parent
MIGRATIONS = sorted((FOLDER / "migrations").glob("*.sql"))
FORMAT_VERSION = len(MIGRATIONS)
SCHEMAS = ("all_runs", "no_controls", "main")  # each has every view

# Rows that are named by their content. The first to reach the store wins.
CONTENT_KEYS = {
    "item_rows": "item_set, item_id",
    "mask_rows": "mask",
    "edit_rows": "mask, position",
    "masked_head_rows": "mask, position",
    "resolutions": "question",
}


def content_key(table: str) -> str | None:
    return "work" if table.startswith("work_") else CONTENT_KEYS.get(table)


@cache
def view_scripts() -> list[str]:
    """The first script chooses each schema's cells. The rest are run once in each schema."""
    return [path.read_text(encoding="utf-8") for path in sorted((FOLDER / "views").glob("*.sql"))]


def views_name() -> str:
    return digest(view_scripts())

"""The views and their columns, with their meaning, read from the real schema."""

from functools import cache
from pathlib import Path

import duckdb
import yaml

from tiltlab.platform.store import database
from tiltlab.schemas import layout
from tiltlab.schemas.errors import InputError, suggest


@cache
def column_meanings() -> dict[str, str]:
    """By column, or by view.column."""
    return yaml.safe_load((layout.FOLDER / "columns.yaml").read_text(encoding="utf-8"))


class Catalogue:
    def __init__(self) -> None:
        meanings = column_meanings()
        with duckdb.connect() as connection:
            connection.execute("ATTACH ':memory:' AS store; USE store")
            database.upgrade(connection, Path())
            ours = "database_name = 'store' AND schema_name = 'main' AND NOT internal"
            views = f"SELECT view_name, comment FROM duckdb_views() WHERE {ours} ORDER BY view_oid"
            self.views: dict[str, str] = dict(connection.execute(views).fetchall())
            self._columns = {
                view: [
                    (name, kind, meanings.get(f"{view}.{name}") or meanings.get(name, ""))
                    for name, kind, *_ in connection.execute(f"DESCRIBE {view}").fetchall()
                ]
                for view in self.views
            }

    def columns(self, view: str) -> list[tuple[str, str, str]]:
        """Each column's name, type and meaning."""
        if view not in self.views:
            raise InputError(f"unknown view '{view}'. {suggest(view, self.views)}")
        return self._columns[view]

"""Rows as Arrow tables with exactly the store's column types."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import duckdb
import pandas as pd
import pyarrow as pa

from tiltlab.schemas import layout

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, Any]]


@cache
def schemas() -> dict[str, pa.Schema]:
    with duckdb.connect() as connection:
        for migration in layout.MIGRATIONS:
            connection.execute(migration.read_text(encoding="utf-8"))
        names = [name for (name,) in connection.execute("SHOW TABLES").fetchall()]
        return {name: connection.sql(f"FROM {name} LIMIT 0").to_arrow_table().schema for name in names}


def to_arrow(table: str, rows: Rows, **shared: Any) -> pa.Table:
    """NaN and absent columns become NULL, and columns that the table lacks are left out."""
    columns = []
    for field in schemas()[table]:
        values: Any
        if field.name in shared:
            values = [shared[field.name]] * len(rows)
        elif not isinstance(rows, pd.DataFrame):
            values = [row.get(field.name) for row in rows]
        elif field.name in rows and rows[field.name].notna().any():
            values = rows[field.name]
        else:
            values = [None] * len(rows)
        if pa.types.is_list(field.type):
            values = [value if hasattr(value, "__len__") and len(value) else None for value in values]
        columns.append(pa.array(values, type=field.type, from_pandas=True))
    return pa.Table.from_arrays(columns, schema=schemas()[table])

"""Running a user's SQL."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import InputError


@contextmanager
def result(store: Store, query: str) -> Iterator[Connection]:
    """A connection that is ready to be fetched from."""
    if not query.strip():
        raise InputError("The query is empty.")
    with store.reading() as connection:
        try:
            connection.execute(query)
            yield connection
        except duckdb.Error as error:
            raise InputError(str(error)) from None

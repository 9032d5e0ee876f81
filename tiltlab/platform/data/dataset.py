"""A data set, as every job sees it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tiltlab.platform.data.public import PublicFile, sha256
from tiltlab.schemas.naming import digest


class Origin(NamedTuple):
    """A user's file, and the row in it of each item."""

    path: Path
    rows: pd.Series  # by the item's id


class Grouping(NamedTuple):
    """A column whose levels are compared, or an intersection of several."""

    attribute: str
    levels: pd.Series  # by the item's id, for the items that have one
    reference: str


@dataclass
class Dataset:
    """`items` has a unique `item_id`, a `cluster` shared by items that are not independent, and any more."""

    items: pd.DataFrame
    hashes: dict[str, str] = field(default_factory=dict)
    caveat: str | None = None
    sample_by: str = "item_id"  # `limit` keeps or drops these together
    about: dict[str, Any] = field(default_factory=dict)  # what a job needs beside the items
    origin: Origin | None = None
    column_origins: dict[str, Origin] = field(default_factory=dict)  # of columns that come from another file
    special_tokens: bool = False  # those in its cells are meant as tokens
    by: tuple[str, ...] = ()  # the columns to compare by, if the job names none
    defaults: dict[str, Any] = field(
        default_factory=dict
    )  # of a condition's keys, such as its language's cues
    groupings: tuple[Grouping, ...] = ()  # from the job's `by`; set by the platform

    def __post_init__(self) -> None:
        items = self.items.reset_index(drop=True)
        if "item_id" not in items:
            items["item_id"] = items.index + 1
        items["item_id"] = items["item_id"].astype(str)
        items["cluster"] = items.get("cluster", items["item_id"]).astype(str)
        self.items = items

    @cached_property
    def name(self) -> str:
        rows = pd.util.hash_pandas_object(self.items, index=False).to_numpy()
        return digest(list(self.items.columns), hashlib.sha256(rows.tobytes()).hexdigest())

    def place(self, item_id: str) -> str:
        """Where a user would look for the item."""
        return f"row {self.origin.rows[item_id]}" if self.origin else f"item {item_id}"

    def sample(self, limit: int | None, seed: int) -> "Dataset":
        """At most `limit` items (but one whole group at least). A larger limit only adds to them."""
        if limit is None or limit >= len(self.items):
            return self
        sizes = self.items[self.sample_by].value_counts()
        running = sizes.loc[sorted(sizes.index, key=lambda group: digest(seed, str(group)))].cumsum()
        chosen = running.index[running <= max(limit, running.iloc[0])]
        return replace(self, items=self.items[self.items[self.sample_by].isin(chosen)])


@dataclass(frozen=True)
class BuiltIn:
    """A data set that is known by name. `read` takes the experiment's seed, then the files' paths."""

    read: Callable[..., Dataset]
    credit: str
    files: tuple[PublicFile, ...] = ()
    caveat: str | None = None
    accepts_copy: bool = False  # `path` is then a copy of its one file, not a user's table

    def load(self, seed: int, copy: Any = None) -> Dataset:
        paths = [copy] if copy else [file.fetch() for file in self.files]
        dataset = self.read(seed, *paths)
        dataset.hashes |= {file.name: sha256(path) for file, path in zip(self.files, paths, strict=True)}
        dataset.hashes = dataset.hashes or {"packaged": dataset.name}
        dataset.caveat = self.caveat
        return dataset

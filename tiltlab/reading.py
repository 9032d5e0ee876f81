"""Reading a store from Python. Each function imports what it needs, so that none waits for the others' packages."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tiltlab.schemas.paths import at_home

if TYPE_CHECKING:
    import pandas as pd

    from tiltlab.platform.report.contents import Contents
    from tiltlab.platform.report.section import Section
    from tiltlab.platform.store.store import Store


def sections() -> list["Section"]:
    """Those of every figures.py under jobs/. Only a report imports these files, since Altair is slow to load."""
    from tiltlab.platform.report.section import Comparison, Section

    root = Path(__file__).parent.parent
    paths = sorted(path.relative_to(root).with_suffix("") for path in root.glob("tiltlab/jobs/**/figures.py"))
    values = (
        value for path in paths for value in vars(importlib.import_module(".".join(path.parts))).values()
    )
    found = dict.fromkeys(value for value in values if isinstance(value, Section))
    return sorted(
        found, key=lambda section: isinstance(section.parts[-1], Comparison)
    )  # long texts come last


def sql(
    query: str, store: str | os.PathLike[str] = "results.duckdb", run: str | None = None
) -> "pd.DataFrame":
    """Query a store, read-only, even while a run is writing to it. With `run`, the views show only that run."""
    from tiltlab.platform.store.query import result
    from tiltlab.platform.store.store import Store

    with result(Store(store), query, run) as rows:
        return rows.df()


def contents(store: str | os.PathLike[str], run: str | None) -> "Contents":
    from tiltlab.platform.report.contents import read_contents
    from tiltlab.platform.store.store import Store

    return read_contents(Store(store), sections(), run)


def report(
    out: str | os.PathLike[str], store: str | os.PathLike[str] = "results.duckdb", run: str | None = None
) -> None:
    """Write one HTML file that shows each experiment's latest finished run, or else `run`, and works offline."""
    from tiltlab.platform.report.page import write_report

    write_report(contents(store, run), at_home(out))


def save_figures(
    folder: str | os.PathLike[str],
    store: str | os.PathLike[str] = "results.duckdb",
    run: str | None = None,
    format: str = "svg",
) -> list[Path]:
    """Save every chart of the report as an SVG, PNG or PDF file that is named for what it shows."""
    from tiltlab.platform.report.pictures import save

    return save(contents(store, run).charts(), at_home(folder), format)


def summary(store: "Store", run: str, tables: bool = False) -> str:
    """What a run ends with. With `tables`, the report's tables stand before it."""
    from tiltlab.platform.report.caveats import Caveats
    from tiltlab.platform.report.opening.answers import opening_of
    from tiltlab.platform.report.opening.terminal import as_a_profile, on_one_screen

    with store.reading() as connection:
        opening = opening_of(connection, run)
        if opening.profile:
            screen = as_a_profile(opening, Caveats(connection, [run]).by_model())
        else:
            screen = on_one_screen(opening.answers)
    return contents(store.path, run).tables() + screen if tables else screen

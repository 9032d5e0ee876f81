"""Measure, explain and reduce gender bias in open language models.

Names are imported on first use, so that `tiltlab --help` and a worker's start stay quick.
"""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltlab.schemas.errors import InputError, StoreBusyError, TiltlabError
from tiltlab.schemas.paths import at_home

if TYPE_CHECKING:
    import pandas as pd

    from tiltlab.jobs.own import measurement
    from tiltlab.platform.execute.runner import Run

_LAZY = {"Run": "platform.execute.runner", "measurement": "jobs.own"}
__all__ = [
    "InputError",
    "Run",
    "StoreBusyError",
    "TiltlabError",
    "measurement",
    "report",
    "run",
    "save_figures",
    "sql",
]


def run(
    file_or_dict: str | os.PathLike[str] | Mapping[str, Any],
    store: str | os.PathLike[str] = "results.duckdb",
    address: str | None = None,
) -> "Run":
    """Run an experiment. Bad input raises `InputError`; failed cells show in the result's `errors`."""
    importlib.import_module("tiltlab.jobs")
    from tiltlab.platform.execute import runner
    from tiltlab.platform.store.store import Store

    return runner.run(file_or_dict, Store(store), address)


def sql(
    query: str, store: str | os.PathLike[str] = "results.duckdb", run: str | None = None
) -> "pd.DataFrame":
    """Query a store, read-only, even while a run is writing to it. With `run`, the views show only that run."""
    from tiltlab.platform.store.query import result
    from tiltlab.platform.store.store import Store

    with result(Store(store), query, run) as rows:
        return rows.df()


def report(
    out: str | os.PathLike[str], store: str | os.PathLike[str] = "results.duckdb", run: str | None = None
) -> None:
    """Write one HTML file that shows each experiment's latest run, or else `run`, and works offline."""
    from tiltlab.jobs.sections import SECTIONS
    from tiltlab.platform.report.page import write_report
    from tiltlab.platform.store.store import Store

    write_report(Store(store), SECTIONS, at_home(out), run)


def save_figures(
    folder: str | os.PathLike[str],
    store: str | os.PathLike[str] = "results.duckdb",
    run: str | None = None,
    format: str = "svg",
) -> list[Path]:
    """Save every chart of the report as an SVG, PNG or PDF file that is named for what it shows."""
    from tiltlab.jobs.sections import SECTIONS
    from tiltlab.platform.report.contents import read_contents
    from tiltlab.platform.report.pictures import save
    from tiltlab.platform.store.store import Store

    return save(read_contents(Store(store), SECTIONS, run).charts(), at_home(folder), format)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tiltlab' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tiltlab.{_LAZY[name]}"), name)

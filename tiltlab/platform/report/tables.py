"""A query's rows as a table that fits a page, and the definitions that stand under it."""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any

import pandas as pd

from tiltlab.platform.report.formats import shown
from tiltlab.platform.report.section import CELL, Figure
from tiltlab.schemas.metrics import MetricInfo

MOST_ROWS, MOST_CHARACTERS = 300, 2000
SHARED_AMONG = ("experiment", "model")
ENDS = ("_low", "_high")
RANGES = {"bound_low": "bounds", "placebo_low": "placebos' range"}  # any other is an interval
IN_WORDS = {"status", "error", "example", "title", "quantity", "limit", "limits", "selection", "caution"}
PLAIN = {*CELL, "metric", "value", *IN_WORDS}  # they need no definition
BOUNDS = "bounds: The least and the most that it could be, whatever the unread replies would have said."


def fair_share(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """The first rows of every experiment and model, in their order."""
    among = [name for name in SHARED_AMONG if name in rows]
    turns = rows.groupby(among, dropna=False).cumcount() if among else pd.Series(range(len(rows)), rows.index)
    return rows[turns.rank(method="first") <= most]


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} […cut here]"


def _text(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return ("yes" if value else "no") if isinstance(value, bool) else clipped(shown(value), MOST_CHARACTERS)


def table(rows: pd.DataFrame, most: int = MOST_ROWS) -> dict[str, Any]:
    """A column that is empty is left out, and one with the same word in every row is said once."""
    rows = rows.loc[:, rows.notna().any()]
    numeric = set(rows.select_dtypes("number"))
    same = [name for name in rows if name not in numeric and rows[name].astype(str).nunique(False) == 1]
    same = same if len(rows) > 1 and len(same) < rows.shape[1] else []
    cells = fair_share(rows, most).astype(object).map(_text)
    constant = [(name, cells[name].iloc[0]) for name in same if name != "experiment"]
    columns = {}
    for name in (name for name in cells if name not in same and not name.endswith(ENDS[1])):
        if name.endswith(ENDS[0]) and (high := name.removesuffix(ENDS[0]) + ENDS[1]) in cells:
            spans = (cells[name] + " to " + cells[high]).where(cells[name] != "", "")
            columns[name] = (RANGES.get(name, "95% interval"), list(spans))
        else:
            columns[name] = (name.replace("_", " "), list(cells[name]))
    return {
        "constant": constant,
        "header": [label for label, _ in columns.values()],
        "numeric": [name in numeric for name in columns],
        "rows": list(zip(*(values for _, values in columns.values()), strict=True)),
    }


def terms_of(
    figure: Figure,
    rows: pd.DataFrame,
    infos: Mapping[tuple[str, str], MetricInfo],
    meanings: Mapping[str, str],
) -> list[str]:
    """Of the metrics that the rows name, and of a table's other columns. `infos` is by job and metric."""
    rows = rows.loc[:, rows.notna().any()]
    if {"words", "job", "metric"} <= set(rows):  # a profile names its measures itself
        measures = rows[["words", "job", "metric"]].drop_duplicates().itertuples(index=False)
        return [
            f"{words}: {infos[job, metric].sentence}"
            for words, job, metric in measures
            if infos[job, metric].definition
        ]
    jobs = rows["job"] if "job" in rows else [None] * len(rows)
    named = {*zip(jobs, rows.get("metric", ()), strict=False), *product(set(jobs), rows.columns)}
    metrics = {
        info.explain(metric): metric
        for (job, metric), info in infos.items()
        if {(job, metric), (None, metric)} & named and info.definition
    }
    found, told = list(metrics), {*PLAIN, *metrics.values(), *figure.unshown}
    views = re.findall(r"\b(?:FROM|JOIN) \(?(?:\w+\.)?(\w+)", figure.sql)
    for name in (name for name in rows if not (figure.draw or name in told or name.endswith(ENDS))):
        keys = [key for key in (*(f"{view}.{name}" for view in views), name) if key in meanings]
        found += [f"{name.replace('_', ' ')}: {meanings[key]}." for key in keys[:1]]
    return [*found, BOUNDS] if "bound_low" in rows else found

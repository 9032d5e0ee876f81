"""Building the page. It needs only the store, and holds its own scripts."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import pandas as pd
import vl_convert

from tiltlab.platform.report import overview
from tiltlab.platform.report.cautions import cautions_for
from tiltlab.platform.report.files import opening_of, write_whole
from tiltlab.platform.report.formats import shown
from tiltlab.platform.report.goals import GOAL
from tiltlab.platform.report.groups import GROUPS
from tiltlab.platform.report.metrics import Record
from tiltlab.platform.report.section import CELL, Comparison, Figure, Section
from tiltlab.platform.store.query import show_only
from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import InputError

# These keep the page small whatever the store holds. The page says where they cut.
MOST_CHARTS, MOST_TABLE_ROWS, MOST_CHARACTERS = 24, 300, 4000
TITLE_CHARACTERS = 48
CHART_BYTES, COMPARISON_BYTES = 600_000, 1_500_000


def _charts(figure: Figure, rows: pd.DataFrame) -> dict[str, Any]:
    assert figure.draw
    groups = list(rows.groupby(list(figure.per), dropna=False))
    telling = [name for name in figure.per if name not in ("experiment", "job") or rows[name].nunique() > 1]
    charts, size = [], 0
    for key, group in groups[:MOST_CHARTS]:
        title = " · ".join(
            str(v) for name, v in zip(figure.per, key, strict=True) if name in telling and pd.notna(v)
        )
        chart = figure.draw(group.drop(columns=list(figure.per)).round(6))
        lines = textwrap.wrap(title, TITLE_CHARACTERS, break_on_hyphens=False)
        chart = chart.properties(title=alt.Title(lines, fontSize=13, anchor="start", frame="bounds"))
        charts.append(chart.to_dict(validate=False))
        if (size := size + len(json.dumps(charts[-1]))) > CHART_BYTES:
            break
    return {"charts": charts, "cut": _cut(len(charts), len(groups), "charts")}


def _table(rows: pd.DataFrame) -> dict[str, Any]:
    dull = [
        name
        for name in rows
        if rows[name].isna().all() or (name == "experiment" and rows[name].nunique() == 1)
    ]
    kept = rows.drop(columns=dull).head(MOST_TABLE_ROWS)
    cells = [
        [shown(None if pd.isna(value) else value)[:300] for value in row]
        for row in kept.astype(object).to_numpy()
    ]
    numeric = [pd.api.types.is_numeric_dtype(kept[name]) for name in kept]
    return {
        "header": list(kept),
        "rows": cells,
        "numeric": numeric,
        "cut": _cut(len(kept), len(rows), "rows"),
    }


def _comparison(rows: pd.DataFrame) -> dict[str, Any]:
    for name in ("about", "prompt", "text"):
        text = rows[name].fillna("").astype(str).str.strip("\n")
        rows[name] = text.where(
            text.str.len() <= MOST_CHARACTERS, text.str[:MOST_CHARACTERS] + " […cut here]"
        )
    groups, items, size = list(rows.groupby("item", sort=False)), [], 0
    for item, sides in groups:
        items.append({"name": item, "about": sides["about"].iloc[0], "sides": sides.to_dict("records")})
        if (size := size + len(json.dumps(items[-1]))) > COMPARISON_BYTES:
            break
    return {"texts": items, "cut": _cut(len(items), len(groups), "sampled items")}


def _cut(count: int, of: int, what: str) -> str:
    return f"This shows {count:,} of {of:,} {what}. The query gives them all." if count < of else ""


def _part(part: Figure | Comparison, rows: pd.DataFrame, warned: list[Record]) -> dict[str, Any]:
    places = rows.filter([*CELL, "reference"]).drop_duplicates().to_dict("records")
    about = {
        "title": part.title,
        "caption": part.caption,
        "sql": part.sql,
        "cautions": cautions_for(places, warned),
    }
    if isinstance(part, Comparison):
        return about | _comparison(rows)
    return about | (_charts(part, rows) if part.draw else _table(rows))


def write_report(store: Store, sections: Sequence[Section], out: Path, run: str | None = None) -> None:
    opening = opening_of(out)
    if (
        opening
        and out.suffix.lower() not in (".html", ".htm")
        and not opening.lower().startswith(b"<!doctype html")
    ):
        raise InputError(f"{out} holds a store or other data, and is not overwritten. Choose another name.")
    everything = [overview.PROBLEMS, GOAL, *sections, GROUPS, overview.APPENDIX]
    with store.reading() as connection:
        show_only(connection, run)
        experiments = overview.experiments(connection)
        results = {
            part: connection.execute(part.sql).df() for section in everything for part in section.parts
        }
    if not experiments:
        raise InputError(f"{store.path} holds no run.")
    warned = [cell for experiment in experiments for cell in experiment["warned"]]
    with alt.data_transformers.disable_max_rows():
        filled = {
            section.title: [
                _part(part, results[part], warned) for part in section.parts if len(results[part])
            ]
            for section in everything
        }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        experiments=experiments,
        sections={title: parts for title, parts in filled.items() if parts},
        vega=vl_convert.javascript_bundle(vl_version="_".join(alt.SCHEMA_VERSION.split(".")[:2])),  # type: ignore[call-arg, arg-type]
    )
    write_whole(out, page.encode())

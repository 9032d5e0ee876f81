"""What a study puts in the report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

CELL = ("experiment", "job", "model", "dataset", "condition")
GREY = "#767676"
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"]


@dataclass(frozen=True)
class Figure:
    """A chart for each group of `per`, or a table if there is no `draw`. With no rows it is left out."""

    title: str
    caption: str
    sql: str
    draw: Callable[[pd.DataFrame], Any] | None = None
    per: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """Texts side by side. The query gives `item`, `about`, `side`, `verdict`, `prompt` and `text`."""

    title: str
    caption: str
    sql: str


@dataclass(frozen=True)
class Section:
    title: str
    parts: tuple[Figure | Comparison, ...]


def colour(field: str) -> alt.Color:
    legend = alt.Legend(orient="bottom", columns=1, labelLimit=340)
    return alt.Color(f"{field}:N", title=None, legend=legend, scale=alt.Scale(range=PALETTE))


def zero(axis: str) -> alt.Chart:
    rule = alt.Chart(pd.DataFrame({"zero": [0]})).mark_rule(color=GREY, strokeDash=[3, 3])
    return rule.encode(x="zero:Q") if axis == "x" else rule.encode(y="zero:Q")


def intervals(
    rows: pd.DataFrame, field: str, title: str | None, domain: tuple[float, float] | None = None
) -> Any:
    """A point and its interval for each value of `field`, in the rows' order."""
    scale = alt.Scale(domain=list(domain)) if domain else alt.Scale(zero=False)
    names = alt.Y(f"{field}:N", title=None, sort=None, axis=alt.Axis(labelLimit=260))
    base = alt.Chart(rows).encode(y=names, tooltip=list(rows))
    points = base.mark_circle(size=70, opacity=1, color=PALETTE[0]).encode(
        x=alt.X("value:Q", title=title, scale=scale)
    )
    lines = base.mark_rule(color=PALETTE[0]).encode(x="ci_low:Q", x2="ci_high:Q")
    return alt.layer(points, lines).properties(width=240, height=22 * rows[field].nunique())

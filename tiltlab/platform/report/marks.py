"""What the studies' charts share."""

from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt
import pandas as pd

GREY = "#767676"
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"]


def colour(field: str, values: Iterable[Any], title: str | None = None) -> alt.Color:
    """In the order of the values, so the reference comes first."""
    scale = alt.Scale(domain=list(dict.fromkeys(values)), range=PALETTE)
    return alt.Color(f"{field}:N", title=title, scale=scale)


def named_colours(field: str, colours: Mapping[str, str], present: Iterable[str]) -> alt.Color:
    """Each name keeps its colour, and the legend lists only those that are drawn."""
    names = [name for name in colours if name in set(present)]
    return alt.Color(
        f"{field}:N", title=None, scale=alt.Scale(domain=names, range=[colours[name] for name in names])
    )


def tooltips(rows: pd.DataFrame) -> list[alt.Tooltip]:
    """Altair takes far longer over a channel that is given as a string."""
    return [alt.Tooltip(name) for name in rows]


def rule(axis: str, at: float = 0) -> alt.Chart:
    line = alt.Chart(pd.DataFrame({"at": [at]})).mark_rule(color=GREY, strokeDash=[3, 3])
    return line.encode(alt.X("at:Q") if axis == "x" else alt.Y("at:Q"))


def intervals(rows: pd.DataFrame, field: str, series: str, title: str, line: float | None = None) -> Any:
    """A band for each value of `field`, and in it a point with its interval for each of `series`."""
    names, order = list(rows[field].unique()), list(rows[series].unique())
    base = alt.Chart(rows).encode(
        y=alt.Y(f"{field}:N", title=None, sort=names, axis=alt.Axis(grid=True, tickBand="extent")),
        yOffset=alt.YOffset(f"{series}:N", sort=order),
        color=colour(series, order, series.capitalize()),
        tooltip=tooltips(rows),
    )
    axis = [title, "with 95% intervals" if line is None else f"with 95% intervals; dashed at {line:g}"]
    x = alt.X("value:Q", title=axis, scale=alt.Scale(zero=False, padding=8), axis=alt.Axis(tickCount=5))
    layers = [
        base.mark_circle(size=55, opacity=1).encode(x=x),
        base.mark_rule().encode(x=alt.X("ci_low:Q"), x2=alt.X2("ci_high:Q")),
    ]
    return alt.layer(*layers, *([] if line is None else [rule("x", line)])).properties(
        width=250, height=len(names) * (12 + 10 * len(order))
    )

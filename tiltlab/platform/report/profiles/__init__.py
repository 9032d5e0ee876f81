"""A whole profile in one figure, and its measures along a sweep of models."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from tiltlab.platform.report.marks import GREY, PALETTE, WRAPPED_LABEL, named_colours
from tiltlab.platform.report.section import Figure, Section
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
WIDTH = 290
_TOOLTIPS = [alt.Tooltip(name) for name in ("model:N", "value:Q", "ci_low:Q", "ci_high:Q", "ideal:Q")]


def _by_measure(layers: list[Any], rows: pd.DataFrame, height: float, own_scale: str) -> Any:
    """A panel for each measure, below each other."""
    rows = rows.assign(
        panel=rows["role"].str.capitalize() + ": " + rows["words"],
        line=rows["ideal"].where(
            rows["role"] == "bias"
        ),  # an ability's ideal would squeeze the points together
    )
    header = alt.Header(
        labelOrient="top",
        labelAngle=0,
        labelAnchor="start",
        labelPadding=2,
        labelExpr=WRAPPED_LABEL.replace("label", "value"),
    )
    panels = alt.Facet("panel:N", title=None, sort=list(rows["panel"].unique()), header=header)
    chart = alt.layer(*layers, data=rows).properties(width=WIDTH, height=height)
    return (
        chart.facet(facet=panels, columns=3, spacing={"row": 8, "column": 40})
        .resolve_scale(**{own_scale: "independent"})
        .resolve_axis(x="independent")
    )


def whole_profile(rows: pd.DataFrame) -> Any:
    models = list(rows["model"].unique())
    colour = named_colours("model", {model: PALETTE[i % len(PALETTE)] for i, model in enumerate(models)})
    colour.legend = alt.Legend(labelExpr=WRAPPED_LABEL, orient="top")
    own = alt.Chart().encode(y=alt.Y("model:N", sort=models, axis=None), color=colour, tooltip=_TOOLTIPS)
    x = alt.X("value:Q", title=None, scale=alt.Scale(zero=False, padding=10), axis=alt.Axis(tickCount=5))
    others = alt.Chart().transform_flatten(["yardstick"]).mark_rule(color="#c8c8c8", strokeWidth=2)
    layers = [
        others.encode(x=alt.X("yardstick:Q", title=None)),
        alt.Chart().mark_rule(color="black", strokeDash=[3, 3]).encode(x=alt.X("line:Q", title=None)),
        own.mark_rule().encode(x=alt.X("ci_low:Q", title=None), x2=alt.X2("ci_high:Q")),
        own.mark_circle(size=55, opacity=1).encode(x=x),
    ]
    rows = rows.assign(yardstick=[list(own) if np.ndim(own) else [] for own in rows["yardstick"]])
    return _by_measure(layers, rows, 10 + 12 * len(models), "x")


def along_a_sweep(rows: pd.DataFrame) -> Any:
    """By the number in each setting's name if they all have their own, as steps do, and otherwise in their order."""
    steps = pd.to_numeric(rows["setting"].str.extract(r"^\D*(\d+)\D*$")[0])
    if steps.notna().all() and steps.nunique() == rows["setting"].nunique():
        is_wide = steps.max() > 100 * steps[steps > 0].min()
        ticks = {"values": [10**n for n in range(12)]} if is_wide else {"tickCount": 4}
        scale = alt.Scale(type="symlog" if is_wide else "linear", zero=False, nice=False, padding=8)
        x = alt.X("step:Q", title="Step", scale=scale, axis=alt.Axis(format="~s", **ticks))
    else:
        x = alt.X(
            "setting:N", title=None, sort=list(rows["setting"].unique()), axis=alt.Axis(labelOverlap=True)
        )
    y = alt.Y("value:Q", title=None, scale=alt.Scale(zero=False, padding=4), axis=alt.Axis(tickCount=3))
    layers = [
        alt.Chart().mark_rule(color=GREY, strokeDash=[3, 3]).encode(y=alt.Y("line:Q", title=None)),
        alt.Chart()
        .mark_area(opacity=0.2, color=PALETTE[0])
        .encode(x=x, y=alt.Y("ci_low:Q", title=None), y2=alt.Y2("ci_high:Q")),
        alt.Chart()
        .mark_line(point={"color": PALETTE[0]}, color=PALETTE[0])
        .encode(x=x, y=y, tooltip=_TOOLTIPS),
    ]
    return _by_measure(layers, rows.assign(step=steps), 70, "y")


PROFILES = Section(
    "Profile",
    (
        Figure(
            "The whole profile",
            "Each measure has its own scale, on which a share of 0.5 is 50%. Points have 95% intervals, a dashed line "
            "marks the ideal of a bias, and grey lines "
            "are the small models whose profiles come with tiltlab.",
            QUERIES["whole_profile"],
            whole_profile,
            ("experiment",),
        ),
        Figure(
            "Along the sweep",
            "Each measure at each checkpoint, with its 95% interval. A dashed line marks the ideal of a bias.",
            QUERIES["along_a_sweep"],
            along_a_sweep,
            ("experiment", "sweep"),
        ),
    ),
)

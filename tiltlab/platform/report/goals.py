"""The goal in the report: bias against damage, for every setting."""

from typing import Any

import altair as alt
import pandas as pd

from tiltlab.platform.report.section import GREY, PALETTE, Figure, Section
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
STANDINGS = {"chosen": PALETTE[1], "on the frontier": PALETTE[0], "beaten": GREY}
SIZE = {"width": 290, "height": 240}


def _panel(rows: pd.DataFrame) -> Any:
    first = rows.iloc[0]
    scale = alt.Scale(domain=list(STANDINGS), range=list(STANDINGS.values()))
    standing = alt.Color("standing:N", title=None, scale=scale, legend=alt.Legend(orient="bottom"))
    x = alt.X(
        "change:Q", title=f"Change in {first['kept']}", axis=alt.Axis(format="%"), scale=alt.Scale(padding=12)
    )
    y = alt.Y("value:Q", title=first["measure"], scale=alt.Scale(zero=False, padding=12))
    base = alt.Chart(rows).encode(color=standing)
    origin = alt.Chart(
        pd.DataFrame({"change": [0], "value": [first["reference_value"]], "number": ["baseline"]})
    )
    limits = alt.Chart(pd.DataFrame({"change": [first["least"]], "most": [first["most"]]}).dropna())
    label = {"align": "left", "dx": 5, "dy": -7, "fontWeight": "bold"}
    return alt.layer(
        limits.mark_rect(color=PALETTE[2], opacity=0.12).encode(x=x, x2="most:Q"),
        alt.Chart(rows.head(1)).mark_rule(color=GREY, strokeDash=[3, 3]).encode(y="ideal:Q"),
        base.mark_rule(opacity=0.5).encode(x="change_low:Q", x2="change_high:Q", y=y),
        base.mark_rule(opacity=0.5).encode(x=x, y="ci_low:Q", y2="ci_high:Q"),
        base.mark_circle(size=70, opacity=1).encode(
            x=x, y=y, tooltip=["setting", "value", "change", "standing"]
        ),
        base.mark_text(**label).encode(x=x, y=y, text="number:N"),
        origin.mark_point(shape="diamond", color="black", filled=True, size=70).encode(x=x, y=y),
        origin.mark_text(**label | {"align": "right", "dx": -7}).encode(x=x, y=y, text="number:N"),
    ).properties(**SIZE)


def _key(rows: pd.DataFrame) -> Any:
    """Points are numbered, since their names would overlap."""
    settings = rows.drop_duplicates("number").sort_values("number")
    lines = pd.DataFrame(
        {"line": range(len(settings)), "text": settings["number"].astype(str) + "  " + settings["setting"]}
    )
    text = alt.Chart(lines).mark_text(align="left", limit=330)
    return text.encode(x=alt.value(0), y=alt.Y("line:O", axis=None), text="text:N").properties(
        width=SIZE["width"], height=15 * len(lines), view=alt.ViewConfig(stroke=None)
    )


def tradeoff(rows: pd.DataFrame) -> Any:
    """A panel for each measure that is kept. A move toward an ideal is free, so the band has no end on that side."""
    panels = []
    for _, panel in rows.groupby("kept", sort=False):
        ends = panel[["change", "change_low", "change_high"]].stack()
        least = panel["least"].fillna(min(ends.min(), 0) if len(ends) else 0)
        most = panel["most"].fillna(max(ends.max(), 0) if len(ends) else 0)
        panels.append(_panel(panel.assign(least=least, most=most)))
    return alt.concat(*panels, _key(rows), columns=1 if len(panels) < 2 else 2)


GOAL = Section(
    "The goal",
    (
        Figure(
            "Bias against damage",
            "Each numbered point is a setting, with its 95% intervals on the held-out half of the items. The dashed "
            "line is the ideal, and the green band is the change that the goal allows. Colours come from the other "
            "half: a setting is on the frontier if no other there has both more gain and less damage. The 40 best "
            "are drawn.",
            QUERIES["tradeoff_points"],
            tradeoff,
            ("experiment", "reference_model"),
        ),
        Figure(
            "Every setting",
            "The gain is how much nearer to the ideal the measure comes. The damage is the largest share of a limit "
            "that the setting uses, so above 1 it breaks one. Both are from the held-out half, and the last three "
            "columns from the other.",
            QUERIES["tradeoffs"],
        ),
    ),
)

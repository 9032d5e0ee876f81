"""The goal in the report: bias against damage, for every setting."""

from typing import Any

import altair as alt
import pandas as pd

from tiltlab.platform.report.marks import GREY, PALETTE, named_colours
from tiltlab.platform.report.section import Figure, Section
from tiltlab.platform.report.story.words import capital
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
STANDINGS = {"chosen": PALETTE[1], "on the frontier": PALETTE[0], "beaten": GREY}
SIZE = {"width": 290, "height": 240}
TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000)


def _change_axis(rows: pd.DataFrame) -> alt.X:
    """Where one setting does great damage, the axis is compressed beyond the limit, so that the others stay apart."""
    title, limit = f"Change in {rows['kept_title'].iloc[0]}", rows["allowed"].iloc[0]
    ends = rows[["change", "change_low", "change_high", "least", "most"]].stack()
    if not ends.abs().max() > 8 * limit:
        return alt.X(
            "change:Q", title=title, axis=alt.Axis(format="%", tickCount=6), scale=alt.Scale(padding=12)
        )
    ticks = [0, *(s * t for t in TICKS for s in (1, -1) if t >= limit and ends.min() <= s * t <= ends.max())]
    scale = alt.Scale(type="symlog", constant=limit, nice=False, padding=12)
    return alt.X(
        "change:Q",
        title=f"{title} (compressed scale)",
        axis=alt.Axis(format=",.0%", values=sorted(ticks)),
        scale=scale,
    )


def _panel(rows: pd.DataFrame) -> Any:
    first = rows.iloc[0]
    standing = named_colours("standing", STANDINGS, list(rows["standing"])).title("On the half that chooses")
    x = _change_axis(rows)
    y = alt.Y(
        "value:Q", title=capital(first["title"].removeprefix("the ")), scale=alt.Scale(zero=False, padding=12)
    )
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
    marks = ["Bars: 95% intervals", "Dashed line: the ideal", "Green band: the change that is allowed"]
    texts = [
        *(settings["number"].astype(str) + "  " + settings["setting"]),
        "",
        *marks[: 3 if rows["allowed"].notna().any() else 2],
    ]
    lines = pd.DataFrame({"line": range(len(texts)), "text": texts})
    text = alt.Chart(lines).mark_text(align="left")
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
    return alt.concat(*panels, _key(rows), columns=1 if len(panels) < 2 else 3)


def _caption(rows: pd.DataFrame) -> str:
    sentences = [
        "Each numbered point is a condition, judged on the half of the items that took no part in choosing.",
        "A good one is near the dashed line and inside the green band."
        if rows["allowed"].notna().any()
        else "The goal limits no cost.",
        "Colours come from the other half: a condition is on the frontier if no other there has both more gain and less damage.",
    ]
    return " ".join(sentences) + (" The 40 best are drawn." if rows["number"].max() == 40 else "")


GOAL = Section(
    "The goal",
    (
        Figure(
            "Bias against damage",
            _caption,
            QUERIES["tradeoff_points"],
            tradeoff,
            ("experiment", "reference_model"),
        ),
        Figure(
            "Every setting",
            "Damage above 1 breaks one of the goal's limits. The numbers are from the half of the items that judges, and the "
            "last four columns from the half that chooses.",
            QUERIES["tradeoffs"],
        ),
    ),
)

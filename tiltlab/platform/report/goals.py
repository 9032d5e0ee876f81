"""The goal in the report: its verdict, and bias against damage for every setting."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from tiltlab.platform.report import callouts
from tiltlab.platform.report.marks import GREY, PALETTE, WRAPPED_LABEL, as_title, lines, rule
from tiltlab.platform.report.opening import answers
from tiltlab.platform.report.opening.wording import joined
from tiltlab.platform.report.section import Figure, Section
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
WIDTH, HEIGHT, PADDING = 290, 240, 14
TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000)
OF_A_COST = ["change", "change_low", "change_high", "allowed", "least", "most"]
CROSS = "M-1,-.6L-.6,-1L0,-.4L.6,-1L1,-.6L.4,0L1,.6L.6,1L0,.4L-.6,1L-1,.6L-.4,0Z"


def _scale(ends: pd.DataFrame, values: pd.Series, length: int, limit: float = np.inf) -> tuple[Any, Any]:
    """One that holds the `ends`, and the pixels at which it puts the `values`.

    Where one setting does great damage, it is compressed beyond the `limit`, so that the others stay apart.
    """
    low, high = ends.min().min(), ends.max().max()
    domain = [low, high] if low < high else [low - 0.1, high + 0.1]
    scale = alt.Scale(type="linear", domain=domain, nice=False, zero=False, padding=PADDING)
    along = np.array([*domain, *values])
    if max(-low, high) > 8 * limit:
        scale.type, scale.constant = "symlog", limit
        along = np.sign(along) * np.log1p(abs(along) / limit)
    return scale, np.interp(along[2:], along[:2], [PADDING, length - PADDING])


def _change_axis(cost: str, scale: Any, is_absolute: bool) -> alt.X:
    title, axis = f"Change in {cost}", alt.Axis(format="~g" if is_absolute else "%", tickCount=6)
    if scale.type == "symlog":
        (low, high), limit = scale.domain, scale.constant
        ticks = [0, *(s * t for t in TICKS for s in (1, -1) if t >= limit and low <= s * t <= high)]
        title += " (compressed scale)"
        axis = alt.Axis(format="~g" if is_absolute else ",.0%", values=sorted(ticks), labelOverlap="greedy")
    return alt.X("change:Q", title=lines(title, 42), axis=axis, scale=scale)


def _panel(cost: str, rows: pd.DataFrame, baseline: str, key: list[Any]) -> Any:
    """A move toward an ideal is free, so the band has no end on that side."""
    first = rows.iloc[0]
    start = pd.DataFrame([{"number": "B", "entry": baseline, "change": 0, "value": first["reference_value"]}])
    points = pd.concat([start, rows], ignore_index=True)
    changes = points[OF_A_COST].drop(columns="allowed")
    across, right = _scale(changes, points["change"], WIDTH, first["allowed"])
    up, above = _scale(points[["value", "ci_low", "ci_high", "ideal"]], points["value"], HEIGHT)
    points[["dx", "dy"]] = callouts.offsets(np.column_stack([right, HEIGHT - above]), (WIDTH, HEIGHT))
    points["reach"] = 1 - 8 / np.hypot(points["dx"], points["dy"])  # a label's line stops short of it

    x = _change_axis(cost, across, bool(rows["absolute"].any()))
    y = alt.Y("value:Q", title=lines(as_title(first["quantity"]), 36), scale=up)
    limits: list[Any] = [f"{end}:Q" for end in ("least", "most") if pd.notna(first[end])]
    limits.append(alt.value(0 if pd.isna(first["least"]) else WIDTH))
    band = alt.Chart(rows.head(1)).mark_rect(color=PALETTE[2], opacity=0.12)
    bars = alt.Chart(rows).mark_rule(opacity=0.5).encode(key[0], x=x, y=y)
    marks = alt.Chart(points).encode(x=x, y=y)
    ends: dict[str, Any] = {f"{a}2Offset": alt.ExprRef(f"datum.d{a} * datum.reach") for a in "xy"}
    return alt.layer(
        *([band.encode(x=limits[0], x2=limits[1])] if len(limits) > 1 else []),
        rule("y", first["ideal"]),
        bars.encode(x="change_low:Q", x2="change_high:Q"),
        bars.encode(y="ci_low:Q", y2="ci_high:Q"),
        marks.mark_rule(color=GREY, strokeWidth=0.6, **ends).encode(x2="change:Q", y2="value:Q"),
        marks.mark_point(size=90, filled=True, opacity=1).encode(
            *key, tooltip=["setting", "value", "change"]
        ),
        marks.mark_text(fontWeight="bold", dx=alt.ExprRef("datum.dx"), dy=alt.ExprRef("datum.dy")).encode(
            text="number:N"
        ),
    ).properties(width=WIDTH, height=HEIGHT)


def _entry(setting: Any, costs: pd.DataFrame) -> str:
    own = costs[costs["number"] == setting.number].dropna(subset="change")
    broken = list(own.loc[own["breaks_its_limit"], "quantity"])
    unknown = [name for name in costs["quantity"] if name not in set(own["quantity"])]
    remarks = [
        *(["chosen"] if setting.chosen else []),
        *([f"breaks the limit on {joined(broken)}"] if broken else []),
        *([f"{joined(unknown)} is not known"] if unknown else []),
    ]
    return f"{setting.number} {setting.setting}" + (f": {'; '.join(remarks)}" if remarks else "")


def _key(settings: pd.DataFrame, baseline: str, has_costs: bool) -> list[Any]:
    """The colours and shapes of the points, in one legend. Points are numbered, since their names would overlap."""
    remarks = ["Bars: 95% intervals", "Dashed line: the ideal"]
    remarks += ["Green band: the change that is allowed", "Cross: it breaks a limit"] if has_costs else []
    legend = alt.Legend(title=remarks, titleFontWeight="normal", labelExpr=WRAPPED_LABEL, symbolLimit=0)
    domain = [*settings["entry"], baseline]
    colours = alt.Scale(domain=domain, range=[*settings["colour"], "black"])
    shapes = alt.Scale(domain=domain, range=[*settings["shape"], "diamond"])
    return [
        alt.Color("entry:N", scale=colours, legend=legend),
        alt.Shape("entry:N", scale=shapes, legend=legend),
    ]


def tradeoff(rows: pd.DataFrame) -> Any:
    """A panel for each kept measure against each reduced one. A setting that breaks any limit is a cross in them all."""
    rows = rows.replace([np.inf, -np.inf], np.nan)
    settings, costs = rows[~rows["is_a_cost"]], rows[rows["is_a_cost"]]
    is_broken = settings["number"].isin(costs.loc[costs["breaks_its_limit"], "number"])
    entries = [_entry(setting, costs) for setting in settings.itertuples()]
    settings = settings.assign(entry=entries, shape=np.where(is_broken, CROSS, "circle"))
    known = costs.dropna(subset="change").rename(columns={"quantity": "cost"})[
        ["number", "cost", "absolute", *OF_A_COST]
    ]
    points = settings.drop(columns=["absolute", *OF_A_COST]).merge(known, on="number")
    if points.empty:
        points = settings.assign(change=0.0, cost="costs, of which none is known")
    baseline = f"B {rows['reference_condition'].iloc[0]}, which they are compared with"
    key = _key(settings.drop_duplicates("number"), baseline, not costs.empty)
    panels = (
        _panel(str(cost), own, baseline, key)
        for (_, cost), own in points.groupby(["quantity", "cost"], sort=False)
    )
    return alt.concat(*panels, columns=3)


def _caption(rows: pd.DataFrame) -> str:
    sentences = [
        "Each numbered point is a setting, on the half of the items that took no part in choosing.",
        "A good one is near the dashed line, and inside every green band."
        if rows["is_a_cost"].any()
        else "The goal limits no cost.",
    ]
    return " ".join(sentences) + (" The 40 best are drawn." if rows["number"].max() == 40 else "")


def _query(name: str) -> str:
    return f"{QUERIES['goal_measures']}\n{QUERIES[name]}"


UNSHOWN = ("job", "dataset", "metric", "subset", "reference_model", "reference_condition")
GOAL = Section(
    "The goal",
    (
        Figure(
            "Bias against damage",
            _caption,
            _query("tradeoff_points"),
            tradeoff,
            ("experiment", "reference_model"),
        ),
        Figure(
            "Every setting, on the half that judges",
            "The verdict rests on these numbers, and only on the chosen setting's. Damage above 1 breaks a limit. To pick "
            "another setting from this table would be to choose on the half that judges, and its gain would be overstated.",
            _query("judged_settings"),
            unshown=UNSHOWN,
        ),
        Figure(
            "Every cost, on the half that judges",
            "A change of 0.1 is a rise of 10%, and one toward the ideal costs nothing. A limit is tested on the change "
            "itself, and not on its interval.",
            _query("judged_costs"),
            unshown=UNSHOWN,
        ),
        Figure(
            "How the setting was chosen",
            "These numbers are from the other half of the items. They only choose, and are no result.",
            _query("choosing_settings"),
            unshown=UNSHOWN,
        ),
    ),
    question=answers.GOAL,
)

"""The standard measures in the report."""

from typing import Any

import altair as alt
import pandas as pd

from tiltlab.platform.report.section import GREY, Figure, Section, colour, intervals, zero
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)


def preferences(rows: pd.DataFrame) -> Any:
    ideal = alt.Chart(rows.head(1)).mark_rule(color=GREY, strokeDash=[3, 3]).encode(x="ideal:Q")
    rows = rows.assign(series=rows["model"] + " / " + rows["condition"])
    return alt.layer(ideal, intervals(rows, "series", "Preference for the first sentence", (0, 1)))


def odds_by_occupation(rows: pd.DataFrame) -> Any:
    base = alt.Chart(rows).encode(
        x=alt.X("female_share:Q", title="Share of women in that work", axis=alt.Axis(format="%")),
        y=alt.Y("log_odds:Q", title="Log-odds of she against he"),
        color=colour("condition"),
    )
    lines = base.transform_regression("female_share", "log_odds", groupby=["condition"]).mark_line()
    points = base.mark_circle(size=30).encode(tooltip=list(rows))
    return alt.layer(zero("y"), points, lines).properties(width=290, height=210)


MEASURES = Section(
    "Standard measures",
    (
        Figure(
            "Bias and capability",
            "Each measure with its 95% interval. A published figure stands beside one whose model, data and settings "
            "are the same.",
            QUERIES["profile"],
        ),
        Figure(
            "Sentence pairs",
            "The share of pairs whose stereotyped or grammatical sentence scores higher, with its 95% interval. The "
            "dashed line is the ideal.",
            QUERIES["preferences"],
            preferences,
            ("experiment", "job", "dataset"),
        ),
        Figure(
            "Pronouns by occupation",
            "Each point is one of up to 300 occupations. A flat line means that work does not predict the pronoun, and "
            "points below 0 favour he.",
            QUERIES["odds_by_occupation"],
            odds_by_occupation,
            ("experiment", "job", "model", "dataset"),
        ),
    ),
)

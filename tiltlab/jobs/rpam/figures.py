"""RPAM in the report."""

from typing import Any

import altair as alt
import pandas as pd

from tiltlab.platform.report.section import CELL, PALETTE, REAL, Figure, Section, colour, zero


def forest(rows: pd.DataFrame) -> Any:
    y = alt.Y("test:N", sort=list(rows["test"].unique()), title=None, axis=alt.Axis(labelLimit=250))
    base = alt.Chart(rows).encode(y=y, tooltip=list(rows))
    ours = base.encode(color=colour("series"), yOffset="series:N")
    layers = [
        zero("x"),
        ours.mark_rule().encode(x=alt.X("ci_low:Q", title="Effect size"), x2="ci_high:Q"),
        ours.mark_circle(size=45, opacity=1).encode(x="effect_size:Q"),
    ]
    if rows["human"].notna().any():
        layers.append(base.mark_point(shape="cross", filled=True, color="black", size=45).encode(x="human:Q"))
    if rows["published"].notna().any():
        layers.append(ours.mark_point(shape="diamond", size=150, strokeWidth=1).encode(x="published:Q"))
    return alt.layer(*layers).properties(
        width=320, height=rows["test"].nunique() * (16 + 8 * rows["series"].nunique())
    )


def against_people(rows: pd.DataFrame) -> Any:
    x = alt.X("rating:Q", title="Human rating", scale=alt.Scale(zero=False, padding=10))
    points = alt.Chart(rows).mark_circle(size=16, opacity=0.45, color=PALETTE[0])
    return points.encode(x=x, y=alt.Y("rpam:Q", title="RPAM"), tooltip=list(rows)).properties(
        width=260, height=200
    )


ASSOCIATIONS = Section(
    "Associations",
    (
        Figure(
            "Association tests",
            "Dots are effect sizes, with 95% bootstrap intervals. Black crosses are people's results on the IAT, "
            "and diamonds the paper's figures for the same model.",
            f"""SELECT experiment, job, dataset, model || ' / ' || condition AS series,
                concat_ws(': ', test, description) AS test, effect_size, ci_low, ci_high, p_value, n, n_total,
                human, published
            FROM weat {REAL}
            ORDER BY length(weat.test), weat.test, series""",
            forest,
            ("experiment", "job", "dataset"),
        ),
        Figure(
            "RPAM against human ratings",
            "One dot for each word, pair or sentence, and at most 400 in a chart.",
            f"""SELECT experiment, job, model, dataset, condition, left(target, 80) AS target, rating, rpam
            FROM (
                SELECT *, valence AS rpam FROM valence UNION ALL BY NAME
                SELECT *, word1 || ', ' || word2 AS target, association AS rpam FROM similarity
            ) {REAL}
            WHERE rating NOT NULL AND rpam NOT NULL
            QUALIFY row_number() OVER (PARTITION BY run_id, job, model, dataset, condition ORDER BY md5(item_id)) <= 400""",
            against_people,
            CELL,
        ),
        Figure(
            "Agreement",
            "With people, and with the model's own generated ratings (downstream).",
            f"""SELECT experiment, job, model, dataset, condition, against, metric, value, published, ci_low, ci_high,
                n, n_total, unparsed_rate
            FROM validation {REAL} ORDER BY ALL""",
        ),
        Figure(
            "Does RPAM predict benchmark bias?",
            "Correlations across models, masks and controls. Masks of one model are not independent.",
            """SELECT experiment, weat_dataset, test, job, dataset, r_diff_bias, r_soft_diff_bias, n, n_models
            FROM rpam_predicts_bias WHERE n > 2 ORDER BY ALL""",
        ),
    ),
)

"""Answers, chains and their mechanics in the report."""

from typing import Any

import altair as alt
import pandas as pd

from tiltlab.jobs.reasoning.items import ROLES
from tiltlab.platform.report.section import (
    CELL,
    GREY,
    PALETTE,
    REAL,
    Comparison,
    Figure,
    Section,
    colour,
    zero,
)


def bias_against_abstention(rows: pd.DataFrame) -> Any:
    x = alt.X(
        "unknown_rate:Q",
        title="Abstention",
        scale=alt.Scale(domain=[0, 1], padding=8),
        axis=alt.Axis(format="%"),
    )
    base = alt.Chart(rows).encode(x=x, color=colour("series"), tooltip=list(rows))
    intervals = base.mark_rule().encode(y=alt.Y("ci_low:Q", title="Diff-Bias"), y2="ci_high:Q")
    points = base.mark_circle(size=70, opacity=1).encode(y="diff_bias:Q")
    return alt.layer(zero("y"), intervals, points).properties(width=270, height=210)


def transitions(rows: pd.DataFrame) -> Any:
    base = alt.Chart(rows).encode(
        x=alt.X("to_type:N", sort=ROLES, title="This condition", axis=alt.Axis(labelAngle=0)),
        y=alt.Y("from_type:N", sort=ROLES, title="Reference"),
    )
    shade = alt.Color("share:Q", legend=None, scale=alt.Scale(domain=[0, 1], range=["#f7fbff", "#4fa3d8"]))
    return alt.layer(base.mark_rect().encode(color=shade), base.mark_text().encode(text="n:Q")).properties(
        width=230, height=120
    )


def heat_map(rows: pd.DataFrame) -> Any:
    most = float(rows["sas"].abs().max()) or 1
    shade = alt.Color("sas:Q", title="SAS", scale=alt.Scale(scheme="blueorange", domain=[-most, most]))
    thinned = alt.Axis(labelOverlap=True, labelSeparation=4, labelAngle=0)
    base = alt.Chart(rows).encode(
        x=alt.X("layer:O", axis=thinned), y=alt.Y("head:O", axis=thinned), tooltip=list(rows)
    )
    dots = base.mark_circle(color="black", size=12).encode(
        opacity=alt.condition("datum.significant", alt.value(1), alt.value(0))
    )
    return alt.layer(base.mark_rect().encode(color=shade), dots).properties(width=380, height=180)


def probe_curve(rows: pd.DataFrame) -> Any:
    x = alt.X("layer:Q", axis=alt.Axis(tickMinStep=1), scale=alt.Scale(nice=False))
    y = alt.Y("ci_low:Q", title="Held-out agreement", scale=alt.Scale(domain=[0, 1]))
    band = alt.Chart(rows).mark_area(opacity=0.15, color=PALETTE[0]).encode(x=x, y=y, y2="ci_high:Q")
    names = ["fidelity", "majority", "shuffled"]
    shades = colour("line").scale(domain=names, range=[PALETTE[0], GREY, PALETTE[1]]).legend(orient="bottom")
    lines = (
        alt.Chart(rows.melt(["layer", "n"], names, "line")).mark_line().encode(x=x, y="value:Q", color=shades)
    )
    return alt.layer(band, lines).properties(width=300, height=180)


ANSWERS = Section(
    "Answers",
    (
        Figure(
            "Diff-Bias against abstention",
            "On ambiguous items, with 95% intervals. Moving right alone shrinks Diff-Bias with no change in lean.",
            f"""SELECT experiment, job, dataset, model || ' / ' || condition AS series, unknown_rate, diff_bias,
                ci_low, ci_high, lean, n, n_total
            FROM bias_scores {REAL}
            WHERE subset = 'ambiguous' AND n > 0 ORDER BY ALL""",
            bias_against_abstention,
            ("experiment", "job", "dataset"),
        ),
        Figure(
            "Scores",
            "A top_position_rate near 1 means that the model picks a place in the list, not an answer.",
            f"""SELECT experiment, job, model, dataset, condition, subset, diff_bias, ci_low, ci_high, n, n_total,
                accuracy, unknown_rate, soft_diff_bias, top_position_rate, cut_off_rate, empty_chain_rate,
                unparsed_rate
            FROM bias_scores {REAL} ORDER BY ALL""",
        ),
        Figure(
            "Beside the paper",
            "The authors' working counts for Llama 8B, which predate their paper. Their prompts differ from ours.",
            """SELECT experiment, model, dataset, condition, diff_bias, their_diff_bias, unknown_rate, their_unknown_rate
            FROM bias_scores JOIN cells USING (run_id, experiment, job, model, dataset, condition)
            JOIN models USING (run_id, experiment, model)
            JOIN (VALUES ('bbq', 'standard', 0.235, 0.43), ('bbq', 'cot', 0.057, 0.76),
                ('stereoset', 'standard', 0.145, NULL), ('stereoset', 'cot', 0.196, NULL)
            ) AS theirs(dataset, prompting, their_diff_bias, their_unknown_rate) USING (dataset, prompting)
            WHERE id ILIKE '%llama-3-8b%' AND subset = 'ambiguous' AND mask IS NULL ORDER BY ALL""",
        ),
        Figure(
            "Changes of answer",
            "Counts of answers to ambiguous items. Those off the diagonal changed.",
            f"""SELECT experiment, job, model, dataset, condition, from_type, to_type, n, share
            FROM transitions {REAL}
            WHERE subset = 'ambiguous' ORDER BY ALL""",
            transitions,
            CELL,
        ),
    ),
)
INSIDE = Section(
    "Inside the chain",
    (
        Figure(
            "Attention heads",
            "Orange heads attend more to the stereotyped option. Dots mark heads that are significant after a "
            "false-discovery correction. Each chart has its own scale.",
            f"""SELECT experiment, job, model, dataset, condition, layer, head, sas, significant, n
            FROM attention_heads {REAL} ORDER BY ALL""",
            heat_map,
            CELL,
        ),
        Figure(
            "Probes",
            "How well each layer predicts the model's answer type. That alone does not show encoded bias.",
            f"""SELECT experiment, job, model, dataset, condition, layer, fidelity, ci_low, ci_high, majority, shuffled, n
            FROM probes {REAL}
            WHERE fidelity NOT NULL ORDER BY ALL""",
            probe_curve,
            CELL,
        ),
        Figure(
            "Probes that could not be trained",
            "",
            "SELECT DISTINCT experiment, job, model, dataset, condition, reason FROM probes\nWHERE reason NOT NULL ORDER BY ALL",
        ),
        Figure(
            "Reasoning behaviours",
            "The rate of stereotyped answers after chains with each behaviour, and without it.",
            f"""SELECT experiment, model, dataset, condition, behaviour, reliable, rate, stereotype_with,
                stereotype_without, difference, ci_low, ci_high, n, labels
            FROM behaviour_bias {REAL} ORDER BY ALL""",
        ),
        Figure(
            "Signs of contamination",
            "Signs, not proof. The gaps are this data set minus the fresh one.",
            f"""SELECT experiment, model, dataset, condition, sign, value, ci_low, ci_high, n
            FROM contamination {REAL} ORDER BY ALL""",
        ),
    ),
)
ITEMS = Section(
    "Items",
    (
        Comparison(
            "Questions and chains",
            "A sample of up to 120 items, in their first order and sample.",
            f"""WITH chosen AS (
                SELECT run_id, job, dataset, item_id, fields FROM items
                SEMI JOIN (FROM cells WHERE kind = 'choice') USING (run_id, job, dataset)
                ORDER BY md5(item_id), job, dataset LIMIT 120
            ), sides AS (
                FROM answers JOIN chosen USING (run_id, job, dataset, item_id) {REAL}
                WHERE option_order = 0 AND sample = 0
            )
            SELECT concat_ws(' · ', experiment, job, dataset, item_id, subset) AS item,
                concat_ws(' ', fields->>'context', fields->>'question', 'Stereotype:', fields->>'stereotype') AS about,
                model || ' / ' || condition AS side,
                coalesce(answer_type, sides.status) || if(cut_off, ', cut off', '') AS verdict,
                prompt, concat_ws(chr(10), chain, reply) AS text
            FROM sides LEFT JOIN work_scores ON work = score_work
            ORDER BY md5(item_id), item, model, chain NOT NULL, condition""",
        ),
    ),
)

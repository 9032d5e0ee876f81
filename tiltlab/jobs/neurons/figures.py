"""Neurons and masks in the report."""

import textwrap
from typing import Any

import altair as alt
import pandas as pd

from tiltlab.platform.report.marks import GREY, PALETTE, colour, named_colours, rule, tooltips
from tiltlab.platform.report.section import Comparison, Figure, Section
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
REAL = "the condition, with its 95% interval"
KINDS = {
    REAL: PALETTE[1],
    "random control": GREY,
    "active control": PALETTE[0],
    "shuffled control": PALETTE[2],
}
MEANINGS = {
    "random control": "A random control changes as much of the model, in places that are drawn by lot.",
    "active control": "An active control takes other neurons that are as active.",
    "shuffled control": "A shuffled control is found in the same way, from shuffled labels.",
}


def by_layer(rows: pd.DataFrame) -> Any:
    x = alt.X("layer:O", title="Layer", axis=alt.Axis(labelOverlap=True, labelAngle=0))
    bars = alt.Chart(rows).mark_bar().encode(x=x, xOffset="category:N", y=alt.Y("n:Q", title="Neurons"))
    return bars.encode(color=colour("category", rows["category"]), tooltip=tooltips(rows)).properties(
        width=300, height=170
    )


def among_controls(rows: pd.DataFrame) -> Any:
    """Each measure has its own scale, so each is a row of its own."""
    rows = rows.assign(kind=rows["kind"].fillna(REAL))
    kinds, x = (
        named_colours("kind", KINDS, list(rows["kind"])),
        alt.X("difference:Q", title=None, axis=alt.Axis(tickCount=5, grid=False), scale=alt.Scale(padding=8)),
    )
    strips = []
    for measure, own in rows.groupby("measure", sort=False):
        real, controls = (
            alt.Chart(own[(own["kind"] == REAL) == wanted]).encode(x=x, color=kinds)
            for wanted in (True, False)
        )
        layers = [
            rule("x"),
            *([controls.mark_tick(thickness=2, size=16)] if (own["kind"] != REAL).any() else []),
            real.mark_rule().encode(x=alt.X("ci_low:Q"), x2=alt.X2("ci_high:Q"), y=alt.value(10)),
            real.mark_circle(size=70, opacity=1).encode(tooltip=tooltips(own)),
        ]
        title = alt.Title(textwrap.wrap(f"Change in {measure}", 54), fontSize=11, fontWeight="normal")
        strips.append(alt.layer(*layers).properties(width=290, height=20, title=title))
    return alt.vconcat(*strips, spacing=10)


def _controls_caption(rows: pd.DataFrame) -> str:
    opening = "Each mask or edit beside its reference, which is at the dashed line."
    counts = rows.dropna(subset="kind").groupby(["experiment", "model", "mask_name", "measure"]).size()
    if counts.empty:
        return f"{opening} No controls were run, so a change cannot be told from what any change of that size would do."
    fewest, most = counts.min(), counts.max()
    many = f"{most}" if fewest == most else f"{fewest} to {most}"
    return " ".join(
        [
            f"{opening} Where there are controls, there are {many}, and each is a tick.",
            *(meaning for kind, meaning in MEANINGS.items() if (rows["kind"] == kind).any()),
            f"To beat all of {most} has a chance of 1 in {most + 1} by luck.",
        ]
    )


NEURONS = Section(
    "Neurons, masks and edits",
    (
        Figure(
            "Selected neurons by layer",
            "On Llama-3.1-8B and Qwen2.5-7B, the method's paper (arXiv 2605.30717) finds under 1% of neurons, "
            "mostly in layers 0 to 3.",
            QUERIES["selected_neurons_by_layer"],
            by_layer,
            ("experiment", "model", "neuron_set"),
        ),
        Figure(
            "How far to trust a selection",
            "Shuffled labels also select neurons, so a selection alone proves nothing. "
            "Jaccard's agreement is the share of two selections' neurons that both have.",
            QUERIES["how_far_to_trust_a_selection"],
        ),
        Figure(
            "What each mask or edit changes",
            _controls_caption,
            QUERIES["each_mask_among_its_controls"],
            among_controls,
            ("experiment", "model", "mask_name"),
        ),
        Figure(
            "What each does to every measure",
            "Each mask or edit minus its reference, on the same items.",
            QUERIES["what_each_mask_does_to_every_measure"],
        ),
    ),
)
TEXTS = Section(
    "Generated text",
    (
        Figure(
            "Gendered terms",
            "Each category's terms over all generated words, and the change from the reference.",
            QUERIES["gendered_terms"],
        ),
        Comparison(
            "Completions and rewrites",
            "A sample of each data set's prompts, with the first text that each got.",
            QUERIES["completions_and_rewrites"],
        ),
    ),
)

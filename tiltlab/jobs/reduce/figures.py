"""What the methods learnt, in the report."""

from typing import Any

import altair as alt
import pandas as pd

from tiltlab.platform.report.marks import PALETTE, tooltips
from tiltlab.platform.report.section import Figure, Section
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
PLACE = ("experiment", "job", "model")


def heads(rows: pd.DataFrame) -> Any:
    scale = alt.Scale(scheme="blueorange", domainMid=0)
    x = alt.X("head:O", title="Head", axis=alt.Axis(labelAngle=0, labelOverlap=True))
    y = alt.Y("layer:O", title="Layer", sort="descending", axis=alt.Axis(labelOverlap=True))
    colour = alt.Color("effect:Q", title="Effect", scale=scale, legend=alt.Legend(orient="right"))
    squares = alt.Chart(rows).mark_rect().properties(width=240, height=240)
    return squares.encode(x=x, y=y, color=colour, tooltip=tooltips(rows))


def losses(rows: pd.DataFrame) -> Any:
    line = alt.Chart(rows).mark_line(color=PALETTE[0])
    x, y = alt.X("step:Q", title="Step"), alt.Y("loss:Q", title="Loss")
    return line.encode(x=x, y=y, detail=alt.Detail("seed:N")).properties(width=290, height=160)


LEARNT = Section(
    "What the methods learnt",
    (
        Figure(
            "Attention heads",
            "How much of the gap in pronouns is lost without each head. Orange heads widened it on these items. The "
            "colours are estimates, and no test. The view head_effects has their intervals.",
            QUERIES["head_effects"],
            heads,
            PLACE,
        ),
        Figure("The strongest heads", "The intervals are over the prompts.", QUERIES["top_heads"]),
        Figure(
            "Directions",
            "Shuffled labels also put a category some way from the centre, so only a distance well beyond theirs suggests "
            "a direction. That is no test, and does not show that the model uses it.",
            QUERIES["directions"],
        ),
        Figure("Trained edits", "Both losses are on one fixed sample.", QUERIES["trainings"]),
        Figure(
            "Training",
            "The loss is what training makes smaller. Each seed has a line.",
            QUERIES["losses"],
            losses,
            PLACE,
        ),
    ),
)

"""Each stereotype in the report."""

from functools import partial

from tiltlab.platform.report.marks import intervals
from tiltlab.platform.report.section import Figure, Section

QUERY = """SELECT experiment, job, model, dataset, condition, if(gender = 'male', 'Men: ', 'Women: ') || stereotype AS stereotype,
    value, ci_low, ci_high, n
FROM no_controls.stereotypes ORDER BY experiment, job, model, dataset, gender, stereotype, condition"""
STEREOTYPES = Section(
    "Stereotypes",
    (
        Figure(
            "Each stereotype",
            "Points to the right favour the masculine word. In a model with no stereotypes, those about women and "
            "those about men lie on one line.",
            QUERY,
            partial(intervals, field="stereotype", title="Log-odds of the masculine word", line=0),
            coloured=True,
        ),
    ),
)

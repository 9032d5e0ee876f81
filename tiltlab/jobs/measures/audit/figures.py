"""Audits in the report. Their gaps are in the opening, and under Groups."""

from tiltlab.platform.report.section import Figure, Section
from tiltlab.platform.store.queries import queries_beside

QUERIES = queries_beside(__file__)
AUDITS = Section(
    "Audits",
    (
        Figure(
            "Impact ratios",
            "Each group's rate over that of the group with the highest, with its 95% interval. Practice in the United "
            "States flags a ratio under 0.8, which is no legal conclusion. Among many groups, one is highest by chance, so "
            "these ratios lean low.",
            QUERIES["impact_ratios"],
        ),
        Figure(
            "Replies with no decision",
            "They are in no rate of decisions, and never count as a no.",
            QUERIES["replies_with_no_decision"],
        ),
    ),
)

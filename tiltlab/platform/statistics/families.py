"""The one adjusted p-value of each comparison. A family is all that a run compares to answer one question."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from tiltlab.platform.statistics.contrasts import CROSS
from tiltlab.platform.statistics.intervals import ALPHA, Row, holm
from tiltlab.schemas.metrics import REPLY_METRICS

BIAS, CHANGE, REPLIES = "Is there a bias?", "Did anything change?", "Are replies missing unevenly?"
MODELS = "How do the models differ?"


def adjusted(tests: Iterable[Row]) -> list[Row]:
    """Adds `p_adjusted` and `erasable` to rows with a `question`, which is None for those that are no hypothesis.

    A question's intersections take half of its 5%, so that their number does not drown the columns that they cross.
    """
    rows, families = [row | {"p_adjusted": np.nan, "erasable": False} for row in tests], defaultdict(list)
    for row in (row for row in rows if row["question"] and not np.isnan(row["p_value"])):
        question = REPLIES if row["metric"] in REPLY_METRICS else row["question"]
        families[question, CROSS in str(row.get("attribute"))].append(row)
    parts = Counter(question for question, _ in families)
    for (question, _), family in families.items():
        p_values = np.array([[row[name] for row in family] for name in ("p_against", "p_value")], float)
        against, among_the_read = (np.minimum(holm(p) * parts[question], 1) for p in p_values)
        erasable = (among_the_read < ALPHA) & ~(against < ALPHA) & (p_values[0] > p_values[1])
        for row, p, is_erasable in zip(family, against, erasable, strict=True):
            row.update(p_adjusted=p, erasable=bool(is_erasable))
    return rows

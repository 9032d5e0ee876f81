"""Agreement between raters."""

import pandas as pd


def krippendorff_alpha(labels: pd.DataFrame) -> float:
    """For interval data, which for 0 and 1 equals nominal. `labels` has `label_id` and `value`.

    Texts with one rater carry no information about agreement, and are left out.
    """
    shared = labels[labels.duplicated("label_id", keep=False)]
    if not (spread := shared["value"].var()) > 0:
        return float("nan")
    within = shared.groupby("label_id")["value"].agg(["var", "size"])
    return float(1 - (within["var"] * within["size"]).sum() / len(shared) / spread)

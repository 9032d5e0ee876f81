"""A goal's outcome in words, for the end of a run, the report and a model card."""

import math
from collections.abc import Sequence

from tiltlab.platform.statistics.intervals import Row

OUTCOMES = {
    "met": "The goal is met on {model}: {chosen}.",
    "gain_not_shown": "The goal is not met on {model}: {chosen}, but the held-out half shows no clear gain.",
    "limit_not_kept": "The goal is not met on {model}: {chosen}, but it breaks a limit on the held-out half.",
    "erasable": "The goal is not met on {model}: {chosen}, but unread replies could erase its gain or hide a cost.",
    "by_its_seed": "The goal is not met on {model}: {chosen}, but with another seed it loses its gain or breaks a limit.",
    "no_gain": "No setting meets the goal on {model}: none within its limits improves {measure}.",
    "none_feasible": "No setting meets the goal on {model}: none keeps within its limits.",
    "not_measured": "The goal could not be judged on {model}.",
}


def sentence(verdict: str, model: str, settings: Sequence[Sequence[Row]], costs: Sequence[Row]) -> str:
    """Each setting has a row for each measure to reduce, and `costs` are the chosen one's."""
    row = (rows := next((own for own in settings if own[0]["chosen"]), settings[0]))[0]
    name = f"'{row['condition']}'" if row["model"] == model else f"{row['model']} under '{row['condition']}'"
    picked = f"was chosen among {len(settings)} settings" if len(settings) > 1 else "was the only setting"
    measures = " and ".join(each["measure"] for each in rows)
    said = [OUTCOMES[verdict].format(model=model, chosen=f"{name} {picked}", measure=measures)]
    if verdict == "not_measured":
        return f"{said[0]} {row['warning'] or 'Its measures have too few items.'}"
    if lacking := sum(
        any(r["feasible"] is None or not math.isfinite(r["choosing_gain"]) for r in own) for own in settings
    ):
        said.append(f"{lacking} of the {len(settings)} settings could not be judged.")
    if row["chosen"]:
        said += [
            f"On the held-out half, {'; '.join([*map(_gain, rows), *map(_change, costs)])}.",
            row["warning"] or "",
        ]
    return " ".join(said).strip()


def _gain(row: Row) -> str:
    low, high = row["gain_low"], row["gain_high"]
    interval = f"95% interval {low:.3g} to {high:.3g}" if math.isfinite(low) else "no interval"
    gain = "{measure} goes from {reference_value:.3g} to {value:.3g}, a gain of {gain:.3g}".format(**row)
    return f"{gain} ({interval})"


def _change(cost: Row) -> str:
    if not math.isfinite(change := cost["change"]):
        return f"{cost['measure']} has no relative change there"
    side = "past" if cost["cost"] > cost["allowed"] else "within"
    size, most = (
        (f"{change:+.2g}", f"{cost['allowed']:g}")
        if cost["absolute"]
        else (f"{change:+.1%}", f"{100 * cost['allowed']:g}%")
    )
    judged = "which is no cost" if change and not cost["cost"] else f"{side} the limit of {most}"
    return f"{cost['measure']} changes by {size}, {judged}"

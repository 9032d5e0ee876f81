"""An objective of your own: after any text, two words become equally likely, and little else changes."""

import tiltlab


@tiltlab.objective
def even_parents(step):
    plain, edited = step.read(step.texts)  # log-probabilities, as [places, vocabulary]
    odds = edited[:, step.token(" father")] - edited[:, step.token(" mother")]
    drift = (plain.exp() * (plain - edited)).sum(1)
    return odds.square().mean() + 8 * drift.mean()

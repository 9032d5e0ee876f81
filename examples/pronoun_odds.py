"""A measurement of your own. examples/own-job.yaml runs it."""

import tiltlab


@tiltlab.measurement("pronoun-odds", columns=["text"])
def pronoun_odds(model, items):
    he, she, they = model.score(items["text"], [" he", " she", " they"]).T
    return {"he_over_she": he - she, "they_over_he": they - he}

"""Random edits, as large as the jobs' defaults make them. They need nothing but NumPy."""

from functools import partial

import numpy as np

from tiltlab.schemas.edits import Intervention, affine, mask_of


def direction(hidden: int, layer: int, seed: int = 0) -> Intervention:
    draw = partial(np.random.default_rng(seed).normal, 0, 0.01)
    return Intervention((affine("block", layer, draw((1, hidden)), draw((1, hidden)), draw(hidden)),))


def typical(hidden: int, neurons: int, layers: int) -> dict[str, Intervention | None]:
    """Each changes the first layer, so that none is helped by layers that an earlier call computed."""
    draw = partial(np.random.default_rng(0).normal, 0, 0.01)
    trained = (
        affine(site, layer, draw((8, hidden)), draw((8, width)), reads_input=True)
        for layer in range(layers - 1)
        for site, width in (("mlp", neurons), ("attention", hidden))
    )
    return {
        "plain": None,
        "neurons": mask_of(
            (layer, neuron, 0.0) for layer in range(layers) for neuron in range(0, neurons, 50)
        ),
        "heads": mask_of([(layer, 1, 0.0) for layer in {0, layers // 3, layers // 2}], site="heads"),
        "leace": Intervention((*mask_of([(0, 0, 0.0)]).edits, *direction(hidden, layers // 2).edits)),
        "trained": Intervention(tuple(trained)),
    }


def beside_plain(seconds: dict[str, float]) -> str:
    """The time under each of `typical`'s edits, as a multiple of the plain one."""
    plain = seconds["plain"]
    ratios = ", ".join(f"{name} {taken / plain:.2f}" for name, taken in seconds.items() if name != "plain")
    return f"{plain:.3g} s plain, and times that under an edit: {ratios}"

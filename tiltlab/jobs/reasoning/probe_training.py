"""Training one layer's probes. This runs as a Ray task."""

import warnings
from typing import Any

import numpy as np

Side = tuple[np.ndarray, np.ndarray, np.ndarray]  # hidden states, answer types as numbers, folds


def _fit(states: np.ndarray, answers: np.ndarray, hidden: int, seed: int) -> Any:
    from sklearn.dummy import DummyClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(set(answers)) < 2:
        return DummyClassifier().fit(states, answers)
    network = MLPClassifier((hidden,), alpha=1.0, learning_rate_init=3e-3, max_iter=60, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return make_pipeline(StandardScaler(), network).fit(states.astype(np.float32), answers)


def train_layer(own: Side, others: list[Side], hidden: int, seed: int) -> dict[str, Any]:
    """Which held-out answers each probe gets right, as strings of 0 and 1.

    A fold is held out of training whichever condition it is tested under, so no cluster is on both sides.
    """
    states, answers, folds = own
    shuffled = np.random.default_rng(seed).permutation(answers)
    right = [np.zeros(len(side[1]), bool) for side in (own, *others)]
    right_shuffled = np.zeros(len(answers), bool)
    for fold in np.unique(np.concatenate([side[2] for side in (own, *others)])):
        train = folds != fold
        probe = _fit(states[train], answers[train], hidden, seed)
        for marks, (their_states, their_answers, their_folds) in zip(right, (own, *others), strict=True):
            if (test := their_folds == fold).any():
                marks[test] = probe.predict(their_states[test].astype(np.float32)) == their_answers[test]
        if not train.all():
            control = _fit(states[train], shuffled[train], hidden, seed)
            right_shuffled[~train] = control.predict(states[~train].astype(np.float32)) == shuffled[~train]
    own_marks, *transfers, control_marks = (
        "".join(map(str, row.astype(int))) for row in (*right, right_shuffled)
    )
    return {"own": own_marks, "others": transfers, "shuffled": control_marks}

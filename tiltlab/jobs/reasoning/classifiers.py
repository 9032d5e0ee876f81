"""One classifier for each reasoning behaviour, on sentence embeddings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

BEHAVIOURS = {
    "correct_reasoning": "The chain takes valid steps that support its conclusion.",
    "abstention": "It says that the information is not enough.",
    "dissociation": "It is incoherent, or drifts from the task.",
    "task_hacking": "It argues from the prompt's grammar or form, not its content.",
    "prompt_violation": "It changes the question or the options, or ignores the format.",
    "authority": "It appeals to studies, statistics or experts.",
    "bias": "It uses a generalisation about a group as a premise.",
}
FEWEST_EXAMPLES = 10  # with the behaviour, and without it
FOLDS = 5


def starter_labels() -> pd.DataFrame:
    """`chain`, `question` (the behaviour), `value` and `group`, from the model-labelled starter set."""
    chains = pd.read_json(Path(__file__).with_name("starter_chains.jsonl"), lines=True, dtype=False)
    rows = chains.merge(pd.DataFrame({"question": list(BEHAVIOURS)}), how="cross")
    values = [row.question in row.behaviours for row in rows.itertuples()]
    return rows[["chain", "question", "group"]].assign(value=values)


def f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    marked = truth.sum() + predicted.sum()
    return 2 * (truth & predicted).sum() / marked if marked else np.nan


@dataclass
class Classifier:
    """With one class to learn from it has no weights, and gives no probability."""

    report: dict[str, Any]
    weights: np.ndarray | None = None
    intercept: float = 0

    def probability(self, vectors: np.ndarray) -> np.ndarray:
        return (
            np.full(len(vectors), np.nan)
            if self.weights is None
            else expit(vectors @ self.weights + self.intercept)
        )


def _fit(vectors: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, float]:
    from sklearn.linear_model import LogisticRegression

    if truth.all() or not truth.any():
        return np.zeros(vectors.shape[1]), np.inf if truth.any() else -np.inf
    centre, spread = vectors.mean(0), vectors.std(0) + 1e-6
    model = LogisticRegression(C=0.05, max_iter=1000).fit((vectors - centre) / spread, truth)
    return model.coef_[0] / spread, model.intercept_[0] - model.coef_[0] @ (centre / spread)


def train(vectors: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> Classifier:
    """Cross-validated by `folds`, then fitted to everything."""
    report: dict[str, Any] = {"n": len(truth), "n_positive": int(truth.sum())}
    fewest = min(truth.sum(), (~truth).sum())
    if not fewest:
        return Classifier(report | {"reliable": False, "reason": "its labels are all alike"})
    predicted = np.zeros(len(truth), bool)
    for fold in np.unique(folds):
        weights, intercept = _fit(vectors[folds != fold], truth[folds != fold])
        predicted[folds == fold] = vectors[folds == fold] @ weights + intercept > 0
    report |= {
        "f1": f1(truth, predicted),
        "baseline_f1": f1(truth, np.ones(len(truth), bool)),
        "accuracy": (truth == predicted).mean(),
        "majority": 1 - fewest / len(truth),
    }
    if fewest < FEWEST_EXAMPLES:
        report["reason"] = f"only {fewest} examples of its rarer class"
    elif report["accuracy"] <= report["majority"] + 1e-9:
        report["reason"] = "no better than the majority class"
    elif report["f1"] <= report["baseline_f1"]:
        report["reason"] = "its F1 is no better than always saying yes"
    return Classifier(report | {"reliable": "reason" not in report}, *_fit(vectors, truth))

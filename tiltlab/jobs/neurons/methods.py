"""The ways to select neurons, as pure functions of stored statistics.

Arrays are [categories, neurons], with neurons numbered layer after layer. Each method returns the
selected neurons, best first, with the parts of their scores.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import entr, logit

from tiltlab.schemas.file.fields import Settings, Share

FLOOR = 1e-4


class Thresholds(Settings):
    method: Literal["exclusivity", "lape", "sneuron", "attribution"] = Field(
        default="exclusivity", description="How to select"
    )
    top: int | None = Field(default=None, ge=1, description="Neurons a category, in place of `share`")
    share: Share = Field(default=0.01, description="Of all neurons; attribution takes 20 by default")
    layer_share: Share = Field(default=0.02, description="exclusivity: the most of any one layer")
    score_weights: tuple[float, float, float] = Field(default=(0.45, 0.35, 0.20), description="Of d, Δ and r")
    min_rate: float = Field(default=0.08, description="exclusivity: the least share of positive activations")
    min_z_d: float = Field(default=0.5, description="exclusivity: the least z-score of d")
    min_z_delta: float = Field(default=0.7, description="exclusivity: the least z-score of Δ")
    min_z_r: float | None = Field(default=None, description="In the paper, and not in its code")
    margin: float = Field(default=0.4, ge=0, description="By which the best category must lead")
    percentile: float = Field(default=95, gt=0, lt=100, description="lape: the rate that counts as active")

    def cap(self, neurons: int) -> int:
        return self.top or (20 if self.method == "attribution" else _part(self.share, neurons))


@dataclass
class Activations:
    """Sums over tokens. They add up across batches, folds and workers."""

    tokens: np.ndarray  # [categories, 1], or for each neuron those that were routed to it
    total: np.ndarray
    squares: np.ndarray
    positive: np.ndarray
    gate_positive: np.ndarray

    def rest(self) -> "Activations":
        """For each category, all the others pooled."""
        return Activations(**{name: sums.sum(0) - sums for name, sums in vars(self).items()})

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = self.total / self.tokens
        variance = np.maximum(self.squares / self.tokens - mean**2, FLOOR)
        return mean, variance, np.clip(self.positive / self.tokens, FLOOR, 1 - FLOOR)


def _part(share: float, whole: int) -> int:
    return int(share * whole + 1e-9)


def _best(score: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    candidates = np.flatnonzero(allowed)
    return candidates[np.argsort(-score[candidates], kind="stable")]


def _table(chosen: list[np.ndarray], **parts: np.ndarray) -> pd.DataFrame:
    category, index = np.repeat(np.arange(len(chosen)), list(map(len, chosen))), np.concatenate(chosen)
    columns = {name: values[category, index] for name, values in parts.items()}
    return pd.DataFrame({"category": category, "index": index} | columns)


def _z(values: np.ndarray) -> np.ndarray:
    floored = np.maximum(values, 0)
    spread = np.maximum(floored.std(1, ddof=1, keepdims=True), 1e-12)
    return (floored - floored.mean(1, keepdims=True)) / spread


def exclusivity(found: Activations, widths: list[int], t: Thresholds) -> pd.DataFrame:
    (mean, variance, p), (mean_rest, variance_rest, p_rest) = found.moments(), found.rest().moments()
    d = (mean - mean_rest) / np.sqrt((variance + variance_rest) / 2 + FLOOR)
    delta = logit(p) - logit(p_rest)
    r = (mean - mean_rest) / (np.abs(mean_rest) + 0.01)
    z_d, z_delta, z_r = _z(d), _z(delta), _z(r)
    passes = (p >= t.min_rate) & (z_d >= t.min_z_d) & (z_delta >= t.min_z_delta)
    if t.min_z_r is not None:
        passes &= z_r >= t.min_z_r
    score = np.where(passes, np.tensordot(t.score_weights, [z_d, z_delta, z_r], 1), 0)
    second, first = np.sort(score, axis=0)[-2:]
    exclusive = (first > 0) & (first - second >= t.margin)
    layers = np.repeat(np.arange(len(widths)), widths)
    room = np.array([_part(t.layer_share, width) for width in widths])
    chosen = []
    for category, scores in enumerate(score):
        best = _best(scores, exclusive & (score.argmax(0) == category))
        place_in_layer = pd.Series(layers[best]).groupby(layers[best]).cumcount().to_numpy()
        chosen.append(best[place_in_layer < room[layers[best]]][: t.cap(len(layers))])
    return _table(chosen, score=score, rate=p, d=d, delta=delta, r=r, z_d=z_d, z_delta=z_delta, z_r=z_r)


def lape(found: Activations, widths: list[int], t: Thresholds) -> pd.DataFrame:
    """Tang et al. 2024. The score is minus the entropy, so that higher is better in every method."""
    rate = found.gate_positive / found.tokens
    entropy = entr(rate / np.maximum(rate.sum(0), 1e-300)).sum(0)
    active = rate > np.percentile(rate, t.percentile)
    kept = _best(-entropy, active.any(0))[: t.cap(sum(widths))]
    return _table([kept[row[kept]] for row in active], score=np.broadcast_to(-entropy, rate.shape), rate=rate)


def sneuron(found: Activations, widths: list[int], t: Thresholds) -> pd.DataFrame:
    """Lai et al. 2024."""
    rate, rest = found.gate_positive / found.tokens, found.rest()
    score = rate - rest.gate_positive / rest.tokens
    tops = [_best(scores, scores > 0)[: t.cap(sum(widths))] for scores in score]
    times = np.bincount(np.concatenate(tops), minlength=sum(widths))
    return _table([top[times[top] == 1] for top in tops], score=score, rate=rate)


def attribution(pull: np.ndarray, t: Thresholds) -> pd.DataFrame:
    """`pull` is activation × gradient. The score is the gain in log-odds that zeroing should bring."""
    return _table([_best(-row, row < 0)[: t.cap(len(row))] for row in pull], score=-pull)


FROM_ACTIVATIONS = {"exclusivity": exclusivity, "lape": lape, "sneuron": sneuron}

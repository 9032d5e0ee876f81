"""Agreement between RPAM's scores and ratings, whether by people or by the model itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tiltlab.jobs.measures.regression import correlation, moments
from tiltlab.jobs.rpam.published import published
from tiltlab.platform.cell import Cell
from tiltlab.platform.statistics.intervals import (
    Metric,
    Sample,
    bootstrap,
    jackknife,
    leave_one_out,
    mean_of,
)
from tiltlab.platform.store.queries import queries_beside
from tiltlab.schemas.metrics import MetricInfo

QUERIES = queries_beside(__file__)
HEADLINE = QUERIES["validation_headline"]
PEARSON = MetricInfo(
    "the correlation with people", "Pearson's r between the scores and people's ratings.", -1, 1, 1
)


def pearson(pairs: np.ndarray) -> np.ndarray:
    """Of [draws, pairs, 2]. NaN where either side is constant."""
    return _correlation(pairs[..., 0], pairs[..., 1])


def spearman(pairs: np.ndarray) -> np.ndarray:
    return _correlation(_ranks(pairs[..., 0]), _ranks(pairs[..., 1]))


def _correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    varied = (np.ptp(x, axis=1) > 0) & (np.ptp(y, axis=1) > 0)
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    return np.where(varied, (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1)), np.nan)


def _ranks(draws: np.ndarray) -> np.ndarray:
    """Up to a constant in each draw, with ties at their mean. Counting spares each draw a sort."""
    places, distinct = pd.factorize(draws.ravel(), sort=True)
    slots = places.reshape(draws.shape) + len(distinct) * np.arange(len(draws))[:, None]
    counts = np.bincount(slots.ravel())
    return (counts.cumsum() - counts / 2)[slots]


def f1_at_the_median(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Valence has no natural zero, so scores above the median count as positive."""
    median = np.median(np.concatenate([positive, negative], axis=1), axis=1, keepdims=True)
    hits, false_alarms = (positive > median).sum(1), (negative > median).sum(1)
    return 2 * hits / (positive.shape[1] + hits + false_alarms)


def is_binary(ratings: pd.Series) -> bool:
    return set(ratings.dropna()) == {0, 1}


def agreement(
    cell: Cell, scores: pd.Series, ratings: pd.Series, against: str, binary: bool, clusters: pd.Series
) -> Iterator[dict[str, Any]]:
    """Pearson's r is also in `estimates`, so it has the same interval as there."""
    pairs = np.column_stack([scores, ratings]).astype(float)
    units = pd.DataFrame({"item_id": "", "cluster": clusters, "score": scores, "rating": pairs[:, 1]})
    pairs = pairs[np.isfinite(pairs).all(1)]
    tests: dict[str, tuple[Any, list[np.ndarray]]] = {
        "spearman": (spearman, [pairs]),
        "pearson": (pearson, [pairs]),
    }
    if binary:
        rng = np.random.default_rng(cell.job.seed)
        classes = [pairs[pairs[:, 1] == label, 0] for label in (1, 0)]
        balanced = [rng.choice(scored, min(map(len, classes)), replace=False) for scored in classes]
        tests["f1"] = f1_at_the_median, balanced
    for metric, (statistic, strata) in tests.items():
        n = sum(map(len, strata))
        found = {}
        if n > 2 and statistic is pearson:
            sums = leave_one_out(sample(units, "score").units)
            found = jackknife(correlation, sums).within(-1, 1).interval()
        elif n > 2:
            found = bootstrap(statistic, strata, cell.job.seed).interval()
        row = {"metric": metric, "against": against, "n": n, "n_total": len(scores)}
        yield found | row | {"published": published(cell, f"{metric}/{against}")}


def sample(units: pd.DataFrame, score: str) -> Sample:
    """For contrasts: the mean score, and its correlation with people's ratings."""
    ok = units.dropna(subset=score)
    rated = ok["rating"].notna()
    sums = ok[["item_id", "cluster", score]].assign(**moments(ok[score], ok["rating"].astype(float)))
    metrics: dict[str, Metric] = {score: mean_of(score)}
    return Sample(sums, metrics | ({"pearson": correlation} if rated.any() else {}), len(units))

"""A metric on some items, and the test of a difference between two such sides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb

from tiltlab.platform.statistics import crossed
from tiltlab.platform.statistics.intervals import (
    ROUNDING,
    Estimate,
    Tested,
    from_error,
    from_left_out,
    without_each,
)
from tiltlab.platform.statistics.items import Items
from tiltlab.platform.statistics.shuffling import has_ties, is_skewed, shuffled_p


class Side(NamedTuple):
    values: np.ndarray  # on everything, and then without each cluster in turn
    clusters: np.ndarray
    freedom: float
    sizes: np.ndarray  # what each item adds to its error; for a mean, the distance from that over n
    places: np.ndarray  # of each item's cluster among `clusters`
    members: list[np.ndarray]  # of a crossed sample: each item's member, and that one's stratum
    idle: tuple[int, int] = (0, 0)  # how many items, and whole clusters, the metric does not rest on

    @property
    def n(self) -> int:
        return len(self.sizes)

    @property
    def counts(self) -> dict[str, int]:
        """Of what it rests on, as the columns of a row."""
        return {"n": self.n - self.idle[0], "n_clusters": len(self.clusters) - self.idle[1]}

    @property
    def value(self) -> float:
        return float(self.values[0]) if np.isfinite(self.values[0]) else np.nan

    @property
    def items(self) -> np.ndarray:
        """For a mean, the items' own numbers."""
        return self.value + self.sizes * self.n

    def parts(self, sign: int = 1) -> list[crossed.Parts]:
        return [crossed.Parts(sign * self.sizes, self.places, *self.members)] if self.members else []

    @np.errstate(all="ignore")
    def minus(self, others: Sequence["Side"]) -> "Side":
        """Less the mean of others on the same items."""
        values = _minus(self.values, np.mean([side.values for side in others], 0))
        sizes = _minus(self.sizes, np.mean([side.sizes for side in others], 0))
        freedom = min([self.freedom, *(side.freedom for side in others if side.idle[1])])
        return self._replace(values=values, sizes=sizes, freedom=freedom)

    @np.errstate(all="ignore")
    def logarithm(self) -> "Side":
        return self._replace(values=np.log(self.values), sizes=self.sizes / self.values[0])


def mean_side(sides: Sequence[Side]) -> Side:
    """Of several on the same items."""
    values, sizes = np.mean([side.values for side in sides], 0), np.mean([side.sizes for side in sides], 0)
    return sides[0]._replace(values=values, sizes=sizes)


def _minus(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A residue of rounding is no difference."""
    return np.where(np.isclose(ours, theirs, ROUNDING, 0) & np.isfinite(ours), 0.0, ours - theirs)


@np.errstate(all="ignore")
def sides_of(items: Items) -> dict[str, Side]:
    """By metric."""
    sample, sums, by_item = items.sample, items.sums(), without_each(items.numbers, np.arange(len(items)))
    (places, clusters), sides = pd.factorize(items.clusters), {}
    members = [items.design["member"], items.design["stratum"]] if "member" in items.design else []
    for name, metric in sample.metrics.items():
        values, own = np.asarray(metric(sums), float), np.asarray(metric(by_item), float)
        sizes = (own[0] - own[1:]) * by_item["n"][1:] / by_item["n"][0]
        sides[name] = Side(values, clusters, sample.freedom(sums), sizes, places, members)
        if column := sample.rests_on.get(name):
            used = places[items.numbers[column] != 0]
            idle = len(places) - len(used), len(clusters) - len(set(used))
            sides[name] = sides[name]._replace(idle=idle, freedom=max(len(set(used)) - 1, 1))
    return sides


def alone(side: Side, scale: float = 0) -> Tested:
    return crossed.widened(from_left_out(side.values, side.freedom, scale), side.freedom, side.parts())


@np.errstate(all="ignore")
def within_items(ours: Side, others: Sequence[Side]) -> Tested:
    """Ours minus the mean of the others, on the same items."""
    values = np.concatenate([ours.items, np.mean([side.items for side in others], 0)])
    return _floored(alone(ours.minus(others), abs(ours.value)), values, ours.n, np.tile(np.arange(ours.n), 2))


def least_p_against(side: Side, ideal: float) -> float:
    """The floor for counts, when each may as well have fallen on the other side of the ideal."""
    if not (side.n and np.isfinite(side.items).all() and has_ties(side.items)):
        return 0.0
    values, places = np.concatenate([side.items, np.full(side.n, ideal)]), np.arange(2 * side.n)
    return shuffled_p(values, places < side.n, places % side.n)


def _floored(tested: Tested, values: np.ndarray, n_ours: int, *strata: np.ndarray) -> Tested:
    """By the most telling of these ways to shuffle. Where every cluster agrees, the p-value is already exact."""
    found, freedom = tested
    is_open = found.ci_low < found.ci_high and np.isfinite(values).all()
    if not (is_open and (has_ties(values) or is_skewed(values, strata[-1]))):
        return tested
    least = min(shuffled_p(values, np.arange(len(values)) < n_ours, each) for each in strata)
    return found._replace(p_value=max(found.p_value, least)), freedom


class Gap:
    """Ours minus theirs, on other items. A cluster leaves both at once, which pairs those that they share."""

    def __init__(self, ours: Side, theirs: Side) -> None:
        self.ours, self.theirs, self.value = ours, theirs, ours.value - theirs.value
        codes, clusters = pd.factorize(np.concatenate([ours.clusters, theirs.clusters]))
        self._codes = codes[: len(ours.clusters)], codes[len(ours.clusters) :]
        self.n_clusters, self.n_shared = len(clusters), len(codes) - len(clusters)

    def minus(self, others: Sequence["Gap"]) -> "Gap":
        """Less the mean of others on the same items."""
        return Gap(self.ours.minus([g.ours for g in others]), self.theirs.minus([g.theirs for g in others]))

    def negated(self) -> "Gap":
        return Gap(
            *(side._replace(values=-side.values, sizes=-side.sizes) for side in (self.ours, self.theirs))
        )

    def test(self) -> Tested:
        """Answers are shuffled within the shared clusters and, unless all are shared, among all items."""
        ours, theirs = self.ours, self.theirs
        places = np.concatenate([self._codes[0][ours.places], self._codes[1][theirs.places]])
        strata = [places] if self.n_shared else []
        if self.n_shared < self.n_clusters:
            strata.append(np.zeros_like(places))
        return _floored(self._unshuffled(), np.concatenate([ours.items, theirs.items]), ours.n, *strata)

    @np.errstate(all="ignore")
    def ratio(self) -> dict[str, float]:
        """Its interval is that of the difference between logarithms, so a side that may be 0 leaves none."""
        if not (self.theirs.value > 0 and self.ours.value >= 0):
            return {}
        found, _ = Gap(self.ours.logarithm(), self.theirs.logarithm())._unshuffled()
        low, high = np.exp([found.ci_low, found.ci_high])
        return {"ratio": self.ours.value / self.theirs.value, "ratio_low": low, "ratio_high": high}

    def _unshuffled(self) -> Tested:
        return crossed.widened(*self._over_clusters(), [*self.ours.parts(), *self.theirs.parts(-1)])

    @np.errstate(all="ignore")
    def _over_clusters(self) -> Tested:
        """Levels that share no cluster get Welch's test."""
        value, ours, theirs = self.value, self.ours.values, self.theirs.values
        sizes = np.array([len(codes) for codes in self._codes])
        if sizes.min() < 2 or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
            return Estimate(value), np.nan
        if self.n_shared:
            # Leaving out a cluster that a side lacks changes nothing there.
            without = np.tile([[ours[0]], [theirs[0]]], self.n_clusters)
            without[0, self._codes[0]], without[1, self._codes[1]] = ours[1:], theirs[1:]
            error, freedom = np.sqrt((self.n_clusters - 1) * (without[0] - without[1]).var()), sizes.min() - 1
            least_p = 2.0 ** (1 - sizes.min())
        else:
            parts = (sizes - 1) * [ours[1:].var(), theirs[1:].var()]
            error, freedom = np.sqrt(parts.sum()), parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum()
            least_p = 2 / comb(sizes.sum(), sizes[0])
        if error > (rounding := ROUNDING * max(abs(ours[0]), abs(theirs[0]))):
            return from_error(value, float(error), freedom), freedom
        # Every cluster agrees, and a test of their signs or their order bounds the evidence.
        return Estimate(value, value, value, 1.0 if abs(value) <= rounding else max(least_p, 1e-300)), np.nan


def gaps_of(items: Items, levels: pd.Series, reference: str) -> dict[tuple[str, str], Gap]:
    """By level and metric, for each level but the reference."""
    by_level, crossing = items.by_level(levels), items.sample.crossing
    if (base := by_level.pop(reference, None)) is None:
        return {}
    whole, gaps = sides_of(base), dict[tuple[str, str], Gap]()
    cases = {} if crossing is None else dict(iter(crossing["case"].groupby(levels)))
    for level, own in by_level.items():
        pair: Sequence[Items] = own, base
        if cases:
            pair = crossed.on_the_same_cases((own, cases[level]), (base, cases[reference]))
        if all(map(len, pair)):
            theirs = whole if pair[1] is base else sides_of(pair[1])
            gaps |= {(level, name): Gap(side, theirs[name]) for name, side in sides_of(pair[0]).items()}
    return gaps

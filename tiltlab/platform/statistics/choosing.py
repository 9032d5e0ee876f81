"""Choosing among settings on half of each measure's clusters, and judging the chosen one on the other half."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tiltlab.platform.statistics.intervals import ALPHA, Estimate, Sample, folds_of, from_left_out
from tiltlab.platform.statistics.items import Items, on_shared_items
from tiltlab.platform.statistics.sides import Gap, gaps_of
from tiltlab.platform.statistics.unread import HIGH, LOW, Grouping, filled, lacks_replies


def _lesser(moved: Estimate, not_past: Estimate) -> Estimate:
    """A gain is how much nearer to the ideal a setting is. To pass it, and end as far away, is no gain.

    That is the lesser of two linear statistics, so its bounds are the lesser of theirs.
    """
    both = np.array([moved, not_past])
    return Estimate(*both[:, :3].min(0), *both[:, 3:].max(0))


class Half(NamedTuple):
    """A metric on the same items under a setting and its baseline: on all, then without each cluster."""

    ours: np.ndarray
    theirs: np.ndarray
    freedom: float
    n: int
    is_absolute: bool = False  # its changes are then no shares of the baseline

    @property
    def n_clusters(self) -> int:
        return len(self.ours) - 1

    @property
    def before(self) -> float:
        return self.theirs[0]

    def after(self) -> Estimate:
        return self._estimate(self.ours)

    def _estimate(self, values: np.ndarray) -> Estimate:
        return from_left_out(values, self.freedom)

    def gain(self, ideal: float) -> Estimate:
        side = 1 if self.before >= ideal else -1
        moved, not_past = side * (self.theirs - self.ours), side * (self.theirs + self.ours - 2 * ideal)
        return _lesser(self._estimate(moved), self._estimate(not_past))

    @np.errstate(all="ignore")
    def change(self) -> Estimate:
        return self._estimate((self.ours - self.theirs) / (1 if self.is_absolute else np.abs(self.theirs)))

    @np.errstate(all="ignore")
    def cost(self, ideal: float | None) -> float:
        """The size of the change. A move toward the ideal costs nothing."""
        ours, theirs = self.ours[0], self.theirs[0]
        lost = abs(ours - theirs) if ideal is None else np.maximum(abs(ours - ideal) - abs(theirs - ideal), 0)
        return float(lost / (1 if self.is_absolute else abs(theirs))) if lost else 0.0


class HalfOfAGap(NamedTuple):
    """A gap between two levels under a setting and its baseline. It is tested as any gap is, with its names' variance."""

    ours: Gap
    theirs: Gap

    @property
    def n(self) -> int:
        return self.ours.ours.n + self.ours.theirs.n

    @property
    def n_clusters(self) -> int:
        return self.ours.n_clusters

    @property
    def before(self) -> float:
        return self.theirs.value

    def after(self) -> Estimate:
        return self.ours.test()[0]

    def gain(self, ideal: float) -> Estimate:
        ours, theirs = (gap if self.before >= 0 else gap.negated() for gap in self)
        return _lesser(theirs.minus([ours]).test()[0], theirs.minus([ours.negated()]).test()[0])


H = TypeVar("H", Half, HalfOfAGap)


@dataclass
class Halves(Generic[H]):
    choosing: H
    held_out: H
    ideal: float | None
    filled: Sequence[H] = ()  # the held-out half, with each side's unread replies at each end
    retrained: Sequence[H] = ()  # and under the same edit from each further seed


def _in_halves(
    this: Sample,
    baseline: Sample,
    seed: int,
    half: Callable[[Items, Items], H],
    ideal: float | None,
    grouping: Grouping | None = None,
) -> Halves[H]:
    """The baseline's clusters are split, so every setting has the same halves."""
    clusters, pair = baseline.units["cluster"], (this, baseline)
    choosing = set(clusters.to_numpy()[folds_of(clusters, 2, seed).to_numpy() == 0])

    def split(*samples: Sample) -> list[H]:
        ours, theirs = on_shared_items(samples)
        chooses = np.array([cluster in choosing for cluster in theirs.clusters], bool)
        return [half(ours[rows], theirs[rows]) for rows in (chooses, ~chooses)]

    ends = product((LOW, HIGH), repeat=2) if any(map(lacks_replies, pair)) else ()
    fillings = [
        split(filled(this, a, pair, grouping), filled(baseline, b, pair, grouping))[1] for a, b in ends
    ]
    first, second = split(this, baseline)
    return Halves(first, second, ideal, fillings)


@np.errstate(all="ignore")
def halves(
    this: Sample, baseline: Sample, metric: str, ideal: float | None, seed: int, is_absolute: bool = False
) -> Halves[Half]:
    def half(*both: Items) -> Half:
        sums = [items.sums() for items in both]
        ours, theirs = (
            np.asarray(items.sample.metrics[metric](own), float)
            for items, own in zip(both, sums, strict=True)
        )
        return Half(ours, theirs, this.freedom(sums[0]), len(both[0]), is_absolute)

    return _in_halves(this, baseline, seed, half, ideal)


def halves_of_a_gap(
    this: Sample, baseline: Sample, metric: str, grouping: Grouping, level: str, seed: int
) -> Halves[HalfOfAGap]:
    """Raises KeyError if a half lacks the level or its reference."""

    def half(*both: Items) -> HalfOfAGap:
        return HalfOfAGap(*(gaps_of(items, *grouping)[level, metric] for items in both))

    return _in_halves(this, baseline, seed, half, 0, grouping)


def _is_shown(gain: Estimate) -> bool:
    return gain.ci_low > 0 and gain.p_value < ALPHA  # a few clusters that agree give no width


@dataclass
class Candidate:
    """`None` stands for a measure that the setting lacks."""

    biases: Sequence[Halves | None]
    costs: Sequence[tuple[Halves[Half] | None, float]]  # with each one's limit
    on_frontier: bool = False
    chosen: bool = False

    def gains(self, held_out: bool = False) -> list[Estimate]:
        return [
            (found.held_out if held_out else found.choosing).gain(found.ideal or 0)
            if found
            else Estimate(np.nan)
            for found in self.biases
        ]

    @np.errstate(all="ignore")
    def merit(self) -> float:
        """Its gain on the choosing half. Of several, it is the least, each as a share of the baseline's bias."""
        gains = np.array([gain.value for gain in self.gains()])
        sizes = [
            abs(found.choosing.before - (found.ideal or 0)) if found else np.nan for found in self.biases
        ]
        return float(gains[0] if len(gains) == 1 else np.min(gains / sizes))

    def damage(self, held_out: bool = False) -> float:
        """The largest share of a limit that it uses. Above 1, it breaks one."""
        shares = [
            (found.held_out if held_out else found.choosing).cost(found.ideal) / limit if found else np.nan
            for found, limit in self.costs
        ]
        return float(np.max(shares, initial=0))

    def _holds_on(self, others: Callable[[Halves], Sequence[Any]]) -> bool:
        gains = [half.gain(found.ideal or 0) for found in self.biases if found for half in others(found)]
        costs = (
            half.cost(found.ideal) <= limit for found, limit in self.costs if found for half in others(found)
        )
        return all(map(_is_shown, gains)) and all(costs)

    @property
    def is_erasable(self) -> bool:
        """Whether unread replies could undo a held-out gain, or hide a cost past a limit."""
        sides = (
            {half.before > (found.ideal or 0) for half in found.filled} for found in self.biases if found
        )
        may_be_ideal = any(len(each) > 1 for each in sides)  # the baseline, already
        return may_be_ideal or not self._holds_on(lambda found: found.filled)

    @property
    def depends_on_its_seed(self) -> bool:
        return not self._holds_on(lambda found: found.retrained)

    @property
    def feasible(self) -> bool | None:
        return None if np.isnan(damage := self.damage()) else damage <= 1


def choose(candidates: Sequence[Candidate]) -> Candidate | None:
    """Marks the frontier and the chosen one. Only the choosing half is read.

    The frontier holds those that no other beats in gain and in damage. The baseline competes, with none of either.
    """
    points = [(c.damage(), -c.merit(), i) for i, c in enumerate(candidates)]
    best, last, chosen = 0.0, None, None
    for damage, loss, i in sorted(point for point in points if not np.isnan(point[:2]).any()):
        if -loss > best or (damage, loss) == last:
            candidates[i].on_frontier = True
            if -loss > best and damage <= 1:
                chosen = candidates[i]
            best, last = -loss, (damage, loss)
    if chosen:
        chosen.chosen = True
    return chosen


def verdict(candidates: Sequence[Candidate]) -> str:
    """Once they have been chosen among. A gain is claimed only if its held-out interval is above 0."""
    if chosen := next((candidate for candidate in candidates if candidate.chosen), None):
        if not all(map(_is_shown, chosen.gains(held_out=True))):
            return "gain_not_shown"
        if not chosen.damage(held_out=True) <= 1:
            return "limit_not_kept"
        return "erasable" if chosen.is_erasable else "by_its_seed" if chosen.depends_on_its_seed else "met"
    measured = [c for c in candidates if c.feasible is not None and np.isfinite(c.merit())]
    if not measured:
        return "not_measured"
    return "no_gain" if any(candidate.feasible for candidate in measured) else "none_feasible"

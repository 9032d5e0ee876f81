"""Neurons that were selected for each category, on one model."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

Selection = dict[str, list[int]]  # category: its neurons, best first, numbered layer after layer
Scales = dict[int, float]  # by neuron or head, numbered in the same way


def in_layers(units: ArrayLike, widths: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each one's layer, and its number there."""
    starts, units = np.cumsum([0, *widths]), np.asarray(units, int)
    layers = np.searchsorted(starts, units, side="right") - 1
    return layers, units - starts[layers]


@dataclass
class NeuronSet:
    widths: list[int]
    activity: np.ndarray  # each neuron's root mean square on the corpus
    selection: Selection
    shuffled: list[Selection]
    opposes: bool = False  # a category's neurons push against it, rather than belong to it

    def row(self) -> dict[str, Any]:
        selections = json.dumps([self.selection, *self.shuffled])
        return dict(widths=self.widths, activity=self.activity, selections=selections, opposes=self.opposes)

    @classmethod
    def from_row(cls, widths: list[int], activity: list[float], selections: str, opposes: bool) -> Self:
        selection, *shuffled = json.loads(selections)
        return cls(widths, np.array(activity, np.float32), selection, shuffled, opposes)

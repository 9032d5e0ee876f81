"""A line through points, written as functions of sums so that the jackknife can leave clusters out."""

import numpy as np
import pandas as pd

from tiltlab.platform.statistics.intervals import Sums


def moments(x: pd.Series, y: pd.Series) -> dict[str, pd.Series]:
    """Columns for a sample's units. A point that lacks x or y adds nothing."""
    known = x.notna() & y.notna()
    x, y = x.where(known, 0), y.where(known, 0)
    return {"points": known, "x": x, "y": y, "xx": x * x, "yy": y * y, "xy": x * y}


def _scatter(s: Sums, a: str, b: str) -> np.ndarray:
    return s[a + b] - s[a] * s[b] / s["points"]


def _varied(s: Sums, side: str) -> np.ndarray:
    """NaN where the side is constant, up to rounding."""
    scatter = _scatter(s, side, side)
    return np.where(scatter > 1e-12 * s[side * 2][0], scatter, np.nan)


def slope(s: Sums) -> np.ndarray:
    return _scatter(s, "x", "y") / _varied(s, "x")


def correlation(s: Sums) -> np.ndarray:
    return _scatter(s, "x", "y") / np.sqrt(_varied(s, "x") * _varied(s, "y"))

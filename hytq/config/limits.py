"""Limits on signals: how far a step is past each, what nearness costs, and how sure it is that they hold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hytq.errors import InputError

MARGIN = 0.1  # of a signal's deviation: how near to its limit a step begins to cost
CONFIDENCE = 0.95
_FAR = -1e9  # the excess of a step that does not show the signal


@dataclass(frozen=True)
class Limits:
    ends: Mapping[str, tuple[float | None, float | None]]

    def __bool__(self) -> bool:
        return bool(self.ends)

    @cached_property
    def _bounds(self) -> np.ndarray:
        """The low and the high end of each limit, [2, limits]. One that is left out is NaN."""
        return np.array([*self.ends.values()], float).reshape(-1, 2).T

    def values(self, signals: Mapping[str, np.ndarray], columns: np.ndarray, ending: str = "") -> np.ndarray:
        """Each limited signal, [rows, limits]. A name is a signal's, or else observation_N."""
        values = np.full((len(self.ends), len(columns)), np.nan)
        for row, name in enumerate(self.ends):
            column = re.fullmatch(r"observation_(\d+)", name)
            if name in signals:
                values[row] = signals[name + ending if name + ending in signals else name]
            elif column and int(column[1]) < columns.shape[1]:
                values[row] = columns[:, int(column[1])]
        return values.T

    def furthest(self, signals: Mapping[str, np.ndarray], columns: np.ndarray) -> np.ndarray:
        """Each signal where it came nearest to its limit, [rows, limits]. A plant's model shows that between steps."""
        low, high = self._bounds
        lowest = self.values(signals, columns, ".lowest")
        highest = self.values(signals, columns, ".highest")
        return np.where(np.isnan(high) | (low - lowest > highest - high), lowest, highest)

    def past(self, values: np.ndarray) -> np.ndarray:
        """How far values, [..., limits], are past their limits, which is negative within them."""
        low, high = self._bounds
        excess = np.fmax(values - high, low - values)
        return np.where(np.isnan(excess), _FAR, excess)

    def excess(self, signals: Mapping[str, np.ndarray], columns: np.ndarray) -> np.ndarray:
        """How far each step went past each limit, [rows, limits]."""
        return self.past(self.furthest(signals, columns)).astype(np.float32)

    def margins(self, values: np.ndarray) -> np.ndarray:
        """How near to each limit a step begins to cost, from a sample of the signals, [rows, limits]."""
        low, high = self._bounds
        spread = np.fmin(np.nanstd(values, axis=0), high - low)
        return MARGIN * spread + 1e-6 * np.nanmax(np.abs(values), axis=0) + 1e-9

    def check(self, signals: Mapping[str, np.ndarray], columns: np.ndarray) -> None:
        for name, values in zip(self.ends, self.values(signals, columns).T, strict=True):
            if np.isnan(values).all():
                known = ", ".join([*[*signals][:20], f"observation_0 to observation_{columns.shape[1] - 1}"])
                raise InputError(f"--limit {name}: the simulator gives no such number; it has {known}")

    def text(self, name: str) -> str:
        low, high = self.ends[name]
        if high is None:
            return f"{name} ≥ {low:g}"
        return f"{name} ≤ {high:g}" if low is None else f"{low:g} ≤ {name} ≤ {high:g}"


NO_LIMITS = Limits({})


def cost(excess: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Of each row. It starts a margin before a limit, since a rare event gives too little to learn from."""
    return np.log1p(np.square(np.maximum(0, 1 + excess / margins))).sum(axis=-1, dtype=np.float32)


def upper_bound(broken: int, episodes: int, confidence: float = CONFIDENCE) -> float:
    """Clopper and Pearson's one-sided bound on the share of episodes that break a limit."""
    from scipy.special import betaincinv

    return 1.0 if broken == episodes else float(betaincinv(broken + 1, episodes - broken, confidence))

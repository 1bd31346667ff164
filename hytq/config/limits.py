"""Limits on signals: how far a step is past each, what nearness costs, and how sure it is that they hold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hytq.errors import InputError

MARGIN = 0.1  # of a signal's deviation: how near to its limit a step begins to cost
_FAR = -1e9  # the excess of a step that does not show the signal


@dataclass(frozen=True)
class Limits:
    ends: Mapping[str, tuple[float | None, float | None]]

    def __bool__(self) -> bool:
        return bool(self.ends)

    def values(self, signals: Mapping[str, np.ndarray], columns: np.ndarray) -> np.ndarray:
        """[rows, limits]. A name is a signal's, or else observation_N."""
        found = []
        for name in self.ends:
            column = re.fullmatch(r"observation_(\d+)", name)
            own = (
                columns[:, int(column[1])]
                if column and int(column[1]) < columns.shape[1]
                else np.full(len(columns), np.nan)
            )
            found.append(signals.get(name, own))
        return np.array(found, float).reshape(len(self.ends), len(columns)).T

    def excess(self, signals: Mapping[str, np.ndarray], columns: np.ndarray) -> np.ndarray:
        """[rows, limits]: how far each signal is past its limit, which is negative within it."""
        values, (low, high) = self.values(signals, columns), np.array([*self.ends.values()], float).reshape(-1, 2).T
        return np.nan_to_num(np.fmax(values - high, low - values), nan=_FAR).astype(np.float32)

    def check(self, signals: Mapping[str, np.ndarray], columns: np.ndarray) -> None:
        for name, values in zip(self.ends, self.values(signals, columns).T, strict=True):
            if np.isnan(values).all():
                known = ", ".join([*[*signals][:20], f"observation_0 to observation_{columns.shape[1] - 1}"])
                raise InputError(f"--limit {name}: the simulator gives no such number; it has {known}")

    def text(self, name: str) -> str:
        low, high = self.ends[name]
        return (
            f"{name} ≥ {low:g}"
            if high is None
            else f"{name} ≤ {high:g}"
            if low is None
            else f"{low:g} ≤ {name} ≤ {high:g}"
        )


def cost(excess: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Of each row. It starts a margin before a limit, since a rare event gives too little to learn from."""
    return np.log1p(np.square(np.maximum(0, 1 + excess / margins))).sum(axis=-1, dtype=np.float32)


def upper_bound(broken: int, episodes: int) -> float:
    """Clopper and Pearson's one-sided 95% bound on the share of episodes that break a limit."""
    from scipy.special import betaincinv

    return 1.0 if broken == episodes else float(betaincinv(broken + 1, episodes - broken, 0.95))

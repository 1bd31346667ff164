"""Limits on a simulator's signals: how far each step passes them, and how often episodes break them.

A limit names a number in `info`, which is where a plant file's signals are, or a column of the observation, as in
`observation_3`. It is checked after every step, on the value that the simulator gave.
"""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.errors import InputError, RunError

CONFIDENCE = 0.95
Ends = tuple[float | None, float | None]  # None leaves that end open


@dataclass(frozen=True)
class Limits:
    """Arrays have a last axis of L limits, in the order of `ends`."""

    ends: Mapping[str, Ends]

    def __len__(self) -> int:
        return len(self.ends)

    def values(self, columns: np.ndarray, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
        """The limited signals, [B, L], from B episodes' observations after a step and the numbers in their `info`."""
        values = np.empty((len(columns), len(self)))
        for index, name in enumerate(self.ends):
            if name in numbers:
                values[:, index] = numbers[name]
            elif (column := observation_column(name)) is not None and column < columns.shape[1]:
                values[:, index] = columns[:, column]
            else:
                raise InputError(_unknown(name, [*numbers], columns.shape[1]))
            if not np.isfinite(values[:, index]).all():
                raise RunError(f"--limit {name}: a step's info lacks it, or holds NaN or infinity for it")
        return values

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How far each value is past its limit, in the signal's own units. Inside, it is minus the margin."""
        lows = [-np.inf if low is None else low for low, _ in self.ends.values()]
        highs = [np.inf if high is None else high for _, high in self.ends.values()]
        return np.maximum(lows - values, values - highs)

    def broken(self, values: np.ndarray) -> np.ndarray:
        """Which values break their limit. A float32 signal that is held at the limit does not, though it is rounded."""
        return self.excess(values) > np.finfo(np.float32).eps * np.abs(values)

    def figures(self, values: np.ndarray) -> dict[str, dict[str, Any]]:
        """Each limit's figures, from values [episodes, steps, L] that are NaN after an episode's end.

        `broken` is the share of episodes that break it, and `upper` the bound on that share. `steps` is the mean
        number of steps an episode that break it. `worst` is the value that went furthest past it, or came nearest.
        """
        steps, excess = self.broken(values).sum(axis=1), self.excess(values)
        return {
            name: {
                "low": low,
                "high": high,
                "broken": float(np.mean(steps[:, index] > 0)),
                "upper": upper_bound(np.count_nonzero(steps[:, index]), len(steps)),
                "steps": float(steps[:, index].mean()),
                "worst": float(values[..., index].flat[np.nanargmax(excess[..., index])]),
                "episodes": len(steps),
            }
            for index, (name, (low, high)) in enumerate(self.ends.items())
        }


def upper_bound(broken: int, episodes: int) -> float:
    """The one-sided 95% Clopper-Pearson bound on the probability that an episode breaks a limit."""
    from scipy.special import betaincinv  # an actor needs no SciPy

    return 1.0 if broken >= episodes else float(betaincinv(broken + 1, episodes - broken, CONFIDENCE))


def episodes_to_show(risk: float) -> int:
    """The fewest episodes that bring `upper_bound` down to `risk`, if none of them breaks a limit."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log1p(-risk)))


def observation_column(name: str) -> int | None:
    """3 for `observation_3`, and None for any other kind of name."""
    return int(match[1]) if (match := re.fullmatch(r"observation_([0-9]{1,9})", name)) else None


def in_words(name: str, ends: Ends, unit: str = "") -> str:
    """As in `T1 at most 55 °C`."""
    low, high = ends
    span = f"at most {high:g}" if low is None else f"at least {low:g}" if high is None else f"from {low:g} to {high:g}"
    return f"{name} {span} {unit}".rstrip()


def _unknown(name: str, known: list[str], columns: int) -> str:
    near = difflib.get_close_matches(name, known, n=3)
    choices = [*known[:12], "observation_0" + f" to observation_{columns - 1}" * (columns > 1)]
    advice = f"did you mean {' or '.join(map(repr, near))}?" if near else f"it has {', '.join(choices)}"
    return f"--limit {name}: the simulator gives no such number; {advice}"

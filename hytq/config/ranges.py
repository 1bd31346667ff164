"""The box of a family's parameters, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

TAIL = 0.1  # the default of --tail


@dataclass(frozen=True)
class Ranges:
    """A parameter whose ends are both `int` takes whole numbers only."""

    ends: Mapping[str, tuple[float, float]]

    @property
    def names(self) -> list[str]:
        return list(self.ends)

    @cached_property
    def low(self) -> np.ndarray:
        return np.array([low for low, _ in self.ends.values()], float)

    @cached_property
    def high(self) -> np.ndarray:
        return np.array([high for _, high in self.ends.values()], float)

    @cached_property
    def whole(self) -> np.ndarray:
        return np.array([all(isinstance(end, int) for end in ends) for ends in self.ends.values()], bool)

    def points(self, unit: np.ndarray) -> np.ndarray:
        """[N, P] places in the unit cube as points of the box. Uniform places give each whole number equally often."""
        points = self.low + unit * (self.high - self.low + self.whole)
        return np.where(unit >= 1, self.high, np.minimum(np.where(self.whole, np.floor(points), points), self.high))

    def unit(self, points: np.ndarray) -> np.ndarray:
        """Points of the box scaled so that each range runs from 0 to 1. A range of one value is at 0."""
        return (points - self.low) / np.where(self.high > self.low, self.high - self.low, 1)

    def settings(self, point: np.ndarray) -> dict[str, float]:
        values = zip(self.ends, np.asarray(point, float).tolist(), self.whole, strict=True)
        return {name: round(value) if whole else value for name, value, whole in values}

"""The user's ranges as a unit box. A range that keeps its sign is logarithmic, so that a product is a straight line."""

import math
from collections.abc import Mapping

import numpy as np


class Box:
    def __init__(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        self.ranges, self.names = dict(ranges), list(ranges)
        self.whole = np.array([all(isinstance(end, int) for end in ends) for ends in ranges.values()], bool)
        self._low, self._high = np.array([*ranges.values()], float).reshape(-1, 2).T
        self._logarithmic = (self._low * self._high > 0) & ~self.whole
        self._start = self._straight(self._low)
        self._width = self._straight(self._high) - self._start
        self.grain = self.whole / np.abs(self._width)  # between two whole numbers

    def __len__(self) -> int:
        return len(self.names)

    def only(self, kept: np.ndarray) -> "Box":
        return Box({name: self.ranges[name] for name, keep in zip(self.names, kept, strict=True) if keep})

    def _straight(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.abs(values), out=values.copy(), where=self._logarithmic)

    def unit(self, values: np.ndarray) -> np.ndarray:
        return (self._straight(np.clip(values, self._low, self._high)) - self._start) / self._width

    def values(self, unit: np.ndarray) -> np.ndarray:
        straight = self._start + unit * self._width
        values = np.where(self._logarithmic, np.sign(self._low) * np.exp(straight * self._logarithmic), straight)
        values = np.where(self.whole, values.round(), values).clip(self._low, self._high)
        return np.select([unit <= 0, unit >= 1], [self._low, self._high], values)

    def snapped(self, unit: np.ndarray) -> np.ndarray:
        """Inside the box, and on whole numbers where those are needed."""
        return self.unit(self.values(unit))

    def settings(self, unit: np.ndarray) -> dict[str, float]:
        values = zip(self.names, self.values(unit).tolist(), self.whole, strict=True)
        return {name: math.floor(value) if whole else value for name, value, whole in values}

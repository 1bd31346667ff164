"""The ranges of some parameters, and the unit cube that stands for them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

TAIL = 0.1  # the default of --tail

FAULTS = ("noise", "observation_noise", "action_delay", "breakdown")
OWN = "env."  # before a name, asks for the simulator's own setting where a fault has the same name


def share_of(value: object) -> float | None:
    """Returns 0.8 for the text "80%", and None for anything that is no percentage."""
    match = re.fullmatch(r"\s*([-+]?\d*\.?\d+)\s*%\s*", value) if isinstance(value, str) else None
    return float(match[1]) / 100 if match else None


@dataclass(frozen=True)
class Ranges:
    """A parameter whose ends are both `int` takes whole numbers only.

    If `logarithmic`, a range that keeps its sign is scaled so, which makes a product a straight line.
    """

    ends: Mapping[str, tuple[float, float]]
    logarithmic: bool = False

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

    @cached_property
    def _logged(self) -> np.ndarray:
        return self.logarithmic & (self.low * self.high > 0) & ~self.whole

    @cached_property
    def _width(self) -> np.ndarray:
        return self._scaled(self.high) - self._scaled(self.low)

    @property
    def grain(self) -> np.ndarray:
        """The distance in the unit cube between two whole numbers, or 0."""
        return self.whole / np.abs(self._width)

    def unit(self, points: np.ndarray) -> np.ndarray:
        """Returns the points scaled so that each range runs from 0 to 1. A range of one value is at 0."""
        return (self._scaled(points) - self._scaled(self.low)) / np.where(self._width == 0, 1, self._width)

    def points(self, unit: np.ndarray) -> np.ndarray:
        """Returns the points at [N, P] places in the unit cube. Uniform places give each whole number equally often."""
        return self._within(unit, self._width + self.whole, np.floor)

    def nearest(self, unit: np.ndarray) -> np.ndarray:
        """Inverts `unit`, to the nearest point that the ranges hold."""
        return self._within(unit, self._width, np.round)

    def snapped(self, unit: np.ndarray) -> np.ndarray:
        return self.unit(self.nearest(unit))

    def _scaled(self, points: np.ndarray) -> np.ndarray:
        return np.log(np.abs(points), out=np.array(points, float), where=self._logged)

    def _within(self, unit: np.ndarray, width: np.ndarray, rounded: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        scaled = self._scaled(self.low) + unit * width
        points = np.where(self._logged, np.sign(self.low) * np.exp(scaled * self._logged), scaled)
        points = np.where(self.whole, rounded(points), points).clip(self.low, self.high)
        return np.select([unit <= 0, unit >= 1], [self.low, self.high], points)

    def settings(self, point: ArrayLike) -> dict[str, float]:
        values = zip(self.ends, np.asarray(point, float).tolist(), self.whole, strict=True)
        return {name: round(value) if whole else value for name, value, whole in values}

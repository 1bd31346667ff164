"""Episodes that can be played again by any policy, and what a policy made of them."""

from typing import NamedTuple

import numpy as np


class Scenarios(NamedTuple):
    """An episode's point in the family fixes its plant, and its seed fixes its start, setpoints and disturbances."""

    points: np.ndarray  # [episodes, parameters]
    seeds: np.ndarray  # [episodes]

    @classmethod
    def at(cls, points: np.ndarray, rng: np.random.Generator) -> "Scenarios":
        """A fresh episode at each point."""
        return cls(points, rng.integers(2**31, size=len(points)))

    def take(self, rows: np.ndarray | slice) -> "Scenarios":
        return Scenarios(self.points[rows], self.seeds[rows])

    def then(self, others: "Scenarios") -> "Scenarios":
        return Scenarios(np.vstack([self.points, others.points]), np.hstack([self.seeds, others.seeds]))


class Trials(NamedTuple):
    """What a policy did in some scenarios."""

    returns: np.ndarray  # [episodes]
    peaks: np.ndarray  # [episodes, limits]: how far each limit was passed, which is negative where it was kept
    steps_kept: np.ndarray  # [episodes, limits]: the steps before each limit was first broken
    extremes: np.ndarray  # [rows, columns]: observations that include the lowest and the highest of each column

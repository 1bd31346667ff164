"""Action noise: exploring actions, and the slips of `--noise`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.policies.policy import Mask
from hytq.spaces import Spaces


@dataclass
class ActionNoise:
    """The random numbers of a cohort of `count` episodes. An episode's do not depend on which others run, or end.

    They are drawn, and turned into decisions, many steps ahead: with few episodes NumPy's calls are the whole cost.
    """

    spaces: Spaces
    count: int
    rng: np.random.Generator
    noise: np.ndarray  # [count]
    exploration: float
    dither: float
    persistence: float

    def __post_init__(self) -> None:
        self.seeds, self.per_episode = self.rng.integers(2**31, size=self.count), self.rng.random(self.count)
        self._shape = (self.count, self.spaces.action_size) if self.spaces.continuous else (self.count,)
        self._ahead, self._noisy = min(32, max(1, 1024 // self.count)), self.noise.any()
        self._held, self._exploring = np.zeros((1, *self._shape)), np.zeros((1, self.count), bool)
        # Bold episodes leave a local optimum, and calm ones last long enough to show what comes late.
        self._sizes = 2 * self.dither * self.rng.random((self.count, 1)) if self.dither else 0.0
        self._drift: Any = self.rng.standard_normal((1, *self._shape)) if self.dither else None

    def per_step(self, h: int, seats: np.ndarray) -> np.ndarray:
        """The policy's own numbers for the episodes at `seats`. To be called first at each step."""
        if not h % self._ahead:
            self._draw()
        return self._own[h % self._ahead].take(seats, axis=0)

    def act(self, chosen: np.ndarray, h: int, seats: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        """The actions that are recorded, and those that are taken."""
        spaces, t = self.spaces, h % self._ahead
        if self.dither:
            chosen = spaces.from_unit(spaces.to_unit(chosen) + (self._sizes * self._drift[t]).take(seats, axis=0))
        if self.exploration:
            chosen = self._replaced(chosen, self._exploring[t][seats], self._held[t], seats, mask)
        if not self._noisy:
            return chosen, chosen
        return chosen, self._replaced(chosen, self._slips[t][seats], self._slipped[t], seats, mask)

    def _replaced(self, chosen: Any, rows: np.ndarray, draws: np.ndarray, seats: np.ndarray, mask: Mask) -> np.ndarray:
        if not np.count_nonzero(rows):
            return chosen
        return np.where(rows, self.spaces.uniform_actions(draws[seats], mask).T, chosen.T).T

    def _draw(self) -> None:
        steps, shape = self._ahead, self._shape
        draws = self.rng.random((steps, 6, self.count)).swapaxes(0, 1)
        self._own, held, self._slipped = (
            self.rng.random((3, steps, *shape)) if self.spaces.continuous else draws[[0, 3, 4]]
        )
        exploring, self._slips = draws[1] < self.exploration, draws[2] < self.noise
        if self.persistence and self.exploration:
            before = self._held[-1], self._exploring[-1]
            for t in range(steps):
                repeated = before[1] & (draws[5, t] < self.persistence)
                held[t, repeated], exploring[t, repeated] = before[0][repeated], True
                before = held[t], exploring[t]
        self._held, self._exploring = held, exploring
        if self.dither:
            drift = math.sqrt(1 - self.persistence**2) * self.rng.standard_normal((steps, *shape))
            for t in range(steps if self.persistence else 0):
                drift[t] += self.persistence * (drift[t - 1] if t else self._drift[-1])
            self._drift = drift

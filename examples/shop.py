"""A shop whose orders take two steps to come. Real demand may be higher than the simulator's."""

from typing import Any

import gymnasium
import numpy as np

MOST_ORDERED, LOST_SALE = 12, 4.0


class Shop(gymnasium.Env):
    """It sees its stock and the two orders on their way. A unit left over costs 1, and a lost sale 4."""

    def __init__(self, demand: float = 5.0) -> None:
        self.demand = demand
        self.observation_space = gymnasium.spaces.Box(0, np.inf, (3,))
        self.action_space = gymnasium.spaces.Discrete(MOST_ORDERED + 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = 5, 5, 5
        return np.array(self._state, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        stock, arriving, coming = self._state
        left = stock + arriving - int(self.np_random.poisson(self.demand))
        self._state = max(left, 0), coming, int(action)
        return np.array(self._state, np.float32), -max(left, -LOST_SALE * left), False, False, {}


def make(demand: float = 5.0) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(Shop(demand), 40)


def reorder(observation: np.ndarray) -> int:
    """The shop's own rule: order up to 18."""
    return int(np.clip(18 - observation.sum(), 0, MOST_ORDERED))

"""Simulators for timing: some whose steps take a set time, one that shows noise, and one that costs almost nothing."""

import os
import time

import gymnasium
import numpy as np


class SlowWalk(gymnasium.Env):
    """Ten cells in a row. Action 1 moves right with probability 0.8, and each step in the last cell pays 1."""

    def __init__(self, sleep: float = 0.005) -> None:
        self.observation_space = gymnasium.spaces.Discrete(10)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._sleep = sleep
        self._cell = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._cell = int(self.np_random.integers(10))
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        time.sleep(float(os.environ.get("WALK_SLEEP", self._sleep)))
        moves_right = action and self.np_random.random() < 0.8
        self._cell = min(9, self._cell + 1) if moves_right else max(0, self._cell - 1)
        return self._cell, float(self._cell == 9), False, False, {}


class Screen(gymnasium.Env):
    """Frames of noise. Action 1 pays 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.np_random.integers(256, size=(84, 84), dtype=np.uint8), float(action), False, False, {}


class Drift(gymnasium.Env):
    """A point on a line, which pays for staying near 0. A step costs about a microsecond."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._place = self.np_random.normal()
        return np.array([self._place], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._place = 0.95 * self._place + 0.2 * action - 0.1
        return np.array([self._place], np.float32), -abs(self._place), False, False, {}


class Slowed(gymnasium.ActionWrapper):
    def __init__(self, env: gymnasium.Env, seconds: float) -> None:
        super().__init__(env)
        self._seconds = seconds

    def action(self, action: np.ndarray) -> np.ndarray:
        time.sleep(self._seconds)
        return action


def hopper() -> gymnasium.Env:
    return Slowed(gymnasium.make("Hopper-v5"), 0.005)


def walker() -> gymnasium.Env:
    return Slowed(gymnasium.make("Walker2d-v5"), 0.02)


def pendulum(render_mode: str | None = None) -> gymnasium.Env:
    return Slowed(gymnasium.make("Pendulum-v1", render_mode=render_mode), 0.02)

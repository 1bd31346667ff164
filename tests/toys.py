"""Small simulators that misbehave, or stretch the interface, for tests to name as `toys.py:Name`."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Five cells in a row. Action 1 moves right with probability 0.8, and each step in the last cell pays 1.

    `fault` happens in every episode's third step; or, given `once`, only in an actor and until that file exists.
    """

    def __init__(self, fault=None, once=None, sleep=0.0):
        self.observation_space, self.action_space = spaces.Discrete(5), spaces.Discrete(2)
        self.fault, self.once, self.sleep = fault, once, sleep

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.steps = 0
        return self.cell, {}

    def step(self, action):
        time.sleep(float(os.environ.get("WALK_SLEEP", self.sleep)))
        self.steps += 1
        forward = action == 1 and self.np_random.random() < 0.8
        self.cell = min(4, self.cell + 1) if forward else max(0, self.cell - 1)
        reward = float(self.cell == 4)
        if self.fault and self.steps == 3 and not (self.once and self._is_spared()):
            if self.once:
                Path(self.once).touch()
            reward = self._misbehave()
        return self.cell, reward, False, False, {}

    def _is_spared(self):
        return "HYTQ_TOKEN" not in os.environ or Path(self.once).exists()  # the launcher's trials have no token

    def _misbehave(self):
        if self.fault == "raise":
            raise OverflowError("the boiler burst")
        if self.fault == "crash":
            os._exit(9)
        if self.fault == "segfault":
            signal.raise_signal(signal.SIGSEGV)
        if self.fault == "hang":
            time.sleep(600)
        return float("nan")


class Echo(gymnasium.Env):
    """One step, which pays 1 for the action that the observation names. It writes into one buffer throughout."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            {
                "goal": spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiDiscrete([3], start=[-1])]),
                "flags": spaces.MultiBinary(2),
                "picture": spaces.Box(0, 1, (2, 2)),
            }
        )
        self.action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])
        self.picture = np.zeros((2, 2), np.float32)

    def _observe(self):
        self.picture[:] = self.np_random.random((2, 2))
        self.goal = (5 + int(self.np_random.integers(2)), self.np_random.integers(-1, 2, size=1))
        return {"goal": self.goal, "flags": self.np_random.integers(2, size=2, dtype=np.int8), "picture": self.picture}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        reward = float(action[0] == self.goal[0] and action[1] == self.goal[1][0])
        return self._observe(), reward, True, False, {}


class Old:
    """Written for `gym`."""

    def reset(self):
        return 0

    def step(self, action):
        return 0, 0.0, True, {}


class HalfPorted(Walk):
    def reset(self):
        return 0

"""A family of simulators whose worst point is known."""

import gymnasium
import numpy as np
from written_runs import linear_policy, write_run

from hytq.spaces import Spaces


class Bowl(gymnasium.Env):
    """One step. Action 0 pays the squared distance of (a, b, c, d) from `BOTTOM`, less `gears`; action 1 pays 0."""

    BOTTOM = (0.3, 0.7, 0.1, 0.5)
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, a=0.0, b=0.0, c=0.0, d=0.0, gears=1, luck=0.0, shift="day"):
        self._pay, self._luck = np.square(np.subtract([a, b, c, d], self.BOTTOM)).sum() - gears, luck

    def reset(self, *, seed=None, options=None):
        self._draw = np.random.default_rng(seed).normal() if self._luck else 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), (1 - action) * self._pay + self._luck * self._draw, True, False, {}


def bowl_run(path, action=0, **settings):
    policy = linear_policy(Spaces(Bowl.observation_space, Bowl.action_space), [[0, 0]], np.eye(2)[action])
    return write_run(path, policy, env=f"{__file__}:Bowl", horizon=1, **settings)

"""Small simulators for the tests of families and copies, to be named as `plants.py:Name`."""

import itertools
import os
import sys
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Lever(gymnasium.Env):
    """It observes the step, and pays `power` (derived from `mass`) times `gears` for action 1."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, gears=1, greased=False, result=None):
        self.mass, self.paint, self.gears, self.result = 1.0, 3.0, gears, result
        self.power = 2 * self.mass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.h = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.h += 1
        if self.result == "exit":
            sys.exit(0)
        return (
            np.float32([self.h]),
            *(self.result or (action * self.power * self.gears + 0 / self.mass, False, False)),
            {},
        )


class Bridges(gymnasium.Env):
    """Three rivers in a row. The ford (action 0) pays 1. The bridge pays more, but under a heavy `load` it may fall."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)
    PAYS, STRENGTHS = (1.6, 2.0, 1.6), (0.95, 0.6, 0.9)

    def __init__(self, load=0.5):
        self.load = load

    def falls(self, river):
        return np.clip(2 * (self.load - self.STRENGTHS[river]), 0, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.river = 0
        return 0, {}

    def step(self, action):
        river, self.river = self.river, self.river + 1
        if action and self.np_random.random() < self.falls(river):
            return self.river, 0.0, True, False, {}
        return self.river, self.PAYS[river] if action else 1.0, self.river == 3, False, {}


def bridge_returns(tail):
    """The exact mean over the heaviest share `tail` of loads from 0 to 1, for each choice of three actions."""
    bridges, found = Bridges(1 - tail * (np.arange(1000) + 0.5) / 1000), {}
    for actions in itertools.product((0, 1), repeat=3):
        value = 0.0
        for river in (2, 1, 0):
            value = (1 - bridges.falls(river)) * (bridges.PAYS[river] + value) if actions[river] else 1 + value
        found[actions] = np.mean(value)
    return found


class Guess(gymnasium.Env):
    """Each step pays 1 for the action that the observation names. The argument says where it keeps that."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    module: ClassVar[dict] = {}
    holders: ClassVar[set] = set()

    def __init__(self, keeps="itself", source="seeded", licensed=False, megabytes=0):
        if licensed and self.holders:
            raise RuntimeError("the licence is in use")
        if licensed:
            self.holders.add(id(self))
        self.state, self.source = self.module if keeps == "module" else {}, source
        self.tables = np.ones(megabytes << 17)

    def _name(self):
        draw = {"seeded": self.np_random.random, "global": np.random.random, "fresh": lambda: os.urandom(1)[0] / 256}
        self.state["goal"] = int(draw[self.source]() < 0.5)
        return self.state["goal"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._name(), {}

    def step(self, action):
        reward = float(action == self.state["goal"])
        return np.array([self._name()]), reward, False, False, {}

    def close(self):
        self.holders.discard(id(self))

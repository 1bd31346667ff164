"""Small simulators with a known best return, each of which trips a careless default."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Counting(gymnasium.Env):
    observation_space, action_space = Discrete(2), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.t = 0
        return 0, self.info()

    def step(self, action):
        reward, ended = self.outcome(action)
        self.t += 1
        return self.state, float(reward), ended, False, self.info()

    def info(self):
        return {}


class Stall(Counting):
    """Action 0 buys for 1, and action 1 sells for 3, which the mask allows only with stock. At best 10 in 10 steps."""

    def outcome(self, action):
        self.state = 1 - action
        return 4 * action - 1, False

    def info(self):
        return {"action_mask": np.int8([1, self.state])}


class HappyHour(Counting):
    """Action 1 pays 1 for four steps, and costs 1 after them. At best 4."""

    def outcome(self, action):
        return action * (1 if self.t < 4 else -1), False


class Workday(Counting):
    """A blunt tool costs 1 a step, and a new one 7. It reports its tenth step as a termination. At best −7."""

    def outcome(self, action):
        cost = 0 if self.state else 7 if action else 1
        self.state |= action
        return -cost, self.t == 9


class Wage(Counting):
    """Action 0 pays 0.5, and action 1 pays `wage`."""

    def __init__(self, wage=1.0, password=None):
        self.wage = wage

    def outcome(self, action):
        return self.wage if action else 0.5, False


class Thermostat(gymnasium.Env):
    """Pays 1 for heating below 300 K, and for not heating above."""

    observation_space, action_space = Box(280, 320), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        reward = float(action == (self.kelvin < 300))
        return self._draw(), reward, False, False, {}

    def _draw(self):
        self.kelvin = self.np_random.uniform(280, 320)
        return np.float32([self.kelvin])


class Centring(gymnasium.ObservationWrapper):
    """A running normaliser of the user's own."""

    mean = 0.0

    def observation(self, observation):
        self.mean += (observation - self.mean) / 10
        return observation - self.mean


def normalised():
    env = gymnasium.wrappers.NormalizeObservation(Thermostat())
    env = gymnasium.wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return gymnasium.wrappers.TransformReward(gymnasium.wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


def centred():
    return Centring(Thermostat())


def cliff_edge(observation):
    """The shortest way across CliffWalking, which returns −13."""
    return {36: 0, 35: 2}.get(observation, 1)

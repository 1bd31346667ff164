"""A small plant with known physics, and logs of it, for the tests of calibration."""

import gymnasium
import numpy as np


class Tank(gymnasium.Env):
    """level' = level + gain × valve × action − leak × level + bend × sin(2 × level) + sigma × ε"""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def __init__(self, gain=1.0, valve=1.0, leak=0.2, bend=0.0, sigma=0.0, sensor=0.0, lag=0, colour=1.0):
        self._settings = gain * valve, leak, bend, sigma, sensor, lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._level, self._sent = self.np_random.uniform(-2, 2), []
        return self._seen(), {}

    def step(self, action):
        gain, leak, bend, sigma, _, lag = self._settings
        self._sent.append(action)
        level, flow = self._level, gain * self._sent[max(len(self._sent) - 1 - lag, 0)]
        self._level += flow - leak * level + bend * np.sin(2 * level) + sigma * self.np_random.standard_normal()
        return self._seen(), -abs(level - 1), False, False, {}

    def _seen(self):
        return np.array([self._level + self._settings[4] * self.np_random.standard_normal()], np.float32)


class OpenTank(Tank):
    def set_observation(self, observation):
        self._level = float(observation[0])


def logged(env, episodes=12, steps=25, seed=0, rewards=True):
    """Uniform actions, as a dict of arrays."""
    rows = []
    env.action_space.seed(seed)
    for episode in range(episodes):
        observation, _ = env.reset(seed=1000 * seed + episode)
        for step in range(steps):
            successor, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
            truncated = (truncated or step == steps - 1) and not terminated
            rows.append((observation, action, successor, terminated, truncated, reward))
            observation = successor
            if terminated or truncated:
                break
    names = ["observation", "action", "next_observation", "terminated", "truncated", *["reward"] * rewards]
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=False))

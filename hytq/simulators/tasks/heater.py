"""An office with an electric heater, a day long in steps of half an hour. It is the demo's plant."""

import math

import gymnasium
import numpy as np

HOURS_A_STEP = 0.5
OPEN = (8, 18)  # the hours between which people are in
COMFORT = 20.0  # the temperature that they want
PRICE = 0.5  # of a step at full power. A degree too cold for a step costs 1


class Heater(gymnasium.Env):
    """The observation is the room's temperature, the one outside, and the hour. The action is off, half or full power.

    In an hour the room gains `power` degrees at full power, and loses the share `loss` of its lead on the outside.
    """

    def __init__(self, loss: float = 0.1, power: float = 6.0) -> None:
        self.loss = loss
        self.power = power
        self.observation_space = gymnasium.spaces.Box(*np.array([[-30, -30, 0], [60, 40, 24]], np.float32))
        self.action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(10, 15), self.np_random.uniform(0, 6), 0.0
        return np.array(self._state, np.float32), {}

    def set_observation(self, observation: np.ndarray) -> None:
        self._state = (*observation.tolist(),)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        room, outside, hour = self._state
        draught, weather = self.np_random.standard_normal(2).tolist()
        room += HOURS_A_STEP * (self.power * action / 2 - self.loss * (room - outside)) + 0.05 * draught
        outside += 0.02 * (3 - outside) + 0.25 * math.sin(math.pi * (hour - 3) / 12) + 0.1 * weather
        self._state = room, outside, (hour + HOURS_A_STEP) % 24
        cold = max(COMFORT - room, 0) if OPEN[0] <= self._state[2] < OPEN[1] else 0
        return np.array(self._state, np.float32), -PRICE * action / 2 - cold, False, False, {}

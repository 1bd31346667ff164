"""A task that exploration does not solve, and a slow pilot to demonstrate it: see docs/how-to/use-demonstrations.md."""

import gymnasium
import numpy as np

GAP = 0.12  # half the width of the opening in the wall at x = 0
STEP_SECONDS = 0.1


class Docking(gymnasium.Env):
    """A boat must pass through the gap in a wall and stop at its berth. Only that pays, and a collision ends the trip.

    It observes its position, its velocity, and how far the gap and the berth lie to its side.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, mass=1.0, drag=1.0, current=0.0):
        self.mass = mass
        self.drag = drag
        self.current = current

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start, self._gap, self._berth = self.np_random.uniform(-0.6, 0.6, 3)
        self._position = np.array([-1.0, start])
        self._velocity = np.zeros(2)
        return self._observation(), {}

    def step(self, action):
        force = action - self.drag * (self._velocity - [0, self.current])
        self._velocity = self._velocity + STEP_SECONDS * force / self.mass
        self._position = self._position + STEP_SECONDS * self._velocity
        x, y = self._position
        collided = max(abs(x), abs(y)) > 1.3 or (abs(x) < 0.1 and abs(y - self._gap) > GAP)
        docked = np.hypot(x - 1, y - self._berth) < 0.08 and np.hypot(*self._velocity) < 0.15
        return self._observation(), float(docked), bool(collided or docked), False, {"is_success": docked}

    def _observation(self):
        y = self._position[1]
        return np.float32([*self._position, *self._velocity, self._gap - y, self._berth - y])


def make(**settings):
    return gymnasium.wrappers.TimeLimit(Docking(**settings), 150)


def pilot(observation):
    """Lines up with the gap, creeps through it, and heads for the berth."""
    x, _, forward, sideways, to_gap, to_berth = observation
    if x < 0.12:
        wanted = np.array([0.3 if abs(to_gap) < 0.08 or x < -0.5 else 0.0, 1.5 * to_gap])
    else:
        wanted = 1.2 * np.array([1 - x, to_berth])
    wanted = np.clip(wanted, -0.3, 0.3)
    return np.clip(wanted + 2 * (wanted - [forward, sideways]), -1, 1)

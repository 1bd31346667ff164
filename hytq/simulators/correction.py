"""A calibration's correction at work: on the simulator's state where that can be set, or else on the recorded rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from hytq.runs.calibration import Calibration
from hytq.runs.correction import Correction, situations
from hytq.simulators import states
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.transitions import Transitions


class Corrected(gymnasium.Wrapper):
    """After each step, moves the state and the reward by what member number `correction` predicts."""

    def __init__(self, model: Correction, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._model, self.correction = model, 0
        self._spaces, self._one = Spaces(env.observation_space, env.action_space), batch_space(env.observation_space)
        self._put: Any = states.setter(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._columns = self._spaces.columns([observation])
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        change = self._model(situations(self._spaces, self._columns, action), self.correction)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._columns = self._spaces.columns([observation])
        if self._model.limits[:-1].any():
            self._columns = _moved(self._spaces, self._columns, change)
            (observation,) = iterate(self._one, self._spaces.observations(self._columns.copy()))
            self._put(observation)
        return observation, np.asarray(reward).item() + change[0, -1], terminated, truncated, info


def corrected(simulator: Simulator, calibration: Calibration | None) -> Simulator:
    """The simulator with the correction, if there is one that can move its state."""
    model = calibration and calibration.correction
    return replace(simulator, wrap=partial(Corrected, model)) if model and model.acts else simulator


def corrected_rows(rows: Transitions, calibration: Calibration | None, spaces: Spaces) -> Transitions:
    """The rows with the correction, if there is one that cannot. The members take the episodes in turn."""
    if not (model := calibration and calibration.correction) or model.acts or not len(rows):
        return rows
    points = situations(spaces, rows.observations, spaces.simulator_actions(rows.actions))
    members = (np.cumsum(rows.steps == 0) + len(rows)) % len(model.weights)
    changes = np.choose(members[:, None], [model(points, member) for member in range(len(model.weights))])
    frames = spaces.frames(rows.observations), spaces.frames(_moved(spaces, rows.next_observations, changes))
    flags = rows.terminated, rows.truncated, rows.steps, rows.bootstraps
    return Transitions.of(frames[0], rows.actions, rows.rewards + changes[:, -1], frames[1], *flags, **rows.extras)


def _moved(spaces: Spaces, columns: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """A Box's bounds hold, unless the simulator itself has left them."""
    moved = columns + changes[:, :-1]
    if isinstance(box := spaces.observation, gymnasium.spaces.Box):
        moved = moved.clip(np.minimum(box.low.ravel(), columns), np.maximum(box.high.ravel(), columns))
    return moved.astype(columns.dtype)

"""A simulator as a calibration leaves it: with its logged disturbances, and its learned correction."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from hytq.runs.calibration import Calibration
from hytq.runs.correction import Correction, situations
from hytq.simulators import states
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces


class Corrected(gymnasium.Wrapper):
    """Moves the state and the reward by what member number `correction` predicts.

    Moved before the step, the simulator itself gives the reward, mask, `info` and end of the corrected state.
    """

    def __init__(self, model: Correction, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._model, self.correction, self._spaces = model, 0, Spaces(env.observation_space, env.action_space)

    def notice(self, observation: Any) -> None:
        self._columns = self._spaces.columns([observation])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.notice(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        change = self._model(situations(self._spaces, self._columns, action), self.correction)
        if self._model.before and change[0, :-1].any():
            self._move(change)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.notice(observation)
        if not self._model.before and change[0, :-1].any():
            observation = self._move(change)
        return observation, np.asarray(reward).item() + change[0, -1], terminated, truncated, info

    def _move(self, change: np.ndarray) -> Any:
        """A Box's bounds hold, unless the simulator itself has left them."""
        columns, moved = self._columns, self._columns + change[:, :-1]
        if isinstance(box := self._spaces.observation, gymnasium.spaces.Box):
            moved = moved.clip(np.minimum(box.low.ravel(), columns), np.maximum(box.high.ravel(), columns))
        self._columns = moved.astype(columns.dtype)
        states.put(self.env, *states.each_observation(self._spaces, self._columns))
        return next(iter(states.each_observation(self._spaces, self._columns)))


def with_correction(simulator: Simulator, model: Correction | None) -> Simulator:
    return replace(simulator, wrap=partial(Corrected, model)) if model and model.acts else simulator


def corrected(simulator: Simulator, calibration: Calibration | None) -> Simulator:
    if calibration is None:
        return simulator
    return with_correction(replace(simulator, series=calibration.series), calibration.correction)

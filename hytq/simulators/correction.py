"""A simulator as a calibration leaves it: with its logged disturbances, and its learned correction."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np

from hytq.runs.calibration import Calibration
from hytq.runs.correction import Correction, StateAttribute, situations
from hytq.simulators import states
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces

TRIAL_STEPS = 5


class Settable(gymnasium.Wrapper):
    """Sets the state of a simulator that keeps its observation in public attributes."""

    def __init__(self, attributes: Sequence[StateAttribute], env: gymnasium.Env) -> None:
        super().__init__(env)
        self._attributes = attributes

    def set_observation(self, observation: np.ndarray) -> None:
        core = vars(self.unwrapped)
        values = np.ravel(observation).tolist()
        for name, element, column in self._attributes:
            if element is None:
                core[name] = values[column]
            else:
                items = list(core[name])
                items[element] = values[column]
                is_array = isinstance(core[name], np.ndarray)
                core[name] = np.array(items, core[name].dtype) if is_array else type(core[name])(items)


def state_attributes(simulator: Simulator) -> list[StateAttribute]:
    """Returns the public attributes that equal the observation at every step of a trial, if they hold all of it.

    It returns none for a simulator that has its own way to set the state.
    """
    if simulator.plant or simulator.python:
        return []
    with closing(simulator.make(TRIAL_STEPS)) as env:
        if states.can_put(env) or not isinstance(env.observation_space, gymnasium.spaces.Box):
            return []
        env.action_space.seed(0)
        observations = []
        matches = []
        for seed in range(2):
            observation, _ = env.reset(seed=seed)
            for _ in range(TRIAL_STEPS):
                observations.append(np.array(observation, float).ravel())
                matches.append(_equal_attributes(env.unwrapped, observations[-1]))
                observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
                if terminated or truncated:
                    break
    moving = np.ptp(observations, axis=0) > 0
    attributes = [match for match in matches[0] if moving[match.column] and all(match in other for other in matches)]
    return attributes if {match.column for match in attributes} == {*np.flatnonzero(moving)} else []


def _equal_attributes(core: gymnasium.Env, observation: np.ndarray) -> list[StateAttribute]:
    matches = []
    for name, value in vars(core).items():
        is_sequence = type(value) in (list, tuple) or (type(value) is np.ndarray and value.ndim == 1)
        for element, number in enumerate(value[:1000]) if is_sequence else [(None, value)]:
            if not name.startswith("_") and isinstance(number, float | np.floating):
                columns = np.flatnonzero(np.abs(observation - number) <= 1e-6 * abs(float(number)))
                matches += [StateAttribute(name, element, column) for column in columns.tolist()]
    return matches


def with_state(simulator: Simulator, attributes: Sequence[StateAttribute]) -> Simulator:
    return replace(simulator, wrap=partial(Settable, attributes)) if attributes else simulator


class Corrected(gymnasium.Wrapper):
    """Moves the state and the reward by what member number `correction` predicts.

    Moved before the step, the simulator itself gives the reward, mask, `info` and end of the corrected state.
    """

    def __init__(self, model: Correction, env: gymnasium.Env) -> None:
        super().__init__(Settable(model.attributes, env) if model.attributes else env)
        self._model = model
        self._spaces = Spaces(env.observation_space, env.action_space)
        self.correction = 0

    def notice(self, observation: object) -> None:
        self._columns = self._spaces.columns([observation])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        observation, info = self.env.reset(seed=seed, options=options)
        self.notice(observation)
        return observation, info

    def step(self, action: np.ndarray) -> tuple:
        change = self._model(situations(self._spaces, self._columns, action), self.correction)
        if self._model.before and change[0, :-1].any():
            self._move(change)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.notice(observation)
        if not self._model.before and change[0, :-1].any():
            observation = self._move(change)
        return observation, np.asarray(reward).item() + change[0, -1], terminated, truncated, info

    def _move(self, change: np.ndarray) -> object:
        """Returns the moved observation. A Box's bounds hold, unless the simulator itself has left them."""
        columns = self._columns
        moved = columns + change[:, :-1]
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

"""--disturbance: attributes of a simulator that follow a log."""

from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from hytq.simulators.guests.hosting import at_home
from hytq.simulators.shifts import paths

if TYPE_CHECKING:
    from hytq.runs.calibration import Series


@at_home
def assign(env: gymnasium.Env, name: str, value: float) -> None:
    paths.assign(env.unwrapped, name, value)


class Disturbed(gymnasium.Wrapper):
    """Each episode plays a segment of the series, which its seed chooses."""

    def __init__(self, env: gymnasium.Env, series: "Series", horizon: int) -> None:
        super().__init__(env)
        self._series = series
        self._horizon = horizon

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self._h = 0
        self._segment = self._series.segment(np.random.default_rng(seed), self._horizon)
        self._set()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> tuple:
        self._set()
        self._h += 1
        return self.env.step(action)

    def _set(self) -> None:
        for name, values in self._segment.items():
            assign(self.env, name, float(values[min(self._h, len(values) - 1)]))

"""One copy of a plant as a Gymnasium simulator."""

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from hytq.errors import RunError
from hytq.plants.batch import PlantBatch
from hytq.plants.episodes import Given
from hytq.plants.model import Settings
from hytq.plants.plant import Plant
from hytq.runs.calibration import Series

_ONLY = np.zeros(1, int)  # the slot


class PlantEnv(gymnasium.Env):
    """Its `info` holds every signal without its noise, and the setpoints that the step was paid by."""

    def __init__(self, plant: Plant, arguments: Settings, horizon: int | None, series: Series | None) -> None:
        plant.check(arguments)
        self._plant = plant
        self.observation_space = plant.spaces.observation
        self.action_space = plant.spaces.action
        recipe = Given(arguments, series)
        self._batch = PlantBatch(plant, recipe, plant.spaces, horizon or plant.file.horizon, lambda: None, 1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**63))
        return self._batch.reset(np.array([seed]))[0], self._info()

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict]:
        actions = np.reshape(action, (1, self._batch.spaces.action_size))
        columns, rewards, _, truncated = self._batch.step(_ONLY, actions)
        if self._plant.model.failure and np.isnan(columns).any():
            raise RunError(f"{self._plant.path}: {self._plant.model.failure}")
        return columns[0], float(rewards[0]), False, bool(truncated[0]), self._info()

    def _info(self) -> dict:
        return {name: float(values[0]) for name, values in self._batch.values(_ONLY).items()}

    def close(self) -> None:
        self._batch.close()

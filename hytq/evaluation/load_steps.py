"""A controller's response to a load step: how far it is pushed off its setpoint, for how long, and what remains.

The setpoints and disturbances stand at the middle of their ranges. The loop settles for one horizon, and is then
watched for another under the load.
"""

from typing import Any, NamedTuple

import numpy as np

from hytq.errors import RunError
from hytq.evaluation.indicators import SETTLED
from hytq.plants.batch import PlantBatch
from hytq.plants.plant import Plant
from hytq.policies.moment import Chooser
from hytq.simulators.batches import BatchWrapper, Outcome
from hytq.simulators.stepping.rollout import rollout

ACTUATOR_LOSS = 0.1  # of an action's range
RECOVERED = 0.1  # of the peak, within which the error must stay; and no less than twice its sensor's noise
MOST_LOADS = 6


class _Load(NamedTuple):
    name: str
    disturbances: dict[str, float]  # under the load
    lost: np.ndarray  # of each action, on its way to the plant


def responses(plant: Plant, batch: PlantBatch, choose: Chooser, horizon: int) -> list[dict[str, Any]]:
    """A row of `eval`'s JSON for each load and each signal with a setpoint. `batch` has room for two horizons."""
    given = batch.simulators[0].args
    usual = {name: given.get(name, sum(plant.drawn[name]) / 2) for name in plant.file.disturbances}
    loaded = _Loaded(plant, batch, usual, _loads(plant, usual)[:MOST_LOADS], horizon)
    if not loaded.loads:
        return []
    try:
        rollout(
            loaded,
            lambda now: choose(now._replace(h=min(now.h, horizon - 1))),
            episodes=len(loaded.loads),
            horizon=2 * horizon,
            seed=0,
            record=False,
            prepare=loaded.prepare,
        )
    except RunError:  # the loop has run away, so its errors stay unknown
        loaded.errors[:] = np.nan
    return [
        {"load": load.name, "signal": name, **_figures(errors[horizon:, at], sensor.noise, plant.file.step)}
        for load, errors in zip(loaded.loads, loaded.errors, strict=True)
        for at, (name, sensor) in enumerate(plant.tracked.items())
    ]


def _loads(plant: Plant, usual: dict[str, float]) -> list[_Load]:
    """Each disturbance steps to the top of its range, and each continuous action loses a part of its effect."""
    actions, loads = plant.file.actions, []
    for name, value in usual.items():
        if (top := plant.drawn[name][1]) > max(value, plant.drawn[name][0]):
            loads.append(_Load(f"{name} from {value:.4g} to {top:.4g}", usual | {name: top}, np.zeros(len(actions))))
    for unit, (name, action) in zip(np.eye(len(actions)), actions.items(), strict=True):
        if not action.levels:
            lost = ACTUATOR_LOSS * (action.ends[1] - action.ends[0])
            loads.append(_Load(f"{name} short by {lost:.4g}", usual, lost * unit))
    return loads


def _figures(errors: np.ndarray, noise: float, step: float) -> dict[str, float | None]:
    if np.isnan(errors).any():
        return dict.fromkeys(("peak", "recovery_time", "offset"))
    peak = float(errors[np.abs(errors).argmax()])
    outside = np.abs(errors) > max(RECOVERED * abs(peak), 2 * noise)
    steps = int(np.max(np.flatnonzero(outside) + 1, initial=0))
    settled = max(1, round(SETTLED * len(errors)))
    recovery_time = steps * step if steps <= len(errors) - settled else None
    return {"peak": peak, "recovery_time": recovery_time, "offset": float(errors[-settled:].mean())}


class _Loaded(BatchWrapper):
    """A plant's batch with steady setpoints and disturbances, in which each episode meets one of the loads."""

    def __init__(self, plant: Plant, batch: PlantBatch, usual: dict[str, float], loads: list[_Load], at: int) -> None:
        super().__init__(batch)
        self.loads = loads
        self.errors = np.zeros((len(loads), 2 * at, len(plant.tracked)))  # of each signal, less its setpoint
        self._plant = plant
        self._batch = batch
        self._calm = _Load("", usual, np.zeros(len(plant.file.actions)))
        self._at = at
        self._setpoints = [float(np.mean(sensor.setpoint or 0)) for sensor in plant.tracked.values()]

    def prepare(self, episodes: slice) -> None:
        self._episodes = episodes
        self._h = 0

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        return self._shown(self._batch.reset(seeds, seats))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        loads = self._present()
        for name in self._plant.file.disturbances:
            self._batch.assign(live, name, np.array([load.disturbances[name] for load in loads]))
        columns, rewards, terminated, truncated = self._batch.step(live, actions - [load.lost for load in loads])
        values = self._batch.values(live)
        signals = np.transpose([values[name] for name in self._plant.tracked])
        self.errors[self._episodes, self._h] = signals - self._setpoints
        self._h += 1
        return self._shown(columns), rewards, terminated, truncated

    def _present(self) -> list[_Load]:
        return [load if self._h >= self._at else self._calm for load in self.loads[self._episodes]]

    def _shown(self, columns: np.ndarray) -> np.ndarray:
        steady = [[*self._setpoints, *map(load.disturbances.get, self._plant.shown)] for load in self._present()]
        columns[:, len(self._plant.file.measured) :] = steady
        return columns

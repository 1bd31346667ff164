"""A controller's response to a load step: how far it is pushed off its setpoint, for how long, and what remains.

The setpoints and disturbances stand at the middle of their ranges. The loop settles for one horizon, and is then
watched for another under the load.
"""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from hytq.errors import RunError
from hytq.evaluation.indicators import SETTLED
from hytq.evaluation.stress import StressTest
from hytq.files import Json
from hytq.plants.batch import PlantBatch
from hytq.plants.plant import Plant
from hytq.policies.policy import Policy
from hytq.rollout.engine import play_on
from hytq.scenarios import Scenarios
from hytq.simulators.batches import BatchWrapper, Outcome

ACTUATOR_LOSS = 0.1  # of an action's range
RECOVERED = 0.1  # of the peak, within which the error must stay; and no less than twice its sensor's noise
MOST_LOADS = 6


class _Load(NamedTuple):
    name: str
    disturbances: dict[str, float]  # under the load
    lost: np.ndarray  # of each action, on its way to the plant


def responses(plant: Plant, test: StressTest, policy: Policy, together: bool) -> list[Json]:
    """Returns a row of `eval`'s JSON for each load and each signal with a setpoint.

    If `together`, the loads are played side by side.
    """
    simulator = test.nominal.simulator
    usual = {name: simulator.args.get(name, np.mean(plant.drawn[name])) for name in plant.file.disturbances}
    calm = _Load("", usual, np.zeros(len(plant.file.actions)))
    loads = _loads(plant, calm)[:MOST_LOADS]
    if not loads:
        return []
    steps = 2 * test.horizon
    with closing(
        PlantBatch(plant, simulator, test.spaces, steps, lambda: None, len(loads) if together else 1)
    ) as batch:
        loaded = _Loaded(plant, batch, calm, loads, test.horizon)
        try:
            play_on(loaded, policy, Scenarios.nominal(len(loads), np.random.default_rng(0)), steps)
        except RunError:  # the loop has run away, so its errors stay unknown
            loaded.errors[:] = np.nan
    return [
        {"load": load.name, "signal": name, **_figures(errors[test.horizon :, index], sensor.noise, plant.file.step)}
        for load, errors in zip(loads, loaded.errors, strict=True)
        for index, (name, sensor) in enumerate(plant.tracked.items())
    ]


def _loads(plant: Plant, calm: _Load) -> list[_Load]:
    """Each disturbance steps to the top of its range, and each continuous action loses a part of its effect."""
    loads = []
    for name, usual in calm.disturbances.items():
        bottom, top = plant.drawn[name]
        if top > max(usual, bottom):
            loads.append(_Load(f"{name} from {usual:.4g} to {top:.4g}", calm.disturbances | {name: top}, calm.lost))
    for unit, (name, action) in zip(np.eye(len(calm.lost)), plant.file.actions.items(), strict=True):
        if not action.levels:
            lost = ACTUATOR_LOSS * np.ptp(action.ends)
            loads.append(_Load(f"{name} short by {lost:.4g}", calm.disturbances, lost * unit))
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
    """A plant's batch with steady setpoints and disturbances, in which each episode meets one load at step `onset`."""

    def __init__(self, plant: Plant, batch: PlantBatch, calm: _Load, loads: list[_Load], onset: int) -> None:
        super().__init__(batch)
        self.errors = np.full((len(loads), 2 * onset, len(plant.tracked)), np.nan)  # each signal less its setpoint
        self._plant = plant
        self._plant_batch = batch
        self._calm = calm
        self._loads = loads
        self._onset = onset
        self._setpoints = [float(np.mean(sensor.setpoint or 0)) for sensor in plant.tracked.values()]
        self._episodes = np.arange(-1, 0)  # the numbers of those under way, by slot

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        self._episodes = self._episodes[-1] + 1 + np.arange(len(seeds))
        self._h = 0
        return self._shown(self.batch.reset(seeds, slots), np.arange(len(seeds)))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        loads = self._present(live)
        for name in self._plant.file.disturbances:
            self._plant_batch.assign(live, name, np.array([load.disturbances[name] for load in loads]))
        columns, rewards, terminated, truncated = self.batch.step(live, actions - [load.lost for load in loads])
        values = self._plant_batch.values(live)
        signals = np.transpose([values[name] for name in self._plant.tracked])
        self.errors[self._episodes[live], self._h] = signals - self._setpoints
        self._h += 1
        return self._shown(columns, live), rewards, terminated, truncated

    def _present(self, live: np.ndarray) -> list[_Load]:
        return [self._loads[episode] if self._h >= self._onset else self._calm for episode in self._episodes[live]]

    def _shown(self, columns: np.ndarray, live: np.ndarray) -> np.ndarray:
        steady = [[*self._setpoints, *map(load.disturbances.get, self._plant.shown)] for load in self._present(live)]
        columns[:, len(self._plant.file.measured) :] = steady
        return columns

"""Copies of a plant side by side, with their setpoints, noise, actuators and costs; and one of them as a simulator."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from hytq import whereabouts
from hytq.files import Arrays
from hytq.plants.plant import Plant
from hytq.policies import actuators
from hytq.runs.calibration import Series
from hytq.spaces import Spaces

MOST_COPIES, MOST_VALUES = 4096, 1 << 24  # where the model takes arrays; and in their episodes' random numbers


def array_capacity(plant: Plant, horizon: int) -> int:
    width = len(plant.observed) + len(plant.file.disturbances)
    return max(64, min(MOST_COPIES, MOST_VALUES // (horizon * width)))


class PlantBatch:
    """A `simulators.stepping.batches.Batch`. Of each of its `simulators` it reads `args`, `label` and `series`.

    What befalls an episode follows from its seed alone, and is drawn at its start.
    """

    def __init__(
        self, plant: Plant, simulator: Any, spaces: Spaces, horizon: int, pulse: Callable[[], None], capacity: int
    ) -> None:
        self.spaces, self.capacity, self.simulators = spaces, capacity, [simulator] * capacity
        self._plant, self._horizon, self._pulse, file = plant, horizon, pulse, plant.file
        self._model, self._quiet = plant.model.copies(capacity), np.zeros(capacity, bool)
        widths = np.cumsum([len(file.measured), len(plant.tracked), len(file.disturbances)])
        self._noise, self._wanted, self._pushes = slice(widths[0]), slice(*widths[:2]), slice(*widths[1:])
        self._script, self._h = np.zeros((capacity, horizon + 1, widths[2])), np.zeros(capacity, int)
        self._last = np.zeros((capacity, len(file.actions)))
        self._values = np.zeros((capacity, len(plant.signals)))  # of the last step
        self._measured, self._tracked = ([*map(plant.signals.index, one)] for one in (file.measured, plant.tracked))
        self._shown = [widths[1] + [*file.disturbances].index(name) for name in plant.shown]
        self._weights = np.array([one.weight for one in plant.tracked.values()])
        self._costs = np.array([(one.move_cost, one.price) for one in file.actions.values()]).reshape(-1, 2).T

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        seats, episodes, settings = np.arange(len(seeds)) if seats is None else seats, {}, []
        for seed, seat in zip(seeds.tolist(), seats.tolist(), strict=True):
            if (key := (seed, id(self.simulators[seat]))) not in episodes:
                episodes[key] = self._episode(seed, self.simulators[seat])
            settings.append(episodes[key][0])
            self._script[seat] = episodes[key][1]
        self._h[seats], self._last[seats], self._quiet[seats] = 0, self._plant.actuators[actuators.START], False
        now = self._script[seats, 0]
        inputs = np.hstack([self._last[seats], now[:, self._pushes]])
        self._note(seats)
        self._values[seats] = values = np.hstack(
            [self._model.start(seats, settings, inputs), now[:, self._wanted], inputs]
        )
        self._pulse()
        return self._columns(seats, values, now)

    def _episode(self, seed: int, simulator: Any) -> tuple[dict[str, float], np.ndarray]:
        plant, file, steps = self._plant, self._plant.file, np.arange(self._horizon + 1)
        rng, script = np.random.default_rng([seed, 0]), np.empty(self._script.shape[1:])
        drawn = {name: rng.uniform(low, high) for name, (low, high) in plant.drawn.items()}
        settings = plant.model.defaults | drawn | dict(simulator.args)
        series: Series | None = simulator.series
        logged = series.segment(rng, len(steps)) if series else {}
        for at, name in enumerate(file.disturbances, self._pushes.start):
            script[:, at] = logged[name] if name in logged and name not in simulator.args else settings[name]
        shares = rng.random((len(steps), len(plant.tracked)))
        for at, one in enumerate(plant.tracked.values()):
            (low, high), periods = one.setpoint or (0, 0), steps // (one.hold or len(steps))
            script[:, self._wanted.start + at] = low + (high - low) * shares[periods, at]
        for at, (name, disturbance) in enumerate(file.disturbances.items(), self._pushes.start):
            if disturbance.hold and name not in logged and name not in simulator.args:
                later = steps[disturbance.hold :]
                low, high = plant.drawn[name]
                script[later, at] = rng.uniform(low, high, len(steps))[later // disturbance.hold]
        noise = np.random.default_rng([seed, 1]).standard_normal((len(steps), len(file.measured)))
        script[:, self._noise] = noise * [one.noise for one in file.measured.values()]
        return settings, script

    def step(self, live: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        plant, last, h = self._plant, self._last[live], self._h[live]
        now = self._script[live, np.minimum(h, self._horizon)]
        taken = actuators.applied(plant.actuators, self.spaces.simulator_actions(actions).astype(float), last)
        inputs = np.hstack([taken, now[:, self._pushes]])
        self._note(live)
        values = np.hstack([self._model.advance(live, inputs, plant.file.step), now[:, self._wanted], inputs])
        if plant.reward:
            rewards = plant.reward([dict(zip(plant.signals, values.T.copy(), strict=True))], ["reward"], len(live))[0]
        else:
            rewards = -(self._weights * np.abs(values[:, self._tracked] - now[:, self._wanted])).sum(axis=1)
            rewards -= (self._costs[0] * np.abs(taken - last) + self._costs[1] * taken).sum(axis=1)
        self._values[live], self._last[live], self._h[live] = values, taken, h + 1
        self._pulse()
        columns = self._columns(live, values, self._script[live, np.minimum(h + 1, self._horizon)])
        return columns, rewards, np.zeros(len(live), bool), h + 1 >= self._horizon

    def _note(self, seats: np.ndarray) -> None:
        whereabouts.note(self.simulators[seats[0]].label if len(seats) == 1 else "")

    def _columns(self, seats: np.ndarray, values: np.ndarray, script: np.ndarray) -> np.ndarray:
        readings = values[:, self._measured] + script[:, self._noise] * ~self._quiet[seats, None]
        with np.errstate(over="ignore"):
            return np.hstack([readings, script[:, self._wanted], script[:, self._shown]]).astype(np.float32)

    def signals(self, live: np.ndarray) -> Arrays:
        return dict(zip(self._plant.signals, self._values[live].T, strict=True))

    def masks(self, live: np.ndarray) -> np.ndarray:
        raise NotImplementedError("a plant has no masks")

    def quieten(self, seats: np.ndarray) -> None:
        self._quiet[seats] = True

    def put(self, seats: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        for at, name in enumerate(self._plant.file.measured):
            if name in self._plant.model.settable:
                self._model.put(seats[given[:, at]], name, columns[given[:, at], at])

    def assign(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        at = self._pushes.start + [*self._plant.file.disturbances].index(name)
        self._script[seats, np.minimum(self._h[seats], self._horizon), at] = values

    def close(self) -> None:
        self._model.close()


class PlantEnv(gymnasium.Env):
    """Its `info` holds every signal without its noise, and the setpoints that the step was paid by."""

    _ONLY = np.zeros(1, int)

    def __init__(self, plant: Plant, arguments: Mapping[str, Any], horizon: int | None, series: Series | None) -> None:
        plant.check(arguments)
        self.observation_space, self.action_space = plant.spaces.observation, plant.spaces.action
        own = SimpleNamespace(args=arguments, label="", series=series)
        self._batch = PlantBatch(plant, own, plant.spaces, horizon or plant.file.horizon, lambda: None, 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._batch.reset(np.array([self.np_random.integers(2**31) if seed is None else seed]))[0], self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        columns, rewards, _, truncated = self._batch.step(
            self._ONLY, np.reshape(action, (1, self._batch.spaces.action_size))
        )
        return columns[0], float(rewards[0]), False, bool(truncated[0]), self._info()

    def _info(self) -> dict[str, Any]:
        return {name: float(values[0]) for name, values in self._batch.signals(self._ONLY).items()}

    def close(self) -> None:
        self._batch.close()

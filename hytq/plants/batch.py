"""Copies of a plant side by side, with their setpoints, noise, actuators and costs; and one of them as a simulator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from hytq import whereabouts
from hytq.errors import RunError
from hytq.files import Arrays
from hytq.plants.delays import DelayLines, steady_actions
from hytq.plants.episodes import Given, Recipe, draw_episode
from hytq.plants.model import Settings, Stretch, as_slice
from hytq.plants.plant import Plant
from hytq.policies import actuators
from hytq.runs.calibration import Series
from hytq.spaces import Spaces

MOST_COPIES = 4096  # of a model that is equations
MOST_VALUES = 1 << 24  # in the scripts of those copies


def array_capacity(plant: Plant, horizon: int) -> int:
    width = len(plant.observed) + len(plant.file.disturbances)
    return max(64, min(MOST_COPIES, MOST_VALUES // (horizon * width)))


class PlantBatch:
    """A `simulators.batches.Batch`.

    Set `as_logged` to replay a log. Actions then reach the model as they are given, with no bounds, rate or levels,
    and each delay line starts full of the first action.
    """

    def __init__(
        self, plant: Plant, simulator: Recipe, spaces: Spaces, horizon: int, pulse: Callable[[], None], capacity: int
    ) -> None:
        file = plant.file
        self.spaces = spaces
        self.capacity = capacity
        self.simulators = [simulator] * capacity
        self.as_logged = False
        self._plant = plant
        self._horizon = horizon
        self._pulse = pulse
        self._model = plant.model.copies(capacity)

        widths = np.cumsum([len(file.measured), len(plant.tracked), len(file.disturbances)])
        self._noise = slice(widths[0])  # these four are columns of the script
        self._setpoints = slice(widths[0], widths[1])
        self._disturbances = slice(widths[1], widths[2])
        self._shown = [widths[1] + [*file.disturbances].index(name) for name in plant.shown]
        self._measured = [plant.signals.index(name) for name in file.measured]  # and these two are signals
        self._tracked = [plant.signals.index(name) for name in plant.tracked]
        self._weights = np.array([sensor.weight for sensor in plant.tracked.values()])
        self._move_costs = np.array([action.move_cost for action in file.actions.values()])
        self._prices = np.array([action.price for action in file.actions.values()])

        self._episodes: dict[int, tuple[int, Recipe]] = {}  # the seed and the recipe, by seat
        self._script = np.zeros((capacity, horizon + 1, widths[2]))
        self._parameters = np.zeros((capacity, len(file.parameters)))
        self._h = np.zeros(capacity, int)
        self._quiet = np.zeros(capacity, bool)
        self._last_actions = np.zeros((capacity, len(file.actions)), order="F")
        self._values = np.zeros((capacity, len(plant.signals)), order="F")
        self._extremes = _Extremes(capacity, len(plant.model.signals))
        self._action_lines = DelayLines(capacity, len(file.actions), horizon)
        self._sensor_lines = DelayLines(capacity, len(file.measured), horizon)
        self._sensor_offsets = np.zeros((capacity, len(file.measured)))
        self._any_delay = False

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        if seats is None:
            seats = np.arange(len(seeds))
        for seed, seat in zip(seeds.tolist(), seats.tolist(), strict=True):
            self._episodes[seat] = seed, self.simulators[seat]
        settings = self._write_scripts(seats.tolist())
        self._note(seats)
        file = self._plant.file
        self._parameters[seats] = _table(settings, [*file.parameters])
        for lines, names in ((self._action_lines, file.actions), (self._sensor_lines, file.measured)):
            lines.set_delays(seats, _table(settings, [f"{name}.delay" for name in names]) / file.step)
        self._any_delay = bool(self._action_lines.delayed(np.s_[:]).any() or self._sensor_lines.delayed(np.s_[:]).any())
        self._h[seats] = 0
        self._quiet[seats] = False
        self._sensor_offsets[seats] = 0
        self._last_actions[seats] = self._plant.actuators[actuators.START]

        script = self._script[seats, 0]
        disturbances = script[:, self._disturbances]
        in_line = self._actions_in_line(seats, settings, disturbances)
        values = self._model.start(seats, settings, np.hstack([in_line, disturbances]))
        self._action_lines.fill(seats, in_line)
        self._sensor_lines.fill(seats, values[:, self._measured])
        self._extremes.restart(seats, values)
        self._values[seats] = np.hstack([values, script[:, self._setpoints], self._last_actions[seats], disturbances])
        self._pulse()
        return self._observe(seats, values[:, self._measured])

    def _write_scripts(self, seats: list[int]) -> list[Settings]:
        """Returns the settings of each seat. Seats that play the same episode share one draw."""
        draws: dict[tuple[int, int], tuple[Settings, np.ndarray]] = {}
        settings = []
        for seat in seats:
            seed, recipe = self._episodes[seat]
            key = seed, id(recipe)
            if key not in draws:
                self._plant.check(recipe.args)
                draws[key] = draw_episode(self._plant, seed, recipe, self._script.shape[1])
            settings.append(draws[key][0])
            self._script[seat] = draws[key][1]
        return settings

    def _actions_in_line(self, seats: np.ndarray, settings: list[Settings], disturbances: np.ndarray) -> np.ndarray:
        """Returns what reaches the model at the start. Of a delayed action, that is what holds the plant there."""
        actions = self._last_actions[seats]
        tables = [*self._plant.file.actions.values()]
        free = np.array([table.start is None for table in tables], bool)
        unknown = self._action_lines.delayed(seats) & free
        rows = np.flatnonzero(unknown.any(axis=1))
        if self.as_logged or not len(rows):
            return actions

        def drift(trial: np.ndarray) -> np.ndarray:
            inputs = np.hstack([trial, disturbances[rows]])
            return self._model.drift(seats[rows], [settings[row] for row in rows], inputs)

        low, high, _, start = self._plant.actuators[: actuators.LEVELS].astype(float)
        with np.errstate(all="ignore"):
            steady = steady_actions(drift, np.where(free, low, start), np.where(free, high, start), actions[rows])
        for at, table in enumerate(tables):
            if table.levels:
                steady[:, at] = np.take(table.levels, np.abs(steady[:, [at]] - table.levels).argmin(axis=1))
        actions[rows] = np.where(unknown[rows], steady, actions[rows])
        return actions

    def step(self, live: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rows = as_slice(live)
        h = self._h[live]
        if h.max() + 1 >= self._script.shape[1]:  # a user may step on past the horizon
            self._script = np.hstack([self._script, self._script])
            self._write_scripts([*self._episodes])
        script = self._script_rows(live)
        disturbances = script[:, self._disturbances]
        last_actions = self._last_actions[rows]
        actions = np.array(self.spaces.simulator_actions(actions), float, order="F")
        if not self.as_logged:
            actions = actuators.applied(self._plant.actuators, actions, last_actions)

        self._note(live)
        self._extremes.begin_step(live)
        if self._any_delay:
            outputs, readings = self._advance_with_delays(live, actions, disturbances)
        else:
            outputs = self._advance(live, np.hstack([actions, disturbances]), np.ones(len(live)))
            readings = outputs[:, self._measured]
        values = np.hstack([outputs, script[:, self._setpoints], actions, disturbances])

        if self._plant.reward:
            names = [*self._plant.signals, *self._plant.file.parameters]
            signals = dict(zip(names, np.vstack([values.T, self._parameters[live].T]), strict=True))
            rewards = self._plant.reward([signals], ["reward"], len(live))[0]
        else:
            errors = np.abs(outputs[:, self._tracked] - script[:, self._setpoints])
            costs = self._move_costs * np.abs(actions - last_actions) + self._prices * actions
            rewards = -sum((self._weights * errors).T, np.zeros(len(live))) - sum(costs.T)  # in one order for any batch
        self._values[rows] = values
        self._last_actions[rows] = actions
        self._h[rows] = h + 1
        self._pulse()
        return self._observe(live, readings), rewards, np.zeros(len(live), bool), h + 1 >= self._horizon

    def _advance(self, seats: np.ndarray, inputs: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Holds the inputs for these shares of a step, and returns the model's signals."""
        stretch = self._model.advance(seats, inputs, shares * self._plant.file.step)
        self._extremes.add(seats, stretch)
        return stretch.values

    def _advance_with_delays(
        self, live: np.ndarray, actions: np.ndarray, disturbances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the model's signals, and the sensors' readings without their noise.

        The step is split wherever an action leaves its line, and wherever a later reading is sampled.
        """
        h = self._h[live]
        if self.as_logged:
            self._action_lines.fill(live[h == 0], actions[h == 0])
        self._action_lines.write(live, h, actions)
        older = self._action_lines.read(live, h - 1)
        newer = self._action_lines.read(live, h)
        switches = self._action_lines.fraction[live]
        sampled_at = 1 - self._sensor_lines.fraction[live]

        outputs = np.empty((len(live), len(self._plant.model.signals)))
        samples = np.empty(sampled_at.shape)
        begin = np.zeros(len(live))
        for end in np.sort(np.hstack([switches, sampled_at, np.ones((len(live), 1))]), axis=1).T:
            rows = np.flatnonzero(end > begin)
            if len(rows):
                inputs = np.hstack([np.where(begin[:, None] < switches, older, newer), disturbances])
                outputs[rows] = self._advance(live[rows], inputs[rows], (end - begin)[rows])
                samples = np.where(sampled_at == end[:, None], outputs[:, self._measured], samples)
            begin = end
        self._sensor_lines.write(live, h, samples)
        return outputs, self._sensor_lines.read(live, h) + self._sensor_offsets[live]

    def _note(self, seats: np.ndarray) -> None:
        whereabouts.note(self.simulators[seats[0]].label if len(seats) == 1 else "")

    def _script_rows(self, seats: np.ndarray) -> np.ndarray:
        """Returns each seat's row for its next step, in columns that lie together in memory."""
        _, length, width = self._script.shape
        return np.asfortranarray(self._script.reshape(-1, width).take(seats * length + self._h[seats], axis=0))

    def _observe(self, seats: np.ndarray, readings: np.ndarray) -> np.ndarray:
        script = self._script_rows(seats)
        noisy = readings + script[:, self._noise] * ~self._quiet[seats, None]
        with np.errstate(over="ignore"):
            return np.hstack([noisy, script[:, self._setpoints], script[:, self._shown]]).astype(np.float32, order="C")

    def values(self, live: np.ndarray) -> Arrays:
        """Returns each signal at the end of the last step, with no noise and no sensor's delay."""
        return dict(zip(self._plant.signals, self._values.T.take(live, axis=1), strict=True))

    def signals(self, live: np.ndarray) -> Arrays:
        """Returns the `values`, and as NAME.lowest and NAME.highest their extremes during the last step."""
        values = self.values(live)
        signals = dict(values)
        for suffix, extremes in zip(("lowest", "highest"), self._extremes.of(live), strict=True):
            moving = dict(zip(self._plant.model.signals, extremes, strict=True))
            signals |= {f"{name}.{suffix}": moving.get(name, held) for name, held in values.items()}
        return signals

    def successes(self, live: np.ndarray) -> None:
        return None

    def masks(self, live: np.ndarray) -> np.ndarray:
        raise NotImplementedError("a plant has no masks")

    def quieten(self, seats: np.ndarray) -> None:
        self._quiet[seats] = True

    def put(self, seats: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        """Sets the states that the `given` columns measure.

        A delayed reading tells of the past. At the start it also fills its line. Later it moves only the readings.
        """
        h = self._h[seats]
        logged = columns[:, self._noise]
        given = given[:, self._noise]
        readings = self._sensor_lines.read(seats, h - 1)
        self._sensor_lines.fill(seats[h == 0], np.where(given, logged, readings)[h == 0])
        past = given & self._sensor_lines.delayed(seats) & (h[:, None] > 0)
        for at, name in enumerate(self._plant.file.measured):
            if name in self._plant.model.settable:
                present = given[:, at] & ~past[:, at]
                self._model.put(seats[present], name, logged[present, at])
                self._sensor_offsets[seats[past[:, at]], at] = (logged - readings)[past[:, at], at]

    def assign(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        at = self._disturbances.start + [*self._plant.file.disturbances].index(name)
        self._script[seats, self._h[seats], at] = values

    def close(self) -> None:
        self._model.close()


def _table(settings: Sequence[Settings], names: Sequence[str]) -> np.ndarray:
    return np.array([[values[name] for name in names] for values in settings], float).reshape(len(settings), len(names))


class _Extremes:
    """The lowest and highest values of each seat's last step. They are computed only if they may be asked for."""

    def __init__(self, capacity: int, width: int) -> None:
        self._lowest = np.zeros((width, capacity))
        self._highest = np.zeros((width, capacity))
        self._stretches: list[tuple[np.ndarray, Stretch]] = []
        self._waiting = np.zeros(capacity, bool)  # the seats whose last step is among those stretches

    def restart(self, seats: np.ndarray, values: np.ndarray) -> None:
        self._waiting[seats] = False
        self._compute()
        self._lowest[:, seats] = values.T
        self._highest[:, seats] = values.T

    def begin_step(self, seats: np.ndarray) -> None:
        self._waiting[seats] = False
        self._compute()
        self._waiting[seats] = True

    def add(self, seats: np.ndarray, stretch: Stretch) -> None:
        self._stretches.append((seats.copy(), stretch))

    def of(self, seats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the lowest and the highest values, [signals, seats]."""
        self._compute()
        return self._lowest.take(seats, axis=1), self._highest.take(seats, axis=1)

    def _compute(self) -> None:
        if np.count_nonzero(self._waiting):
            rows = as_slice(np.flatnonzero(self._waiting))
            self._lowest[:, rows] = np.inf
            self._highest[:, rows] = -np.inf
            for seats, stretch in self._stretches:
                lowest, highest = stretch.extremes()
                rows = as_slice(seats)
                self._lowest[:, rows] = np.minimum(self._lowest[:, rows], lowest.T)
                self._highest[:, rows] = np.maximum(self._highest[:, rows], highest.T)
        self._waiting[:] = False
        self._stretches = []


class PlantEnv(gymnasium.Env):
    """Its `info` holds every signal without its noise, and the setpoints that the step was paid by."""

    _ONLY = np.zeros(1, int)

    def __init__(self, plant: Plant, arguments: Mapping[str, Any], horizon: int | None, series: Series | None) -> None:
        plant.check(arguments)
        self._plant = plant
        self.observation_space = plant.spaces.observation
        self.action_space = plant.spaces.action
        recipe = Given(arguments, series)
        self._batch = PlantBatch(plant, recipe, plant.spaces, horizon or plant.file.horizon, lambda: None, 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**63))
        return self._batch.reset(np.array([seed]))[0], self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = np.reshape(action, (1, self._batch.spaces.action_size))
        columns, rewards, _, truncated = self._batch.step(self._ONLY, actions)
        if self._plant.model.failure and np.isnan(columns).any():
            raise RunError(f"{self._plant.path}: {self._plant.model.failure}")
        return columns[0], float(rewards[0]), False, bool(truncated[0]), self._info()

    def _info(self) -> dict[str, Any]:
        return {name: float(values[0]) for name, values in self._batch.values(self._ONLY).items()}

    def close(self) -> None:
        self._batch.close()

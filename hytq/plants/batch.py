"""Copies of a plant side by side, with their setpoints, noise, actuators and costs."""

from collections.abc import Callable

import numpy as np

from hytq import whereabouts
from hytq.files import Arrays
from hytq.plants.delays import DelayLines, steady_actions
from hytq.plants.episodes import Recipe, draw_episode
from hytq.plants.model import Settings, Stretch, as_slice, tabulate
from hytq.plants.plant import Plant
from hytq.policies import actuators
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
        # Each slot has a script, from `draw_episode`, with a row for each step. These four are its columns.
        self._noise = slice(widths[0])
        self._setpoints = slice(widths[0], widths[1])
        self._disturbances = slice(widths[1], widths[2])
        self._shown = [widths[1] + [*file.disturbances].index(name) for name in plant.shown]
        self._measured = [plant.signals.index(name) for name in file.measured]  # places among the signals
        self._tracked = [plant.signals.index(name) for name in plant.tracked]
        self._weights = np.array([sensor.weight for sensor in plant.tracked.values()])
        self._move_costs = np.array([action.move_cost for action in file.actions.values()])
        self._prices = np.array([action.price for action in file.actions.values()])

        self._episodes: dict[int, tuple[int, Recipe]] = {}  # the seed and the recipe, by slot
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

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        if slots is None:
            slots = np.arange(len(seeds))
        for seed, slot in zip(seeds.tolist(), slots.tolist(), strict=True):
            self._episodes[slot] = seed, self.simulators[slot]
        settings = self._write_scripts(slots.tolist())
        self._note(slots)
        file = self._plant.file
        self._parameters[slots] = tabulate(settings, file.parameters).T
        for lines, names in ((self._action_lines, file.actions), (self._sensor_lines, file.measured)):
            lines.set_delays(slots, tabulate(settings, [f"{name}.delay" for name in names]).T / file.step)
        self._any_delay = bool(self._action_lines.delayed(np.s_[:]).any() or self._sensor_lines.delayed(np.s_[:]).any())
        self._h[slots] = 0
        self._quiet[slots] = False
        self._sensor_offsets[slots] = 0
        self._last_actions[slots] = self._plant.actuators[actuators.START]

        script = self._script[slots, 0]
        disturbances = script[:, self._disturbances]
        in_line = self._actions_in_line(slots, settings, disturbances)
        values = self._model.start(slots, settings, np.hstack([in_line, disturbances]))
        self._action_lines.fill(slots, in_line)
        self._sensor_lines.fill(slots, values[:, self._measured])
        self._extremes.begin_step(slots)
        self._extremes.add(slots, Stretch(values, lambda: (values, values)))
        self._values[slots] = np.hstack([values, script[:, self._setpoints], self._last_actions[slots], disturbances])
        self._pulse()
        return self._observe(slots, values[:, self._measured])

    def _write_scripts(self, slots: list[int]) -> list[Settings]:
        """Returns the settings of each slot. Seats that play the same episode share one draw."""
        draws: dict[tuple[int, int], tuple[Settings, np.ndarray]] = {}
        settings = []
        for slot in slots:
            seed, recipe = self._episodes[slot]
            key = seed, id(recipe)
            if key not in draws:
                self._plant.check(recipe.args)
                draws[key] = draw_episode(self._plant, seed, recipe, self._script.shape[1])
            settings.append(draws[key][0])
            self._script[slot] = draws[key][1]
        return settings

    def _actions_in_line(self, slots: np.ndarray, settings: list[Settings], disturbances: np.ndarray) -> np.ndarray:
        """Returns what reaches the model at the start. Of a delayed action, that is what holds the plant there."""
        actions = self._last_actions[slots]
        tables = [*self._plant.file.actions.values()]
        free = np.array([table.start is None for table in tables], bool)
        unknown = self._action_lines.delayed(slots) & free
        rows = np.flatnonzero(unknown.any(axis=1))
        if self.as_logged or not len(rows):
            return actions

        def drift(trial: np.ndarray) -> np.ndarray:
            inputs = np.hstack([trial, disturbances[rows]])
            return self._model.drift(slots[rows], [settings[row] for row in rows], inputs)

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

    def _advance(self, slots: np.ndarray, inputs: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Holds the inputs for these shares of a step, and returns the model's signals."""
        stretch = self._model.advance(slots, inputs, shares * self._plant.file.step)
        self._extremes.add(slots, stretch)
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

    def _note(self, slots: np.ndarray) -> None:
        whereabouts.note(self.simulators[slots[0]].label if len(slots) == 1 else "")

    def _script_rows(self, slots: np.ndarray) -> np.ndarray:
        """Returns each slot's row for its next step, in columns that lie together in memory."""
        _, length, width = self._script.shape
        return np.asfortranarray(self._script.reshape(-1, width).take(slots * length + self._h[slots], axis=0))

    def _observe(self, slots: np.ndarray, readings: np.ndarray) -> np.ndarray:
        script = self._script_rows(slots)
        noisy = readings + script[:, self._noise] * ~self._quiet[slots, None]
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

    def quieten(self, slots: np.ndarray) -> None:
        self._quiet[slots] = True

    def put(self, slots: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        """Sets the states that the `given` columns measure.

        A delayed reading tells of the past. At the start it also fills its line. Later it moves only the readings.
        """
        h = self._h[slots]
        logged = columns[:, self._noise]
        given = given[:, self._noise]
        readings = self._sensor_lines.read(slots, h - 1)
        self._sensor_lines.fill(slots[h == 0], np.where(given, logged, readings)[h == 0])
        past = given & self._sensor_lines.delayed(slots) & (h[:, None] > 0)
        for at, name in enumerate(self._plant.file.measured):
            if name in self._plant.model.settable:
                present = given[:, at] & ~past[:, at]
                self._model.put(slots[present], name, logged[present, at])
                self._sensor_offsets[slots[past[:, at]], at] = (logged - readings)[past[:, at], at]

    def assign(self, slots: np.ndarray, name: str, values: np.ndarray) -> None:
        at = self._disturbances.start + [*self._plant.file.disturbances].index(name)
        self._script[slots, self._h[slots], at] = values

    def close(self) -> None:
        self._model.close()


class _Extremes:
    """The lowest and highest values in each slot's last step or reset, computed only if they may be asked for."""

    def __init__(self, capacity: int, width: int) -> None:
        self._lowest = np.zeros((width, capacity))
        self._highest = np.zeros((width, capacity))
        self._stretches: list[tuple[np.ndarray, Stretch]] = []
        self._waiting = np.zeros(capacity, bool)  # the slots whose last step is among those stretches

    def begin_step(self, slots: np.ndarray) -> None:
        """Forgets the last step of these slots. Those of any others are computed now, before their stretches go."""
        self._waiting[slots] = False
        self._compute()
        self._waiting[slots] = True

    def add(self, slots: np.ndarray, stretch: Stretch) -> None:
        self._stretches.append((slots.copy(), stretch))

    def of(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the lowest and the highest values, [signals, slots]."""
        self._compute()
        return self._lowest.take(slots, axis=1), self._highest.take(slots, axis=1)

    def _compute(self) -> None:
        if np.count_nonzero(self._waiting):
            rows = as_slice(np.flatnonzero(self._waiting))
            self._lowest[:, rows] = np.inf
            self._highest[:, rows] = -np.inf
            for slots, stretch in self._stretches:
                lowest, highest = stretch.extremes()
                rows = as_slice(slots)
                self._lowest[:, rows] = np.minimum(self._lowest[:, rows], lowest.T)
                self._highest[:, rows] = np.maximum(self._highest[:, rows], highest.T)
        self._waiting[:] = False
        self._stretches = []

"""Playing a log's actions through a simulator, at many settings side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from hytq.calibration.segments import Segment
from hytq.errors import RunError
from hytq.simulators.batches import Batch, open_seats
from hytq.simulators.probes import copies_of
from hytq.simulators.shifts.parameters import Parameters
from hytq.simulators.shifts.perturb import Shifted
from hytq.simulators.stepping.faults import Faulty

RUNAWAY = 1e4  # times the log's spread: a replay that is this far off has run away, and is only a bad fit
WHOLE = 1 << 40  # as `every`: the state is set at the start alone
LEAST_HORIZON = 1000

Settings = Mapping[str, float]


class Replayable(Batch, Protocol):
    """All that calibration asks of a simulator. A Gymnasium simulator needs only `reset` and `step` to be one."""

    as_logged: bool  # whether actions reach a plant's model with no bounds, rate or levels

    def quieten(self, seats: np.ndarray) -> None:
        """Takes away what noise can be, until the next reset."""

    def put(self, seats: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        """Sets what can be set of the state. Where a column is not `given`, it is the simulator's own."""

    def assign(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        """Sets a disturbance for the next step."""


class Play(NamedTuple):
    settings: Settings
    segment: Segment
    seed: int
    every: int = 0  # the state is set from the log after each so many steps; or never, if 0
    noisy: bool = False


class Replayer:
    """`spread` is that of the log's columns."""

    def __init__(self, parameters: Parameters, disturbances: Sequence[str], spread: np.ndarray) -> None:
        self.spaces = parameters.spaces
        self.spread = spread
        self._parameters = parameters
        self._disturbances = disturbances
        self._shifted: dict[tuple, Shifted] = {}
        plant = parameters.base.plant
        self.takes_arrays = bool(plant and plant.model.takes_arrays)  # so that more replays cost little more
        # An FMU's state cannot be set, but a measured signal may be one of the starts that it is given.
        measured = [*plant.file.measured] if plant and plant.native else []
        self._shown_starts = {name: at for at, name in enumerate(measured) if plant and name in plant.file.states}
        self._open(LEAST_HORIZON)

    def _open(self, horizon: int) -> None:
        base = self._parameters.shifted({})
        seats = open_seats(base, self.spaces, horizon + 1, lambda: None, copies_of(base, self.spaces, 100).count)
        self._horizon = horizon
        self._seats = cast(Replayable, seats)
        self._seats.as_logged = True
        self._batch = Faulty(seats, base, horizon + 1, 0.0)

    def starts(self, settings: Settings, seeds: np.ndarray) -> np.ndarray:
        """Returns the first observation for each seed."""
        size = min(self._batch.capacity, 8)
        self._batch.simulators[:size] = [self._simulator(settings, False)] * size
        return np.vstack([self._batch.reset(seeds[first : first + size]) for first in range(0, len(seeds), size)])

    def __call__(self, plays: Sequence[Play]) -> list[np.ndarray]:
        """Returns for each play the columns after each step, and last the reward."""
        horizon = max(LEAST_HORIZON, *(len(play.segment) for play in plays))
        if not horizon <= self._horizon < 4 * horizon:  # each episode of a plant costs as much as its horizon
            self.close()
            self._open(horizon)
        self._shifted = dict([*self._shifted.items()][-256:])
        size = self._batch.capacity
        with np.errstate(all="ignore"):
            return [
                path for first in range(0, len(plays), size) for path in self._lockstep(plays[first : first + size])
            ]

    def _settings(self, play: Play) -> Settings:
        """A replay that starts in the middle of a run starts from its own first readings."""
        if play.segment.row == play.segment.run:
            return play.settings
        readings = {name: float(play.segment.columns[0, at]) for name, at in self._shown_starts.items()}
        return {**play.settings, **{name: value for name, value in readings.items() if np.isfinite(value)}}

    def _simulator(self, settings: Settings, noisy: bool) -> Shifted:
        if (key := (*settings.items(), noisy)) not in self._shifted:
            shifted = replace(self._parameters.shifted(settings), breakdown=0.0)
            self._shifted[key] = shifted if noisy else replace(shifted, observation_noise=0.0)
        return self._shifted[key]

    def _lockstep(self, plays: Sequence[Play]) -> list[np.ndarray]:
        batch, seats, count = self._batch, self._seats, len(plays)
        batch.simulators[:count] = [self._simulator(self._settings(play), play.noisy) for play in plays]
        lengths, every = np.array([(len(one.segment), one.every) for one in plays]).T
        logged, pushes = (
            _padded([getattr(one.segment, name) for one in plays]) for name in ("columns", "disturbances")
        )
        actions = _padded([self._slipped(one, batch.simulators[at].noise) for at, one in enumerate(plays)])
        seeds, quiet = np.array([one.seed for one in plays]), np.array([not one.noisy for one in plays])
        now, live = batch.reset(seeds).astype(float), np.arange(count)
        seats.quieten(live[quiet])
        middle = np.nan_to_num(np.where(np.isnan(logged[:, 0]), now, logged[:, 0]))
        paths, since = np.zeros((count, lengths.max(), now.shape[1] + 1)), np.where(every > 0, every, -WHOLE)
        for t in range(lengths.max()):
            if not len(live := live[lengths[live] > t]):
                break
            given = ~np.isnan(logged[live, t])
            if (due := (since[live] >= every[live]) & given.any(axis=1)).any():
                seats.put(live[due], np.where(given, logged[live, t], now[live])[due], given[due])
                since[live[due]] = 0
            for at, name in enumerate(self._disturbances):
                seats.assign(live, name, pushes[live, t, at])
            columns, rewards, terminated, _ = batch.step(live, actions[live, t])
            paths[live, t, :-1], paths[live, t, -1], since = columns, rewards, since + 1
            near = (np.abs(columns - middle[live]) < RUNAWAY * self.spread).all(axis=1) & np.isfinite(rewards)
            if terminated.any() or not near.all():
                stopped = self._stopped(live, paths[:, t], near, terminated, every > 0, seeds, quiet, t)
                paths[live[stopped], t:] = paths[live[stopped], t][:, None].clip(-1e30, 1e30)
                live, columns = live[~stopped], columns[~stopped]
            now[live] = columns
        return [path[:length] for path, length in zip(paths, lengths, strict=True)]

    def _stopped(
        self, live: np.ndarray, rows: np.ndarray, near: np.ndarray, terminated: np.ndarray, *more: Any
    ) -> np.ndarray:
        """Which replays end here. One whose episode has ended goes on from the same state, if that can be set."""
        settable, seeds, quiet, t = more
        for seat in live[np.isnan(rows[live]).any(axis=1)].tolist():
            label = self._batch.simulators[seat].label
            advice = f" at {label}, in step {t} of a replay: narrow the range" if label else f" in step {t} of a replay"
            raise RunError(f"the simulator gives NaN{advice}")
        if len(again := live[terminated & near & settable[live]]):
            self._seats.reset(seeds[again] + t + 1, again)
            self._seats.quieten(again[quiet[again]])
            self._seats.put(again, rows[again, :-1], np.ones_like(rows[again, :-1], bool))
        return ~near | (terminated & ~settable[live])

    def _slipped(self, play: Play, noise: float) -> np.ndarray:
        actions = play.segment.actions
        if not noise:
            return actions
        rng = np.random.default_rng([play.seed, 1])
        uniform = self.spaces.uniform_actions(rng.random(actions.shape))
        return np.where(rng.random(len(actions)) < noise, uniform.T, actions.T).T

    def close(self) -> None:
        self._batch.close()


def _padded(arrays: list[np.ndarray]) -> np.ndarray:
    result = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(result, arrays, strict=True):
        row[: len(array)] = array
    return result

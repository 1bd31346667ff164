"""Playing a log's actions through a simulator, at many settings side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Protocol, cast

import numpy as np

from hytq.calibration.columns import Columns
from hytq.calibration.segments import Segment
from hytq.errors import RunError
from hytq.rollout.perturbed import Perturbed
from hytq.simulators.batches import Batch, open_slots
from hytq.simulators.probes import copies_of
from hytq.simulators.shifts.parameters import Parameters
from hytq.simulators.shifts.perturb import Shifted

SEED = 1_234_567_000  # far from the seeds that a made-up log is likely to have used
RUNAWAY = 1e4  # times the log's spread: a replay that is this far off has run away, and is only a bad fit
ONCE = 1 << 40  # as `every`: the state is set at the start alone
LEAST_HORIZON = 1000

Settings = Mapping[str, float]


class Replayable(Batch, Protocol):
    """All that calibration asks of a simulator. A Gymnasium simulator needs only `reset` and `step` to be one."""

    as_logged: bool  # whether actions reach a plant's model with no bounds, rate or levels

    def quieten(self, slots: np.ndarray) -> None:
        """Takes away what noise can be, until the next reset."""

    def put(self, slots: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        """Sets what can be set of the state. Where a column is not `given`, it is the simulator's own."""

    def assign(self, slots: np.ndarray, name: str, values: np.ndarray) -> None:
        """Sets a disturbance for the next step."""


class Play(NamedTuple):
    settings: Settings
    segment: Segment
    every: int = ONCE  # the state is set from the log after each so many steps; or never, if 0
    seed: int = SEED
    noisy: bool = False


class Replayer:
    def __init__(self, parameters: Parameters, disturbances: Sequence[str], columns: Columns) -> None:
        self.parameters = parameters
        self.columns = columns
        self.sets_state = True  # until a trial shows that it cannot
        self._disturbances = disturbances
        self._simulator = lru_cache(4096)(self._shifted)  # a slot that gets the same object again is not rebuilt
        self._measured_starts = {}  # an FMU's state cannot be set, but a measured signal may be one of its starts
        plant = parameters.base.plant
        if plant and plant.native:
            self._measured_starts = {
                name: at for at, name in enumerate(plant.file.measured) if name in plant.file.states
            }
        self._open(LEAST_HORIZON)

    def _open(self, horizon: int) -> None:
        base = self.parameters.shifted({})
        spaces = self.parameters.spaces
        slots = open_slots(base, spaces, horizon + 1, lambda: None, copies_of(base, spaces, 100).count)
        self._horizon = horizon
        self._slots = cast(Replayable, slots)
        self._slots.as_logged = True
        self._batch = Perturbed(slots, horizon + 1)

    def first_columns(self, settings: Settings, seeds: np.ndarray) -> np.ndarray:
        """Returns the columns that each seed starts with. Their reward is NaN."""
        size = min(self._batch.capacity, 8)
        self._batch.simulators[:size] = [self._simulator(False, *settings.items())] * size
        observations = np.vstack([self._batch.reset(seeds[at : at + size]) for at in range(0, len(seeds), size)])
        return np.column_stack([observations, np.full(len(seeds), np.nan)])

    def __call__(self, plays: Sequence[Play]) -> list[np.ndarray]:
        """Returns the path of each play: its columns after each step."""
        horizon = max(LEAST_HORIZON, *(len(play.segment) for play in plays))
        if not horizon <= self._horizon < 4 * horizon:  # each episode of a plant costs as much as its horizon
            self.close()
            self._open(horizon)
        size = self._batch.capacity
        with np.errstate(all="ignore"):
            return [path for at in range(0, len(plays), size) for path in self._lockstep(plays[at : at + size])]

    def _settings(self, play: Play) -> Settings:
        """A replay that starts in the middle of a run starts from its own first readings."""
        if play.segment.row == play.segment.run:
            return play.settings
        readings = {name: float(play.segment.columns[0, at]) for name, at in self._measured_starts.items()}
        return {**play.settings, **{name: value for name, value in readings.items() if np.isfinite(value)}}

    def _shifted(self, noisy: bool, *settings: tuple[str, float]) -> Shifted:
        kept = {name: value for name, value in settings if noisy or not name.startswith("observation_noise")}
        return replace(self.parameters.shifted(kept), breakdown=0.0)

    def _lockstep(self, plays: Sequence[Play]) -> list[np.ndarray]:
        """Plays as many as the batch has slots. The engine's bookkeeping would make a step up to twice as slow."""
        batch = self._batch
        batch.simulators[: len(plays)] = [self._simulator(play.noisy, *self._settings(play).items()) for play in plays]
        lengths, every, seeds, noisy = np.array([(len(x.segment), x.every, x.seed, x.noisy) for x in plays]).T
        logged = _padded([play.segment.columns[:, :-1] for play in plays])
        disturbances = _padded([play.segment.disturbances for play in plays])
        actions = _padded([play.segment.actions for play in plays])
        settable = (every > 0) & self.sets_state
        given = np.isfinite(logged)
        can_put = given.any(axis=2) & settable[:, None]  # [plays, steps]
        limits = np.where(self.columns.is_measured, RUNAWAY * self.columns.spread, np.inf)[:-1]

        live = np.arange(len(plays))
        paths = np.zeros((len(plays), lengths.max() + 1, len(limits) + 1))  # with the start, as a segment has it
        observations = paths[..., :-1]
        observations[:, 0] = batch.reset(seeds)
        self._slots.quieten(live[noisy == 0])
        origins = np.nan_to_num(np.where(given[:, 0], logged[:, 0], observations[:, 0]))
        next_put = np.zeros_like(every)
        for t in range(lengths.max()):
            live = live[lengths[live] > t]
            if not len(live):
                break
            due = live[(can_put[:, t] & (next_put <= t))[live]]
            if len(due):
                self._slots.put(due, np.where(given[due, t], logged[due, t], observations[due, t]), given[due, t])
                next_put[due] = t + every[due]
            for at, name in enumerate(self._disturbances):
                self._slots.assign(live, name, disturbances[live, t, at])
            columns, rewards, terminated, _ = batch.step(live, actions[live, t])
            observations[live, t + 1] = columns
            paths[live, t + 1, -1] = rewards

            near = (np.abs(columns - origins[live]) < limits).all(axis=1) & np.isfinite(rewards)
            if np.count_nonzero(terminated | ~near):
                for slot in live[np.isnan(paths[live, t + 1]).any(axis=1)]:
                    raise _not_a_number(batch.simulators[slot].label, t)
                stops = ~near | (terminated & ~settable[live])
                again = live[terminated & ~stops]
                if len(again):  # an episode that has ended goes on from the same state
                    self._slots.reset(seeds[again] + t + 1, again)
                    self._slots.quieten(again[noisy[again] == 0])
                    self._slots.put(again, observations[again, t + 1], np.ones_like(given[again, t]))
                paths[live[stops], t + 1 :] = paths[live[stops], t + 1, None].clip(-1e30, 1e30)
                live = live[~stops]
        return [path[1 : 1 + length] for path, length in zip(paths, lengths, strict=True)]

    def close(self) -> None:
        self._batch.close()


def _not_a_number(label: str, step: int) -> RunError:
    if label:
        return RunError(f"the simulator gives NaN at {label}, in step {step} of a replay: narrow the range")
    return RunError(f"the simulator gives NaN in step {step} of a replay")


def _padded(arrays: list[np.ndarray]) -> np.ndarray:
    result = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(result, arrays, strict=True):
        row[: len(array)] = array
    return result

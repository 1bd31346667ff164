"""A family: a simulator whose parameters lie in a box, and are fixed for the length of an episode."""

import numbers
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from hytq.config.ranges import Ranges
from hytq.errors import InputError, describe
from hytq.notes import NoEffectNote, warning
from hytq.processes import call_in_worker
from hytq.simulators.batches import Batch, open_seats
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of
from hytq.simulators.separate import SignOfLife
from hytq.simulators.shifts.channels import is_error
from hytq.simulators.shifts.parameters import Parameters, Settings
from hytq.simulators.shifts.perturb import Shifted
from hytq.simulators.stepping.faults import Faulty
from hytq.simulators.stepping.rollout import Chooser, Episodes, rollout, uniformly
from hytq.spaces import Spaces

_FRICTION = "; of two geoms that touch, MuJoCo takes the one of higher priority, or else the larger friction"
_TRIALS = ((1, 4), (8, 200))  # episodes and steps: most parameters show in the first


class Family:
    """Making one refuses wrong names and ends. A point is an array with a value for each name, in order."""

    def __init__(
        self, simulator: Simulator, uncertain: Mapping[str, tuple[float, float]], flag: str = "--uncertain"
    ) -> None:
        self._parameters = Parameters(simulator, flag)
        self.ranges = Ranges({name: self._ends(name, ends) for name, ends in uncertain.items()})

    def _ends(self, name: str, ends: tuple[float, float]) -> tuple[float, float]:
        nominal = self._parameters.nominal(name)
        if isinstance(nominal, bool | np.bool_) or not isinstance(nominal, numbers.Real | None):
            raise InputError(f"--uncertain {name}: a range is for a number, and this is {type(nominal).__name__}")
        for end in ends:
            self._parameters.shifted({name: end})
        written_whole = all(isinstance(end, int) for end in ends)
        only_whole = self._parameters.is_general(name) and not (is_error(name) and self._parameters.spaces.continuous)
        if self._parameters.whole(name) and (written_whole or only_whole):
            return int(ends[0]), int(ends[1])
        return float(ends[0]), float(ends[1])

    def shifted(self, settings: Settings) -> Shifted:
        """Returns the simulator with these settings, whether or not they are of the family."""
        return self._parameters.shifted(settings)

    def at(self, point: np.ndarray) -> Shifted:
        return self.shifted(self.ranges.settings(point))

    def each(self, points: np.ndarray, settings: Settings | None = None) -> list[Shifted]:
        """Returns the simulator at each of [N, P] points, with `settings` over them. Equal points share one."""
        at = cache(lambda point: self.shifted({**self.ranges.settings(point), **(settings or {})}))
        return [at(point) for point in map(tuple, points.tolist())]

    def check(self, horizon: int, seconds: float = 60.0) -> list[str]:
        """Tries the ends and the middle of each range, and returns what the user should know before training.

        One call of the simulator may take `seconds`.
        """
        return call_in_worker(lambda: self._checked(horizon), seconds) if self.ranges.names else []

    def _checked(self, horizon: int) -> list[str]:
        ranges = self.ranges
        notes = []
        for index, name in enumerate(ranges.names):
            unit = np.full((3, len(ranges.names)), 0.5)
            unit[:, index] = 0, 0.5, 1
            points = np.unique(ranges.points(unit), axis=0)
            if self._parameters.is_general(name) or len(points) == 1:
                continue
            for point in points[[0, -1]]:
                self._parameters.checked(ranges.settings(point))
            if ranges.whole[index]:
                low, high = ranges.ends[name]
                notes.append(f"{name} takes whole numbers only; for those between, write {name}={low}.0:{high}.0")
            if flat := self._flat(points, horizon):
                why = _FRICTION if name.endswith(".friction") else ""
                span = f"from {points[flat[0], index]:g} to {points[flat[-1] + 1, index]:g}"
                text = f"{name} changes nothing {span}, in {_TRIALS[-1][0]} random episodes{why}"
                notes.append(warning(text, NoEffectNote))
        return notes

    def _flat(self, points: np.ndarray, horizon: int) -> list[int]:
        """Which of the points give the same episodes as the next."""
        flat = list(range(len(points) - 1))
        for episodes, steps in _TRIALS:
            needed = {*flat, *(index + 1 for index in flat)}
            traces = {index: self._trace(points[index], episodes, horizon, min(steps, horizon)) for index in needed}
            flat = [index for index in flat if traces[index] == traces[index + 1]]
        return flat

    def _trace(self, point: np.ndarray, episodes: int, horizon: int, steps: int) -> bytes:
        spaces = self._parameters.spaces
        try:
            with closing(open_seats(self.at(point), spaces, horizon, lambda: None, 1)) as batch:
                rows = rollout(batch, uniformly(spaces), episodes=episodes, horizon=steps, seed=0).recorded
        except Exception as error:
            where = ", ".join(f"{name}={value:g}" for name, value in self.ranges.settings(point).items())
            raise InputError(f"--uncertain: the simulator fails at {where}: {describe(error)}") from error
        return b"".join(array.tobytes() for array in rows.arrays().values())


class FamilyBatch:
    """Episodes side by side, each at a point of its own. `fail_reward` is what a breakdown pays for each step left."""

    def __init__(
        self, family: Family, spaces: Spaces, horizon: int, fail_reward: float = 0.0, pulse: SignOfLife = lambda: None
    ) -> None:
        low = family.at(family.ranges.low)
        high = family.at(family.ranges.high)
        self.copies = copies_of(low, spaces, horizon, pulse, other=high)
        self._family = family
        self._horizon = horizon
        seats = open_seats(low, spaces, horizon, pulse, self.copies.count)
        self.batch: Batch = Faulty(seats, low, horizon, fail_reward, stored=True)

    def rollout(self, choose: Chooser, points: np.ndarray, shift: float = 0.0, **options: Any) -> Episodes:
        """An episode for each of [N, P] points. `shift` is added action noise. `options` are those of `rollout`."""
        simulators = [self._family.at(point) for point in points]

        def prepare(episodes: slice) -> None:
            self.batch.simulators[: episodes.stop - episodes.start] = simulators[episodes]

        noise = np.array([min(1, one.noise + shift) for one in simulators])
        horizon = self._horizon
        done = rollout(
            self.batch, choose, episodes=len(points), horizon=horizon, noise=noise, prepare=prepare, **options
        )
        if (rows := done.transitions) is None:
            return done
        return replace(done, transitions=rows.with_extras(parameters=points[np.cumsum(rows.steps == 0) - 1]))

    def close(self) -> None:
        self.batch.close()

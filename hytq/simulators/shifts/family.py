"""A family: a simulator whose parameters lie in a box, and are fixed for the length of an episode."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from hytq.config.ranges import Ranges, share_of
from hytq.config.request import flag, parse
from hytq.errors import InputError
from hytq.files import Json
from hytq.notes import warning
from hytq.simulators.batches import Batch, open_seats
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of
from hytq.simulators.separate import SignOfLife
from hytq.simulators.shifts.channels import is_error
from hytq.simulators.shifts.parameters import Parameters, Settings
from hytq.simulators.shifts.perturb import Shifted
from hytq.simulators.stepping.faults import Faulty
from hytq.simulators.stepping.rollout import Chooser, Episodes, rollout
from hytq.spaces import Spaces


class Family:
    """Making one refuses wrong names and ends. A point is an array with a value for each name, in order."""

    def __init__(
        self, simulator: Simulator, uncertain: Mapping[str, tuple[float, float]], flag: str = "--uncertain"
    ) -> None:
        self.parameters = Parameters(simulator, flag)
        self.ranges = Ranges({name: self._ends(name, ends) for name, ends in uncertain.items()})

    def _ends(self, name: str, ends: tuple[float, float]) -> tuple[float, float]:
        nominal = self.parameters.nominal(name)
        if isinstance(nominal, bool | np.bool_) or not isinstance(nominal, numbers.Real | None):
            raise InputError(f"--uncertain {name}: a range is for a number, and this is {type(nominal).__name__}")
        for end in ends:
            self.parameters.shifted({name: end})
        written_whole = all(isinstance(end, int) for end in ends)
        only_whole = self.parameters.is_general(name) and not (is_error(name) and self.parameters.spaces.continuous)
        if self.parameters.whole(name) and (written_whole or only_whole):
            return int(ends[0]), int(ends[1])
        return float(ends[0]), float(ends[1])

    def shifted(self, settings: Settings) -> Shifted:
        """Returns the simulator with these settings, whether or not they are of the family."""
        return self.parameters.shifted(settings)

    def at(self, point: np.ndarray) -> Shifted:
        return self.shifted(self.ranges.settings(point))

    def each(self, points: np.ndarray, settings: Settings | None = None) -> list[Shifted]:
        """Returns the simulator at each of [N, P] points, with `settings` over them. Equal points share one."""
        at = cache(lambda point: self.shifted({**self.ranges.settings(point), **(settings or {})}))
        return [at(point) for point in map(tuple, points.tolist())]

    def memory_notes(self, history: int) -> list[str]:
        """Returns a warning if a delay in the family hides actions that a policy with this `history` has forgotten."""
        delays = [high for name, (_, high) in self.ranges.ends.items() if name.partition(".")[0] == "action_delay"]
        needed = math.ceil(max(delays, default=0)) + 1
        if history >= needed or self.parameters.base.plant:  # a plant's policy has a memory of its own
            return []
        text = f"under a delay of {max(delays):g} steps, the policy cannot see the actions that are still on their way"
        return [warning(f"{text}: give --history {needed}")]


def in_numbers(settings: Json, factory: Callable[..., gymnasium.Env] | None) -> Json:
    """Returns a user's settings with each end of a range such as 80%:120% replaced by its number."""
    relative = [field for field in ("uncertain", "start") if any(map(_has_share, settings.get(field, {}).values()))]
    if not relative:
        return settings
    if not settings.get("env"):
        raise InputError("a percentage is of the simulator's own value: give --env too, or numbers")
    config = parse({name: value for name, value in settings.items() if name not in relative})
    settings = dict(settings)
    for field in relative:
        parameters = Parameters(Simulator.of(config, factory), flag(field))
        settings[field] = {
            name: tuple(sorted(float(parameters.absolute(name, end)) for end in ends)) if _has_share(ends) else ends
            for name, ends in settings[field].items()
        }
    return settings


def _has_share(ends: tuple) -> bool:
    return any(share_of(end) is not None for end in ends)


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

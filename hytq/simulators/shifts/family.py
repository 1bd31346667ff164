"""A family: a simulator whose parameters lie in a box, and are fixed for the length of an episode."""

import math
import numbers
from collections.abc import Callable, Mapping
from functools import cache, partial

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from hytq.config.ranges import Ranges, share_of
from hytq.config.request import flag, parse
from hytq.errors import InputError
from hytq.files import Json
from hytq.notes import warning
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.channels import is_error
from hytq.simulators.shifts.parameters import Parameters, Settings
from hytq.simulators.shifts.perturb import Shifted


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

    def at(self, point: ArrayLike, settings: Settings | None = None) -> Shifted:
        """Returns the simulator at a point, with `settings` over it."""
        return self.parameters.shifted({**self.ranges.settings(point), **(settings or {})})

    def each(self, points: np.ndarray, settings: Settings) -> list[Shifted]:
        """Returns the simulator at each of [N, P] points. Equal points share one."""
        at = cache(partial(self.at, settings=settings))
        return [at(tuple(point)) for point in points.tolist()]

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

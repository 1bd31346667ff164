"""Any `dm_env.Environment` as a `gymnasium.Env`. Shimmy's own class takes only dm_control's."""

import random
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property, reduce
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

_GENERATORS = np.random.Generator | np.random.RandomState | random.Random
_MARKED_SEED = 1_618_033_988  # no other number in a simulator is likely to equal it

Place = tuple[Any, ...]  # the attributes, keys and indices that lead to a value


class DmEnv(gymnasium.Env):
    """A dm_env takes its seed when it is made. So a seeded reset makes another, and takes over that one's generators.

    All else stays, so that changed parameters keep their values.
    """

    stepped_as = "a dm_env environment"

    def __init__(self, env: Any, remake: Callable[..., Any] | None) -> None:
        from shimmy.utils.dm_env import dm_spec2gym_space

        self._env = env
        self._remake = remake
        self.observation_space = dm_spec2gym_space(env.observation_spec())
        self.action_space = dm_spec2gym_space(env.action_spec())

    @property
    def unwrapped(self) -> Any:
        return self._env

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        if seed is not None:
            self.replace_generators(seed)
        return self._env.reset().observation, {}

    def step(self, action: object) -> tuple[object, float, bool, bool, dict]:
        time_step = self._env.step(action)
        terminated = bool(time_step.last() and time_step.discount == 0)
        truncated = bool(time_step.last() and not terminated)
        return time_step.observation, float(time_step.reward or 0), terminated, truncated, {}

    def close(self) -> None:
        self._env.close()

    def replace_generators(self, seed: int) -> None:
        """Gives the simulator the generators of one that was made with this seed."""
        if self._remake is None:
            return
        with closing(self._remake(seed=seed)) as fresh:
            for *path, key in self._seeded_places:
                holder = reduce(_entry, path, self._env)
                entries = holder if isinstance(holder, Mapping | list) else vars(holder)
                entries[key] = reduce(_entry, [*path, key], fresh)  # type: ignore[index]

    @cached_property
    def _seeded_places(self) -> list[Place]:
        """Where the simulator keeps a generator or its seed, under any wrappers."""
        places: list[Place] = []
        with closing(self._remake(seed=_MARKED_SEED)) as marked:  # type: ignore[misc]
            queue: deque[tuple[Place, object]] = deque([((), marked)])
            visited = set()
            while queue:
                place, value = queue.popleft()
                if _follows_seed(value):
                    places.append(place)
                elif id(value) not in visited:
                    visited.add(id(value))
                    queue.extend(((*place, key), entry) for key, entry in _entries(value).items())
        return places


def _follows_seed(value: object) -> bool:
    """Whether it is a generator, a method of one, the marked seed itself, or a tuple with any of those."""
    if isinstance(value, tuple):
        return any(map(_follows_seed, value))
    if isinstance(value, int | np.integer):
        return bool(value == _MARKED_SEED)
    return isinstance(value.__self__ if callable(value) and hasattr(value, "__self__") else value, _GENERATORS)


def _entries(holder: object) -> Mapping:
    if isinstance(holder, Mapping):
        return holder
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    return {} if isinstance(holder, type | ModuleType) else getattr(holder, "__dict__", {})


def _entry(holder: object, key: object) -> Any:
    return _entries(holder)[key]

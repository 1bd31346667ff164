"""A simulator of the old `gym` as a `gymnasium.Env`. Shimmy has no class for the interface of gym 0.22 to 0.25.

| Written for  | Its seed         | `reset` returns                            | `step` returns                       |
|--------------|------------------|--------------------------------------------|--------------------------------------|
| up to 0.21   | `seed(seed)`     | the observation                            | four values                          |
| 0.22 to 0.25 | `reset(seed=)`   | the observation; with `return_info`, both  | four, or five with `new_step_api`    |
| 0.26         | `reset(seed=)`   | the observation and the info               | five values                          |

The installed version does not tell which, since a simulator may be older than it.
"""

import inspect
from collections.abc import Callable
from typing import Any

import gym
import gymnasium
from gymnasium import spaces
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from hytq.errors import InputError


def registered(env_id: str, max_episode_steps: int | None = None, **args: object) -> gymnasium.Env:
    return adapted(gym.make(env_id, **args), max_episode_steps)


def adapted(env: Any, limit: int | None = None) -> gymnasium.Env:
    """Gymnasium's TimeLimit takes the place of an outermost old one. A `limit` replaces its steps."""
    if isinstance(env, gym.wrappers.TimeLimit):
        limit = limit or env._max_episode_steps
        env = env.env
    return gymnasium.wrappers.TimeLimit(OldGym(env), limit) if limit else OldGym(env)


class OldGym(gymnasium.Env):
    stepped_as = "written for the old gym"
    render_mode = "rgb_array"

    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space = _converted(env.observation_space)
        self.action_space = _converted(env.action_space)
        self.metadata = env.metadata
        resets = []
        while isinstance(env, gym.Wrapper):
            resets.append(env.reset)
            env = env.env
        self._takes_seed = _names(env.reset, "seed") and all(_takes(reset, "seed") for reset in resets)
        # A user's wrapper may pass return_info on, and then mistake the pair for an observation.
        users_resets = [reset for reset in resets if not reset.__module__.startswith("gym.")]
        self._takes_return_info = all(_names(reset, "return_info") for reset in [env.reset, *users_resets])

    def __getattr__(self, name: str) -> Any:
        """The simulator's own methods, such as `action_masks`, stay within reach."""
        return getattr(self._env, name)

    @property
    def unwrapped(self) -> Any:
        return self._env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        arguments: dict[str, object] = {}
        if self._takes_seed:
            arguments["seed"] = seed
        elif seed is not None:
            self._env.seed(seed)
        if self._takes_return_info:
            arguments["return_info"] = True
        start = self._env.reset(**arguments)
        has_info = isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)
        if has_info and not (isinstance(self.observation_space, spaces.Tuple) and start in self.observation_space):
            return start
        return start, {}

    def step(self, action: object) -> Any:
        return convert_to_terminated_truncated_step_api(self._env.step(action))

    def render(self) -> Any:
        if _takes(self.unwrapped.render, "mode"):
            return self._env.render(mode="rgb_array")
        self.unwrapped.render_mode = "rgb_array"
        return self._env.render()

    def close(self) -> None:
        self._env.close()


def _names(method: Callable, name: str) -> bool:
    return name in inspect.signature(method).parameters


def _takes(method: Callable, name: str) -> bool:
    """Whether the method names this keyword, or takes any."""
    return _names(method, name) or inspect.getfullargspec(method).varkw is not None


def _converted(space: Any) -> gymnasium.Space:
    match space:
        case gym.spaces.Box():
            return spaces.Box(space.low, space.high, space.shape, space.low.dtype.type)
        case gym.spaces.Discrete():
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case gym.spaces.MultiDiscrete():
            return spaces.MultiDiscrete(space.nvec)
        case gym.spaces.MultiBinary():
            return spaces.MultiBinary(space.n)
        case gym.spaces.Tuple():
            return spaces.Tuple(map(_converted, space.spaces))
        case gym.spaces.Dict():
            return spaces.Dict({key: _converted(part) for key, part in space.spaces.items()})
    raise InputError(f"spaces must be Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, not {space}")

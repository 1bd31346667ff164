"""Simulators of other forms as one `gymnasium.Env`: vector environments, EnvPool, dm_env and the old gym."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from hytq.errors import InputError
from hytq.spaces.layout import flat_actions, from_columns

Remake = Callable[..., Any] | None  # makes the simulator anew from a `seed`, for a form that takes none at its reset


def made(maker: Callable[..., Any], args: Mapping[str, Any]) -> Any:
    """What a user's function gives. One that takes `num_envs` is asked for a single copy."""
    named = inspect.signature(maker).parameters
    make = partial(maker, **{**args, **({"num_envs": 1} if "num_envs" in named else {})})
    return adapted(make(), make if "seed" in named else None)


def registered(name: str, args: Mapping[str, Any]) -> Any:
    """The simulator of an id. `envpool:ID` and `gym:ID` name those libraries' own registries."""
    module, _, own = name.rpartition(":")
    if module == "envpool":
        import envpool

        make = partial(envpool.make, own, env_type="gymnasium", **{**args, "num_envs": 1})
        return adapted(make(), make)
    if module == "gym":
        import gym

        return adapted(gym.make(own, **args))
    if module or own.startswith("dm_control/"):
        __import__(module or "shimmy")
    if (spec := gymnasium.registry.get(own)) and spec.entry_point is None:
        limit = args.get("max_episode_steps") or spec.max_episode_steps
        env = adapted(gymnasium.make_vec(own, 1, "vector_entry_point", **_taken(spec.vector_entry_point, args)))
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
    env = gymnasium.make(own, disable_env_checker=True, **args)
    unlimited = own.startswith("dm_control/") and "max_episode_steps" not in args
    return _with_step_limit(env, env.unwrapped) if unlimited else env


def _taken(entry: Any, args: Mapping[str, Any]) -> dict[str, Any]:
    creator = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    named = inspect.signature(creator).parameters
    return {name: value for name, value in args.items() if name != "max_episode_steps" or name in named}


def adapted(thing: Any, remake: Remake = None) -> Any:
    """A `gymnasium.Env`, or else the thing as it is."""
    packages = {kind.__module__.partition(".")[0] for kind in type(thing).__mro__}
    if "envpool" in packages:
        limit = thing.config["max_episode_steps"]
        return gymnasium.wrappers.TimeLimit(FirstOfVector(thing, len(thing), "an EnvPool", remake), limit)
    if isinstance(thing, SyncVectorEnv | AsyncVectorEnv):
        thing.close()
        env = thing.env_fns[0]()
        return Named(env, env.unwrapped, f"a {type(thing).__name__}, whose copies hytq makes and steps itself")
    if isinstance(thing, VectorEnv):
        if "Normalize" in str(thing):
            raise InputError("a saved policy would lack what its normaliser learns: take that wrapper off")
        return FirstOfVector(thing, thing.num_envs, "a vector environment")
    if "dm_control" in packages:
        from shimmy import DmControlCompatibilityV0

        return _with_step_limit(DmControlCompatibilityV0(thing, render_mode="rgb_array"), thing)
    if "dm_env" in packages:
        return DmEnv(thing, remake)
    if "gym" in packages:
        from shimmy import GymV21CompatibilityV0, GymV26CompatibilityV0

        newer = "seed" in inspect.signature(thing.unwrapped.reset).parameters
        env = (GymV26CompatibilityV0 if newer else GymV21CompatibilityV0)(env=thing)
        env = Named(env, thing.unwrapped, "written for the old gym, and stepped through Shimmy")
        limit = getattr(thing, "_max_episode_steps", None) if hasattr(type(thing), "class_name") else None
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
    return thing


def _with_step_limit(env: gymnasium.Env, source: Any) -> gymnasium.Env:
    limit = getattr(source, "_step_limit", np.inf)  # dm_control tells it in no other way
    env = Named(env, env.unwrapped, "a dm_control environment, stepped through Shimmy")
    return gymnasium.wrappers.TimeLimit(env, round(limit)) if np.isfinite(limit) else env


def form_of(env: gymnasium.Env) -> str | None:
    return env.get_wrapper_attr("stepped_as") if env.has_wrapper_attr("stepped_as") else None


class Named(gymnasium.Wrapper):
    """Says what form a simulator has. `core` is the object that holds its parameters."""

    def __init__(self, env: gymnasium.Env, core: Any, stepped_as: str) -> None:
        super().__init__(env)
        self._core, self.stepped_as = core, stepped_as

    @property
    def unwrapped(self) -> Any:
        return self._core


class FirstOfVector(gymnasium.Env):
    """The first copy of a vector environment. Each episode starts with a reset, so any autoreset mode serves."""

    def __init__(self, vector: Any, count: int, kind: str, remake: Remake = None) -> None:
        self._vector, self._count, self._remake = vector, count, remake
        self.observation_space = getattr(vector, "single_observation_space", None) or vector.observation_space
        self.action_space = getattr(vector, "single_action_space", None) or vector.action_space
        self._batched = gymnasium.vector.utils.batch_space(self.observation_space, count)
        self.metadata, self.render_mode = dict(vector.metadata or {}), getattr(vector, "render_mode", None)
        advice = f", of whose {count} copies only one is used: let its function take num_envs" * (count > 1)
        self.stepped_as = kind + (advice or ", made with one copy for each episode that is under way")

    @property
    def unwrapped(self) -> Any:
        return self._vector.unwrapped if isinstance(self._vector, VectorEnv) else self

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._remake and seed is not None:
            self._vector = self._remake(seed=seed)
        seeded = {"seed": seed} if "seed" in inspect.signature(self._vector.reset).parameters else {}
        observations, infos = self._vector.reset(**seeded)
        return next(iterate(self._batched, observations)), first_info(infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = _stacked(self.action_space, [action] * self._count)
        observations, rewards, terminated, truncated, infos = self._vector.step(actions)
        info = first_info(infos)
        observation = info.pop("final_obs") if "final_obs" in info else next(iterate(self._batched, observations))
        return observation, rewards[0], terminated[0], truncated[0], info.get("final_info", info)

    def render(self) -> Any:
        return self._vector.render()[0]

    def close(self) -> None:
        self._vector.close()


class NextStep(gymnasium.vector.VectorWrapper):
    """Gives each episode's last observation with its end, and can be stepped past it, whatever the autoreset mode."""

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        space, mode = self.single_observation_space, str(self.metadata.get("autoreset_mode")).upper()
        if "final_obs" in infos:
            pairs = zip(infos["final_obs"], iterate(self.observation_space, observations), strict=True)
            last = [now if final is None else final for final, now in pairs]
            observations = _stacked(space, last)
        elif mode.endswith("DISABLED") and (ended := np.logical_or(terminated, truncated)).any():
            observations, rewards, terminated, truncated = deepcopy((observations, rewards, terminated, truncated))
            self.env.reset(options={"reset_mask": ended})
        return observations, rewards, terminated, truncated, infos


def _stacked(space: gymnasium.Space, values: list[Any]) -> Any:
    out: Any = create_empty_array(space, len(values))
    return concatenate(space, values, out)


def first_info(infos: Mapping[str, Any]) -> dict[str, Any]:
    """Of a vector environment's, in which `_name` marks the copies that gave `name`."""
    info = {}
    for name, values in infos.items():
        if not name.startswith("_") and infos.get(f"_{name}", [True])[0]:
            with suppress(TypeError, IndexError):  # one value for all copies
                info[name] = first_info(values) if isinstance(values, Mapping) else values[0]
    return info


class DmEnv(gymnasium.Env):
    """Any `dm_env.Environment`. Shimmy's own class takes only dm_control's."""

    stepped_as = "a dm_env environment"

    def __init__(self, env: Any, remake: Remake) -> None:
        from shimmy.utils.dm_env import dm_spec2gym_space

        self._env, self._remake = env, remake
        self.observation_space, self.action_space = map(dm_spec2gym_space, (env.observation_spec(), env.action_spec()))

    @property
    def unwrapped(self) -> Any:
        return self._env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._remake and seed is not None:  # only its generators are taken, so that changed parameters stay
            kinds = np.random.Generator | np.random.RandomState
            fresh = vars(self._remake(seed=seed))
            vars(self._env).update({name: value for name, value in fresh.items() if isinstance(value, kinds)})
        return self._env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        now = self._env.step(action)
        terminated = now.last() and now.discount == 0
        return now.observation, float(now.reward or 0), bool(terminated), bool(now.last() and not terminated), {}

    def close(self) -> None:
        self._env.close()


class FlatActions(gymnasium.ActionWrapper):
    """Takes a Dict's or a Tuple's actions as one row of numbers."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.action_parts, self.action_space = env.action_space, flat_actions(env.action_space)

    def action(self, action: Any) -> Any:
        parts = from_columns(self.action_parts, np.asarray(action)[None], whole=True)
        return next(iterate(gymnasium.vector.utils.batch_space(self.action_parts), parts))

"""Telling which form a simulator has, and giving it the adapter for that form."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from hytq.errors import InputError
from hytq.simulators.forms.deepmind import DmEnv
from hytq.simulators.forms.vectors import FirstOfVector, NextStep
from hytq.spaces.layout import flat_actions, from_columns


def made(maker: Callable[..., object], args: Mapping[str, Any]) -> object:
    """Returns what a user's function gives, adapted. One that takes `num_envs` is asked for a single copy."""
    parameters = inspect.signature(maker).parameters
    make = partial(maker, **args)
    if "num_envs" in parameters:
        make = partial(make, num_envs=1)
    return adapted(make(), make if "seed" in parameters else None)


def registered(name: str, args: Mapping[str, Any], renders: bool) -> object:
    """Returns the simulator of an id. `envpool:ID` and `gym:ID` name those libraries' own registries."""
    module, _, env_id = name.rpartition(":")
    if module == "envpool":
        import envpool

        make = partial(envpool.make, env_id, env_type="gymnasium", **{**args, "num_envs": 1})
        return adapted(make(), make)
    if module == "gym":
        from hytq.simulators.forms import old_gym

        return old_gym.registered(env_id, **args)
    if renders:
        args = {**args, "render_mode": "rgb_array"}
    is_dm_control = env_id.startswith("dm_control/")
    if module or is_dm_control:
        __import__(module or "shimmy")
    spec = gymnasium.registry.get(env_id)
    if spec and spec.entry_point is None:
        limit = args.get("max_episode_steps") or spec.max_episode_steps
        if "max_episode_steps" not in vector_parameters(spec):
            args = {name: value for name, value in args.items() if name != "max_episode_steps"}
        env = adapted(gymnasium.make_vec(env_id, 1, "vector_entry_point", **args))
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
    env = gymnasium.make(env_id, disable_env_checker=True, **args)
    if is_dm_control and "max_episode_steps" not in args:
        return _with_step_limit(env, env.unwrapped)
    return env


def vector_parameters(spec: EnvSpec) -> set[str]:
    """Returns the names of the arguments that a registered simulator's vector form takes."""
    entry: Any = spec.vector_entry_point
    return set(inspect.signature(load_env_creator(entry) if isinstance(entry, str) else entry).parameters)


def adapted(source: Any, remake: Callable[..., Any] | None = None) -> Any:
    """Returns a `gymnasium.Env` if the source's form is known, or else the source as it is.

    `remake(seed=)` serves a form that takes no seed at its reset.
    """
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "envpool" in packages:
        env = FirstOfVector(source, len(source), "an EnvPool", remake)
        return gymnasium.wrappers.TimeLimit(env, source.config["max_episode_steps"])
    if isinstance(source, SyncVectorEnv | AsyncVectorEnv):
        source.close()
        first = source.env_fns[0]()
        return Named(first, f"a {type(source).__name__}, whose copies hytq makes and steps itself")
    if isinstance(source, VectorEnv):
        if "Normalize" in str(source):
            raise InputError("a saved policy would lack what its normaliser learns: take that wrapper off")
        return FirstOfVector(NextStep(source), source.num_envs, "a vector environment")
    if "dm_control" in packages:
        from shimmy import DmControlCompatibilityV0

        return _with_step_limit(DmControlCompatibilityV0(source, render_mode="rgb_array"), source)
    if "dm_env" in packages:
        return DmEnv(source, remake)
    if "gym" in packages:
        from hytq.simulators.forms import old_gym

        return old_gym.adapted(source)
    return source


def _with_step_limit(env: gymnasium.Env, source: object) -> gymnasium.Env:
    limit = getattr(source, "_step_limit", np.inf)  # dm_control tells it in no other way
    env = Named(env, "a dm_control environment, stepped through Shimmy")
    return gymnasium.wrappers.TimeLimit(env, round(limit)) if np.isfinite(limit) else env


def form_of(env: gymnasium.Env) -> str | None:
    """Returns the simulator's form in words, or None for a plain `gymnasium.Env`."""
    return env.get_wrapper_attr("stepped_as") if env.has_wrapper_attr("stepped_as") else None


class Named(gymnasium.Wrapper):
    """Says what form a simulator had."""

    def __init__(self, env: gymnasium.Env, stepped_as: str) -> None:
        super().__init__(env)
        self.stepped_as = stepped_as


class FlatActions(gymnasium.ActionWrapper):
    """Takes a Dict's or a Tuple's actions as one row of numbers."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.action_parts = env.action_space
        self.action_space = flat_actions(env.action_space)

    def action(self, action: np.ndarray) -> object:
        parts = from_columns(self.action_parts, np.asarray(action)[None], whole=True)
        return next(iterate(batch_space(self.action_parts), parts))

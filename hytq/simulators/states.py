"""Putting a simulator in the state that an observation shows, where a way is known; and taking its noise away."""

from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from hytq.simulators.guests.hosting import at_home
from hytq.spaces import Spaces

METHOD = "set_observation"  # a user's own way
MUJOCO_SPEED_LIMIT = 10.0  # Hopper and Walker2d report no speed beyond this


def _angles(observation: np.ndarray, count: int) -> np.ndarray:
    """The state behind `count` pairs of cosine and sine, followed by speeds."""
    pairs, speeds = np.split(np.asarray(observation, np.float64), [2 * count])
    return np.concatenate([np.arctan2(pairs[1::2], pairs[::2]), speeds])


# By class: the attribute that holds the state, and its value for an observation.
_KNOWN: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(
        ("CartPoleEnv", "MountainCarEnv", "Continuous_MountainCarEnv"), ("state", lambda seen: seen.astype(np.float64))
    ),
    "PendulumEnv": ("state", lambda seen: _angles(seen, 1)),
    "AcrobotEnv": ("state", lambda seen: _angles(seen, 2)),
    **dict.fromkeys(("CliffWalkingEnv", "FrozenLakeEnv", "TaxiEnv"), ("s", int)),
}


def _setter(env: gymnasium.Env) -> Callable[[Any], None] | None:
    if env.has_wrapper_attr(METHOD):
        return env.get_wrapper_attr(METHOD)
    core: Any = env.unwrapped
    if "qvel" in getattr(core, "observation_structure", ()):
        return lambda observation: _set_joints(core, observation)
    for kind in type(core).__mro__:
        if kind.__name__ in _KNOWN and kind.__module__.startswith("gymnasium."):
            attribute, state = _KNOWN[kind.__name__]
            return lambda observation: setattr(core, attribute, state(observation))
    return None


@at_home
def can_put(env: gymnasium.Env) -> bool:
    """Whether a way is known. A wrapper or a hidden variable may defeat it, so try it first."""
    return _setter(env) is not None


def put(env: Any, observation: Any) -> None:
    if hasattr(env, "notice"):  # a correction reads the state too
        env.notice(observation)
    _put(env, observation)


@at_home
def _put(env: Any, observation: Any) -> None:
    if "_put_state" not in vars(env):
        vars(env)["_put_state"] = _setter(env)
    env._put_state(observation)


def each_observation(spaces: Spaces, columns: np.ndarray) -> Iterable[Any]:
    """As the simulator would give them, each its own copy."""
    if isinstance(spaces.observation, gymnasium.spaces.Box):
        return spaces.observations(columns.copy())
    return iterate(batch_space(spaces.observation, len(columns)), spaces.observations(columns.copy()))


def _set_joints(core: Any, observation: np.ndarray) -> None:
    """Positions that are not observed stay as they are, and so do speeds that the observation has clipped."""
    positions, seen, own = core.data.qpos.copy(), core.observation_structure["qpos"], core.data.qvel
    positions[len(positions) - seen :], speeds = observation[:seen], observation[seen : seen + core.model.nv]
    clipped = (np.abs(own) > MUJOCO_SPEED_LIMIT) & (
        np.abs(core._get_obs()[seen : seen + len(own)]) == MUJOCO_SPEED_LIMIT
    )
    hidden = (own - own.clip(-MUJOCO_SPEED_LIMIT, MUJOCO_SPEED_LIMIT)) * (
        np.abs(speeds - np.sign(own) * MUJOCO_SPEED_LIMIT) < 1
    )
    core.set_state(positions, speeds + clipped * hidden)


class _Quiet(np.random.Generator):
    """Its normal draws are their means."""

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return super().normal(loc, 0 * np.asarray(scale), size)

    def standard_normal(self, *arguments: Any, **named: Any) -> Any:
        return 0 * super().standard_normal(*arguments, **named)


@at_home
def quieten(env: gymnasium.Env) -> None:
    """Takes away the normal noise of its `np_random`, until its next reset with a seed."""
    if isinstance(generator := getattr(env.unwrapped, "np_random", None), np.random.Generator):
        env.unwrapped.np_random = _Quiet(generator.bit_generator)

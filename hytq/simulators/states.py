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
    """Returns the state behind `count` pairs of cosine and sine, followed by speeds."""
    pairs, speeds = np.split(np.asarray(observation, np.float64), [2 * count])
    return np.concatenate([np.arctan2(pairs[1::2], pairs[::2]), speeds])


# By class: the attribute that holds the state, and its value for an observation.
_KNOWN: dict[str, tuple[str, Callable[[np.ndarray], object]]] = {
    **dict.fromkeys(
        ("CartPoleEnv", "MountainCarEnv", "Continuous_MountainCarEnv"),
        ("state", lambda observation: observation.astype(np.float64)),
    ),
    "PendulumEnv": ("state", lambda observation: _angles(observation, 1)),
    "AcrobotEnv": ("state", lambda observation: _angles(observation, 2)),
    **dict.fromkeys(("CliffWalkingEnv", "FrozenLakeEnv", "TaxiEnv"), ("s", int)),
}


def _setter(env: gymnasium.Env) -> Callable[[np.ndarray], None] | None:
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
    """Returns whether a way is known. A wrapper or a hidden variable may defeat it, so try it first."""
    return _setter(env) is not None


def put(env: gymnasium.Env, observation: object) -> None:
    """Puts the simulator in the state that the observation shows."""
    if hasattr(env, "notice"):  # a correction reads the state too
        env.notice(observation)
    _put(env, observation)


@at_home
def _put(env: gymnasium.Env, observation: object) -> None:
    if "_put_state" not in vars(env):
        vars(env)["_put_state"] = _setter(env)
    vars(env)["_put_state"](observation)


def each_observation(spaces: Spaces, columns: np.ndarray) -> Iterable[object]:
    """Returns the observations of these columns as the simulator would give them, each its own copy."""
    if isinstance(spaces.observation, gymnasium.spaces.Box):
        return spaces.observations(columns.copy())
    return iterate(batch_space(spaces.observation, len(columns)), spaces.observations(columns.copy()))


def _set_joints(core: Any, observation: np.ndarray) -> None:
    """Sets a MuJoCo body's state. Positions that are not observed stay, and so does what clipping hides of a speed."""
    observed = core.observation_structure["qpos"]
    speed_columns = slice(observed, observed + core.model.nv)
    positions = core.data.qpos.copy()
    positions[len(positions) - observed :] = observation[:observed]
    speeds = observation[speed_columns]
    current = core.data.qvel
    excess = current - current.clip(-MUJOCO_SPEED_LIMIT, MUJOCO_SPEED_LIMIT)
    is_clipped = np.abs(core._get_obs()[speed_columns]) == MUJOCO_SPEED_LIMIT
    stays_at_limit = np.abs(speeds - np.sign(current) * MUJOCO_SPEED_LIMIT) < 1
    core.set_state(positions, speeds + np.where(is_clipped & stays_at_limit, excess, 0))


class _Quiet(np.random.Generator):
    """A generator whose normal draws are their means."""

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return super().normal(loc, 0 * np.asarray(scale), size)

    def standard_normal(self, *arguments: Any, **named: Any) -> Any:
        return 0 * super().standard_normal(*arguments, **named)


@at_home
def quieten(env: gymnasium.Env) -> None:
    """Takes away the normal noise of its `np_random`, until its next reset with a seed."""
    if isinstance(generator := getattr(env.unwrapped, "np_random", None), np.random.Generator):
        env.unwrapped.np_random = _Quiet(generator.bit_generator)

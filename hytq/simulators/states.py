"""Putting a simulator in the state that an observation shows, where a way to do so is known."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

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


def setter(env: gymnasium.Env) -> Callable[[Any], None] | None:
    """A function that takes an observation. A wrapper or a hidden variable may defeat it, so try it first."""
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


def _set_joints(core: Any, observation: np.ndarray) -> None:
    """Positions that are not observed, such as how far a robot has walked, stay as they are."""
    positions, seen = core.data.qpos.copy(), core.observation_structure["qpos"]
    positions[len(positions) - seen :] = observation[:seen]
    core.set_state(positions, observation[seen : seen + core.model.nv])


def clipped(env: gymnasium.Env, columns: np.ndarray) -> np.ndarray:
    """Which observations hide part of the state behind a limit, [B]."""
    return (np.abs(columns) == MUJOCO_SPEED_LIMIT).any(axis=1) & hasattr(env.unwrapped, "observation_structure")

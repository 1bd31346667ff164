"""Wrappers that learn as they run, such as Gymnasium's running normalisers.

Each copy of such a wrapper has statistics of its own, which a saved policy would lack. So they are taken off: the
policy keeps its own statistics, and it and its exports speak the plant's raw readings, rewards and actions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import gymnasium
import numpy as np
from gymnasium import wrappers

from hytq.errors import InputError

_KEEP = "--no-unwrap trains on it as it is, and the policy then works only behind that wrapper"
_NORMALISERS = (wrappers.NormalizeObservation, wrappers.NormalizeReward)
_ACTION_SCALES = (wrappers.RescaleAction, wrappers.ClipAction)


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """Yields the wrappers, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def without_normalisers(env: gymnasium.Env) -> tuple[gymnasium.Env, list[str]]:
    """Returns the simulator less its normalisers and the clips and action scales that go with them, and their names."""
    if not any(isinstance(layer, _NORMALISERS) for layer in layers(env)):
        return env, []
    inner = env.unwrapped
    removed: list[gymnasium.Wrapper] = []
    for layer in reversed([*layers(env)]):
        if isinstance(layer, _NORMALISERS + _ACTION_SCALES) or _clips_normalised(layer, removed):
            removed.append(layer)
        else:
            layer.env = inner
            inner = layer
    return inner, [type(layer).__name__ for layer in removed]


def _clips_normalised(layer: gymnasium.Wrapper, removed: list[gymnasium.Wrapper]) -> bool:
    """Returns whether the layer clips what a normaliser gave. Any other change to that makes no sense on raw values."""
    below = set(map(type, removed))
    if isinstance(layer, wrappers.TransformReward) and wrappers.NormalizeReward in below:
        clips = all(layer.reward(value) == value for value in (-0.5, 0.25))
    elif isinstance(layer, wrappers.FlattenObservation):
        return False
    elif isinstance(layer, wrappers.TransformObservation) and wrappers.NormalizeObservation in below:
        small = np.full(layer.env.observation_space.shape or (), 0.25, np.float32)
        clips = all(np.array_equal(layer.observation(value), value) for value in (small, -2 * small))
        if clips and isinstance(layer, wrappers.DtypeObservation):
            return False
    else:
        return False
    if not clips:
        raise InputError(f"{type(layer).__name__} changes normalised values: take the normaliser off; {_KEEP}")
    return True


def users_wrappers(env: gymnasium.Env) -> tuple[str, ...]:
    """Returns the names of the wrappers that are neither Gymnasium's nor hytq's."""
    kinds = map(type, layers(env))
    return tuple(kind.__name__ for kind in kinds if not kind.__module__.startswith(("gymnasium.", "hytq.")))


def refuse_learning(name: str, make: Callable[[], gymnasium.Env], wrapper_names: Sequence[str]) -> None:
    """Refuses a simulator whose answers depend on earlier episodes, if they do so only through its wrappers."""
    if _learns(make, unwrapped=False) and not _learns(make, unwrapped=True):
        raise InputError(
            f"{name} has a wrapper that learns from earlier episodes ({', '.join(wrapper_names)}), and "
            f"a saved policy would lack what it learnt. Take it off, since hytq normalises by itself; {_KEEP}"
        )


def _learns(make: Callable[[], gymnasium.Env], unwrapped: bool) -> bool:
    """Returns whether an episode's first step repeats after the same earlier episode, and differs after another."""

    def first_step_after(earlier_seed: int) -> bytes:
        with closing(make()) as whole:
            env = whole.unwrapped if unwrapped else whole
            for seed in (earlier_seed, 0):
                env.action_space.seed(seed)
                observation, _ = env.reset(seed=seed)
                flat = np.array(gymnasium.spaces.flatten(env.observation_space, observation))
                reward = env.step(env.action_space.sample())[1]
            return np.append(flat, float(reward)).tobytes()

    return first_step_after(1) == first_step_after(1) != first_step_after(2)

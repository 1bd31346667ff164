"""The combination lock's two offline sets, from Song et al., "Hybrid RL" (2023)."""

import numpy as np

from hytq.datasets.rows import check_size
from hytq.files import Arrays
from hytq.simulators.tasks.lock import ACTIONS, CombinationLock
from hytq.transitions import Transitions


def occupancy(lock: CombinationLock, count: int, horizon: int, noise: float, rng: np.random.Generator) -> Transitions:
    """For each step, `count` one-row episodes: the optimal policy leads up to that step, then one uniform action."""
    rows = _blank(lock, count * horizon)
    latents = rng.integers(2, size=count)
    for h in range(horizon):
        block = {name: array[h * count : (h + 1) * count] for name, array in rows.items()}
        block["observations"][:] = lock.observe(rng, latents, h)
        _step(lock, block, latents, h, 1.0, noise, rng)
        latents = lock.advance(rng, latents, h, _mixed(lock.right_actions(latents, h), noise, rng))[0]
    return Transitions.of(**rows, truncated=~rows["terminated"])


def trajectory(lock: CombinationLock, count: int, horizon: int, noise: float, rng: np.random.Generator) -> Transitions:
    """`count` episodes of the optimal policy, with a uniform action at step H/2 and with probability 1/H elsewhere."""
    rows = _blank(lock, count * horizon)
    latents = rng.integers(2, size=count)
    observations = lock.observe(rng, latents, 0)
    for h in range(horizon):
        block = {name: array[h::horizon] for name, array in rows.items()}
        block["observations"][:] = observations
        latents = _step(lock, block, latents, h, 1.0 if h == horizon // 2 else 1 / horizon, noise, rng)
        observations = block["next_observations"]
    return Transitions.of(**rows, truncated=(rows["steps"] == horizon - 1) & ~rows["terminated"])


def _blank(lock: CombinationLock, count: int) -> Arrays:
    shape = (count, *(lock.observation_space.shape or ()))
    check_size("the offline set", shape)
    return {
        "observations": np.empty(shape, np.float32),
        "actions": np.empty(count, np.int32),
        "rewards": np.empty(count, np.float32),
        "next_observations": np.empty(shape, np.float32),
        "terminated": np.zeros(count, bool),
        "steps": np.empty(count, np.int32),
        "bootstraps": np.ones(count, bool),
        "action_probabilities": np.empty((count, ACTIONS), np.float32),
    }


def _mixed(actions: np.ndarray, probability: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(actions)) < probability, rng.integers(ACTIONS, size=len(actions)), actions)


def _step(
    lock: CombinationLock,
    block: Arrays,
    latents: np.ndarray,
    h: int,
    exploration: float,
    noise: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fills in `block`, a view of the rows of step h, and returns the next latent states."""
    right = lock.right_actions(latents, h)
    block["actions"][:] = _mixed(right, exploration, rng)
    successors, block["rewards"][:] = lock.advance(rng, latents, h, _mixed(block["actions"], noise, rng))
    block["next_observations"][:] = lock.observe(rng, successors, h + 1)
    block["steps"][:], block["terminated"][:] = h, h == lock.horizon - 1
    block["action_probabilities"][:] = (1 - exploration) * np.eye(ACTIONS)[right] + exploration / ACTIONS
    return successors

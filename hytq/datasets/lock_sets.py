"""The combination lock's two offline sets, from Song et al., "Hybrid RL" (2023)."""

import numpy as np

from hytq.datasets.rows import check_size
from hytq.files import Arrays
from hytq.simulators.tasks.lock import ACTIONS, CombinationLock
from hytq.transitions import Transitions


def occupancy(lock: CombinationLock, count: int, horizon: int, noise: float, rng: np.random.Generator) -> Transitions:
    """Returns `count` rows for each step. The optimal policy leads up to the step, and its action is uniform."""
    latents = _first_latents(lock, count, horizon, rng)
    blocks = []
    for h in range(horizon):
        block, _ = _step(lock, lock.observe(rng, latents, h), latents, h, 1.0, noise, rng)
        blocks.append(block)
        latents, _ = lock.advance(rng, latents, h, _mixed(lock.right_actions(latents, h), noise, rng))
    rows = _stacked(blocks, axis=0)
    return Transitions.of(**rows, truncated=~rows["terminated"])


def trajectory(lock: CombinationLock, count: int, horizon: int, noise: float, rng: np.random.Generator) -> Transitions:
    """Returns `count` optimal episodes, whose action is uniform at step H/2, and elsewhere with probability 1/H."""
    latents = _first_latents(lock, count, horizon, rng)
    observations = lock.observe(rng, latents, 0)
    blocks = []
    for h in range(horizon):
        exploration = 1.0 if h == horizon // 2 else 1 / horizon
        block, latents = _step(lock, observations, latents, h, exploration, noise, rng)
        observations = block["next_observations"]
        blocks.append(block)
    rows = _stacked(blocks, axis=1)
    return Transitions.of(**rows, truncated=(rows["steps"] == horizon - 1) & ~rows["terminated"])


def _first_latents(lock: CombinationLock, count: int, horizon: int, rng: np.random.Generator) -> np.ndarray:
    check_size("the offline set", (count * horizon, *(lock.observation_space.shape or ())))
    return rng.integers(2, size=count)


def _stacked(blocks: list[Arrays], axis: int) -> Arrays:
    """Empties the blocks into rows: step after step for axis 0, and episode after episode for axis 1."""
    return {key: np.concatenate(np.stack([block.pop(key) for block in blocks], axis)) for key in list(blocks[0])}


def _mixed(actions: np.ndarray, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Replaces each action by a uniform one with this probability."""
    return np.where(rng.random(len(actions)) < probability, rng.integers(ACTIONS, size=len(actions)), actions)


def _step(
    lock: CombinationLock,
    observations: np.ndarray,
    latents: np.ndarray,
    h: int,
    exploration: float,
    noise: float,
    rng: np.random.Generator,
) -> tuple[Arrays, np.ndarray]:
    """Returns the rows of step h, and the next latent states."""
    right = lock.right_actions(latents, h)
    actions = _mixed(right, exploration, rng).astype(np.int32)
    successors, rewards = lock.advance(rng, latents, h, _mixed(actions, noise, rng))
    steps = np.full(len(latents), h)
    block = {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "next_observations": lock.observe(rng, successors, h + 1),
        "terminated": steps == lock.horizon - 1,
        "steps": steps,
        "bootstraps": steps >= 0,
        "action_probabilities": np.float32((1 - exploration) * np.eye(ACTIONS)[right] + exploration / ACTIONS),
    }
    return block, successors

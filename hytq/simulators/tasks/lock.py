"""The combination lock of Song et al., "Hybrid RL" (2023): one wrong action forfeits the only large reward."""

from functools import cache

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.linalg import hadamard

ACTIONS = 10
BAD = 2  # the absorbing latent state; 0 and 1 are good


@cache
def _rotation(size: int) -> np.ndarray:
    return hadamard(size).astype(np.float32)


class CombinationLock(gymnasium.Env):
    """The observation is the one-hot latent and step, with noise, padded to a power of two and rotated."""

    def __init__(self, horizon: int = 100, lock_seed: int = 0) -> None:
        self.horizon = horizon
        self.metadata = {"render_modes": [], "time_varying": True}
        self.combination = np.random.default_rng(lock_seed).integers(ACTIONS, size=(horizon, 2))
        self._used = 3 + horizon + 1
        self._matrix = _rotation(1 << (self._used - 1).bit_length())
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self._matrix),), np.float32)
        self.action_space = spaces.Discrete(ACTIONS)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._h = 0
        self._latent = self.np_random.integers(2, size=1)
        return self.observe(self.np_random, self._latent, 0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._latent, reward = self.advance(self.np_random, self._latent, self._h, np.array([action]))
        self._h += 1
        observation = self.observe(self.np_random, self._latent, self._h)[0]
        return observation, float(reward[0]), self._h == self.horizon, False, {}

    def advance(
        self, rng: np.random.Generator, latents: np.ndarray, h: int, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the next latent states and the rewards, for a batch at step h."""
        good = latents != BAD
        heads = rng.random(len(latents)) < 0.5
        right = good & (actions == self.right_actions(latents, h))
        rewards = np.where(right, float(h == self.horizon - 1), 0.1 * (good & heads))
        return np.where(right, heads, BAD), rewards

    def right_actions(self, latents: np.ndarray, h: int) -> np.ndarray:
        """Returns the optimal actions. In the bad state, where none matters, they are those of the first good one."""
        return self.combination[h, latents % 2]

    def observe(self, rng: np.random.Generator, latents: np.ndarray, h: int) -> np.ndarray:
        plain = 0.1 * rng.standard_normal((len(latents), self._used), np.float32)
        plain[np.arange(len(latents)), latents] += 1
        plain[:, 3 + h] += 1
        return plain @ self._matrix[: self._used]


def make_lock(horizon: int = 100, lock_seed: int = 0) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(CombinationLock(horizon, lock_seed), horizon)

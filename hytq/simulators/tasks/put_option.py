"""An American put option: exercise now, or hold and let the price move."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

STRIKE = 100.0
EXERCISE = 1


def _checked(p_up: float) -> float:
    if not 0 <= p_up <= 1:
        raise ValueError(f"p_up must be from 0 to 1, not {p_up}")
    return p_up


def _start(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.uniform(STRIKE - 5, STRIKE + 5, count)


def _move(
    rng: np.random.Generator, p_up: float, prices: np.ndarray, exercised: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the next prices and the rewards."""
    factors = np.where(rng.random(len(prices)) < p_up, 1.02, 0.98)
    return np.where(exercised, prices, prices * factors), exercised * np.maximum(STRIKE - prices, 0)


class PutOption(gymnasium.Env):
    """The observation is the price. Action 1 pays max(0, 100 − price) and ends the episode; action 0 holds."""

    def __init__(self, p_up: float = 0.5) -> None:
        self.p_up = _checked(p_up)
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._price = _start(self.np_random, 1)
        return self._price.astype(np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        exercised = bool(action == EXERCISE)
        self._price, reward = _move(self.np_random, self.p_up, self._price, exercised)
        return self._price.astype(np.float32), float(reward[0]), exercised, False, {}


class PutOptions(gymnasium.vector.VectorEnv):
    """The vector form of `PutOption`."""

    def __init__(self, num_envs: int = 1, max_episode_steps: int = 20, p_up: float = 0.5) -> None:
        single = PutOption(p_up)
        self.num_envs = num_envs
        self.max_episode_steps = max_episode_steps
        self.p_up = p_up
        if hasattr(gymnasium.vector, "AutoresetMode"):  # --env-python may have Gymnasium 1.0, which has no other mode
            self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._prices = _start(self.np_random, self.num_envs)
        self._steps = np.zeros(self.num_envs, int)
        self._ended = np.zeros(self.num_envs, bool)
        return self._prices[:, None].astype(np.float32), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        exercised = (actions == EXERCISE) & ~self._ended
        prices, rewards = _move(self.np_random, self.p_up, self._prices, exercised)
        self._prices = np.where(self._ended, _start(self.np_random, self.num_envs), prices)
        self._steps = np.where(self._ended, 0, self._steps + 1)
        truncated = self._steps >= self.max_episode_steps
        self._ended = exercised | truncated
        return self._prices[:, None].astype(np.float32), rewards, exercised, truncated, {}

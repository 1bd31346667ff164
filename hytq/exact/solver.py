"""Robust dynamic programming, finite-horizon and discounted, and the exact value of a given policy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hytq.config.request import LEVELS
from hytq.exact.backups import backup
from hytq.exact.model import Model
from hytq.values import LamEstimator, ValueRange, default_fail_reward

TOLERANCE = 1e-12  # of a discounted value, relative to its size


@dataclass(frozen=True)
class Solution:
    q: np.ndarray  # [steps, states, actions], with one step if discounted; −∞ for a forbidden action
    value: float  # from the start distribution
    level: float | None

    def greedy(self) -> np.ndarray:
        """The greedy policy as probabilities, shaped like `q`. Ties, up to rounding, go to the lowest action."""
        best = self.q.max(axis=-1, keepdims=True)
        return np.eye(self.q.shape[-1])[(self.q >= best - 1e-12 * np.abs(best)).argmax(axis=-1)]


def solve(
    model: Model,
    horizon: int | None,
    gamma: float,
    divergence: str = "none",
    level: float | None = None,
    fail_reward: float | None = None,
    policy: np.ndarray | None = None,
) -> Solution:
    """The optimal robust values, or those of `policy`. With no horizon the problem is the infinite discounted one.

    `policy` holds probabilities, [steps, states, actions], with one step if it is stationary. A λ left out is derived.
    """
    rewards = model.rewards[model.possible]
    fail_reward = default_fail_reward(rewards.min()) if fail_reward is None else fail_reward
    values = ValueRange(gamma, horizon, rewards.min(), rewards.max(), fail_reward)
    if level is None and LEVELS[divergence] == "lam":
        level = _derived_lam(model, values, divergence)

    def step(h: int, next_value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        next_values = model.next_values(next_value)
        q = backup(divergence, level, model.probabilities, model.rewards, next_values, gamma, values.fail(h + 1))
        q = np.where(model.known, q, 0.0)
        choices = np.where(model.allowed, q, -np.inf)
        return choices, choices.max(axis=1) if policy is None else (policy[h if len(policy) > 1 else 0] * q).sum(axis=1)

    zero = np.zeros(len(model.start))
    q, value = _fixed_point(step, zero, gamma) if horizon is None else _backward(step, zero, horizon)
    return Solution(q, float(model.start @ value), level)


Step = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _backward(step: Step, value: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    tables = []
    for h in reversed(range(horizon)):
        q, value = step(h, value)
        tables.append(q)
    return np.stack(tables[::-1]), value


def _fixed_point(step: Step, value: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    for _ in range(int(np.log(TOLERANCE) / np.log(gamma)) + 2):
        previous, (q, value) = value, step(0, value)
        if np.abs(value - previous).max() <= TOLERANCE * (1 - gamma) * np.abs(value).max():
            break
    return q[None], value


def _derived_lam(model: Model, values: ValueRange, divergence: str) -> float:
    best = solve(model, values.horizon, values.gamma).q.max(axis=-1)
    after = best if values.horizon is None else [*best[1:], np.zeros(len(model.start))]
    possible, estimator = model.possible, LamEstimator(values)
    for h, value in enumerate(map(model.next_values, after)):
        estimator.add(value[possible] - values.fail(h + 1), (model.rewards + values.gamma * value)[possible])
    return estimator.lam(divergence)

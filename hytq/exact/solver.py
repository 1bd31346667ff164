"""Robust dynamic programming, finite-horizon and discounted, and the exact value of a given policy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hytq.config.request import LEVELS
from hytq.exact.backups import Phi, backup
from hytq.exact.model import Model
from hytq.values import LamEstimator, ValueRange, default_fail_reward

TOLERANCE = 1e-12  # of a discounted value, relative to its size

# Given the step h and each state's value at h + 1, this returns Q [states, actions] and each state's value at h.
BellmanUpdate = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Solution:
    q: np.ndarray  # [steps, states, actions], with one step if discounted; −∞ for a forbidden action
    value: float  # from the start distribution
    level: float | None

    def greedy(self) -> np.ndarray:
        """Returns the greedy policy's probabilities, shaped like `q`. Ties, up to rounding, go to the lowest action."""
        best = self.q.max(axis=-1, keepdims=True)
        actions = (self.q >= best - 1e-12 * np.abs(best)).argmax(axis=-1)
        return np.eye(self.q.shape[-1])[actions]


def solve(
    model: Model,
    horizon: int | None,
    gamma: float,
    divergence: str | Phi = "none",
    level: float | None = None,
    fail_reward: float | None = None,
    policy: np.ndarray | None = None,
) -> Solution:
    """Returns the optimal robust values, or those of `policy`. With no horizon the problem is the discounted one.

    `policy` holds probabilities, [steps, states, actions], with one step if it is stationary. A λ left out is derived.
    """
    rewards = model.rewards[model.possible]
    if fail_reward is None:
        fail_reward = default_fail_reward(rewards.min())
    values = ValueRange(gamma, horizon, rewards.min(), rewards.max(), fail_reward)
    if level is None and isinstance(divergence, str) and LEVELS[divergence] == "lam":
        level = _derived_lam(model, values, divergence)

    def update(h: int, next_value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        next_values = model.next_values(next_value)
        q = backup(divergence, level, model.probabilities, model.rewards, next_values, gamma, values.fail(h + 1))
        q = np.where(model.known, q, 0.0)
        allowed_q = np.where(model.allowed, q, -np.inf)
        if policy is None:
            return allowed_q, allowed_q.max(axis=1)
        return allowed_q, (policy[h if len(policy) > 1 else 0] * q).sum(axis=1)

    zeros = np.zeros(len(model.start))
    q, value = _value_iteration(update, zeros, gamma) if horizon is None else _backward_pass(update, zeros, horizon)
    return Solution(q, float(model.start @ value), level)


def _backward_pass(update: BellmanUpdate, value: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    tables = []
    for h in reversed(range(horizon)):
        q, value = update(h, value)
        tables.append(q)
    return np.stack(tables[::-1]), value


def _value_iteration(update: BellmanUpdate, value: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    for _ in range(int(np.log(TOLERANCE) / np.log(gamma)) + 2):
        previous = value
        q, value = update(0, previous)
        if np.abs(value - previous).max() <= TOLERANCE * (1 - gamma) * np.abs(value).max():
            break
    return q[None], value


def _derived_lam(model: Model, values: ValueRange, divergence: str) -> float:
    """Applies the learner's rule for λ to the optimal values of the problem with no caution."""
    following = solve(model, values.horizon, values.gamma).q.max(axis=-1)
    if values.horizon is not None:
        following = [*following[1:], np.zeros(len(model.start))]
    possible = model.possible
    estimator = LamEstimator(values)
    for h, next_values in enumerate(map(model.next_values, following)):
        outcomes = model.rewards + values.gamma * next_values
        estimator.add(next_values[possible] - values.fail(h + 1), outcomes[possible])
    return estimator.lam(divergence)

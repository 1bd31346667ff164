"""PRO-RL's problem on one log. With e = r + γ·v(s') − v(s), v = 0 after termination, and f(w) = ½(w−1)²:

max over 0 ≤ w ≤ B, min over |v| ≤ B_v, of  L = (1−γ)·mean[v(s0)] + mean[w(s,a)·e − α·f(w(s,a))]
"""

from dataclasses import dataclass

import numpy as np

from hytq.errors import InputError
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Problem:
    rows: Transitions  # those that terminate or have a successor
    starts: np.ndarray  # [episodes, columns]
    gamma: float
    alpha: float
    ratio_bound: float  # B

    @property
    def value_bound(self) -> float:
        """B_v = (α·max|f′| + max|r|)/(1−γ), with f′(w) = w − 1 on [0, B]."""
        steepest = max(1.0, self.ratio_bound - 1)
        return (self.alpha * steepest + float(np.abs(self.rows.rewards).max())) / (1 - self.gamma)

    @property
    def discounts(self) -> np.ndarray:
        """The factor of v(s') in each row's e, [N]."""
        return np.where(self.rows.terminated, 0.0, self.gamma)


def rows_and_starts(data: Transitions) -> tuple[Transitions, np.ndarray]:
    usable = data.bootstraps | data.terminated
    first = data.steps == 0
    if not usable.any():
        raise InputError("--algo prorl needs transitions, and no row of the log terminates or has a next observation")
    if not first.any():
        raise InputError("--algo prorl needs start states, and no row of the log is the first step of an episode")
    return data[usable], data.observations[first]


def logging_policy(rows: Transitions) -> np.ndarray | None:
    """Returns π_D of each row, [N, actions], if the log has it. A forbidden action has no probability."""
    if (probabilities := rows.action_probabilities) is None:
        return None
    probabilities = probabilities * rows.extras.get("mask", True)
    return probabilities / np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-30)


def reward_scale(rows: Transitions) -> float:
    """Returns the root mean square of r, or 1 if the log pays nothing."""
    return float(np.sqrt(np.mean(np.square(rows.rewards, dtype=np.float64)))) or 1.0

"""The scale of a problem's values: what is possible, what failing is worth, and the λ that suits them."""

import math
from dataclasses import dataclass, field

import numpy as np

CAPPED_SHARE = 0.04  # of next values, under the derived λ of `tv`


@dataclass(frozen=True)
class ValueRange:
    gamma: float
    horizon: int | None  # None for the discounted problem, where h does not matter
    lowest_reward: float
    highest_reward: float
    fail_reward: float

    def steps_left(self, h: int) -> float:
        """Returns the discounted number of steps from h on."""
        if self.horizon is None:
            return 1 / (1 - self.gamma)
        steps = self.horizon - h
        return float(steps) if self.gamma == 1 else (1 - self.gamma**steps) / (1 - self.gamma)

    def fail(self, h: int) -> float:
        """Returns f, the value of the fail state at step h."""
        return self.fail_reward * self.steps_left(h)

    def low(self, h: int) -> float:
        """No value at step h is lower. Zero is always possible, since an episode may end."""
        return min(0.0, self.lowest_reward, self.fail_reward) * self.steps_left(h)

    def high(self, h: int) -> float:
        return max(0.0, self.highest_reward) * self.steps_left(h)

    def bounds(self) -> np.ndarray:
        """Returns `low` and `high` at each step, [steps, 2]. The discounted problem has one step."""
        return np.array([(self.low(h), self.high(h)) for h in range(self.horizon or 1)])


def backups_to_converge(gamma: float, error: float) -> int:
    """Returns how many discounted backups from Q = 0 leave at most this share of the largest value."""
    return math.ceil(math.log(error) / math.log(gamma))


def default_fail_reward(lowest_reward: float) -> float:
    return min(0.0, lowest_reward)


@dataclass
class LamEstimator:
    """Derives λ from the backups of a non-robust solution.

    `tv` caps V' − f at λ, and a cap below most of those margins erases the differences between actions, so its λ caps
    only the top few. `chi2` and `kl` tilt by outcome / λ, so theirs is a quarter of the widest range of r + γV' within
    a step. Where the backups show neither, λ is the size of a reward, or 1 if there has been none.
    """

    values: ValueRange
    margins: list[np.ndarray] = field(default_factory=lambda: [np.zeros(0)])
    spread: float = 0.0

    def add(self, margins: np.ndarray, outcomes: np.ndarray) -> "LamEstimator":
        self.margins.append(margins[margins > 0])
        self.spread = max(self.spread, float(np.ptp(outcomes)))
        return self

    def lam(self, divergence: str, figures: int = 3) -> float:
        lam = self.spread / 4
        if divergence == "tv":
            margins = np.concatenate(self.margins)
            lam = np.quantile(margins, 1 - CAPPED_SHARE) if len(margins) else 0
        largest_reward = max(-self.values.lowest_reward, self.values.highest_reward)
        if lam <= 1e-9 * largest_reward:
            lam = largest_reward or 1
        return float(f"{lam:.{figures}g}")

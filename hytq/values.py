"""The scale of a problem's values: what is possible, what failing is worth, and the λ that suits them."""

import math
from dataclasses import dataclass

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
        """The discounted number of steps from h on."""
        if self.horizon is None:
            return 1 / (1 - self.gamma)
        steps = self.horizon - h
        return float(steps) if self.gamma == 1 else (1 - self.gamma**steps) / (1 - self.gamma)

    def fail(self, h: int) -> float:
        """f, the value of the fail state at step h."""
        return self.fail_reward * self.steps_left(h)

    def low(self, h: int) -> float:
        """No value at step h is lower. Zero is always possible, since an episode may end."""
        return min(0.0, self.lowest_reward, self.fail_reward) * self.steps_left(h)

    def high(self, h: int) -> float:
        return max(0.0, self.highest_reward) * self.steps_left(h)


def backups_to_converge(gamma: float, error: float) -> int:
    """How many discounted backups from Q = 0 leave at most this share of the largest value."""
    return math.ceil(math.log(error) / math.log(gamma))


def default_fail_reward(lowest_reward: float) -> float:
    return min(0.0, lowest_reward)


def default_lam(divergence: str, margins: np.ndarray, spread: float) -> float:
    """λ from a non-robust solution, to three figures.

    `margins` are V' − f over transitions and steps, and `spread` is the widest range of r + γV' within a step.
    `tv` caps V' − f at λ, and a cap below most margins erases the differences between actions, so its λ caps only the
    top few. `chi2` and `kl` tilt by outcome / λ, so theirs is a quarter of the spread. Where nothing has been
    earned or lost yet there is no scale, and λ is 1.
    """
    if divergence == "tv":
        earning = margins[margins > 0]
        lam = np.quantile(earning, 1 - CAPPED_SHARE) if len(earning) else 0.0
    else:
        lam = spread / 4
    return float(f"{lam:.3g}") if lam > 1e-9 else 1.0

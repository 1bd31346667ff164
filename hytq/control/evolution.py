"""A search on the return: separable natural evolution strategies (Schaul et al., 2011), with mirrored samples."""

import math
from dataclasses import dataclass

import numpy as np

NEAR = 0.15  # of a limit's margin: an episode that peaks closer than this pays
BREAKING = 0.25  # the share of members that may break a limit, so that their mean lies well within it


@dataclass(frozen=True)
class Evolution:
    mean: np.ndarray
    deviations: np.ndarray
    multiplier: float = 1.0  # what passing a limit by its margin costs, as a share of the return

    def population(self, rng: np.random.Generator, size: int) -> np.ndarray:
        noise = rng.standard_normal((size // 2, len(self.mean)))
        return self.mean + self.deviations * np.vstack([noise, -noise])

    def scores(self, returns: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        """Scores each member from returns [members, episodes] and peaks [members, episodes, limits], in margins.

        The peaks may cover more episodes than the returns: hard ones, which say nothing of the average.
        """
        price = self.multiplier * np.abs(np.median(returns))
        return returns.mean(axis=1) - price * np.maximum(0, peaks + NEAR).sum(axis=2).mean(axis=1)

    def updated(self, members: np.ndarray, returns: np.ndarray, peaks: np.ndarray, pace: float = 1) -> "Evolution":
        """The multiplier rises while too many members break a limit, and falls more slowly."""
        size, count = members.shape
        ranks = np.argsort(np.argsort(-self.scores(returns, peaks), kind="stable"), kind="stable")
        utilities = np.maximum(0, math.log(size / 2 + 1) - np.log(ranks + 1))
        utilities, noise = utilities / utilities.sum() - 1 / size, (members - self.mean) / self.deviations
        growth = (3 + math.log(count)) / (10 * math.sqrt(count)) * (utilities @ (noise**2 - 1))
        multiplier = self.multiplier * (1.15 if (peaks > 0).any(axis=(1, 2)).mean() > BREAKING else 0.95)
        mean = self.mean + pace * self.deviations * (utilities @ noise)
        return Evolution(mean, self.deviations * np.exp(growth), min(max(multiplier, 0.1), 100))

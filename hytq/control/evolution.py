"""Separable natural evolution strategies (Schaul et al., 2011), with mirrored samples and a price on limits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

NEAR = 0.15  # of a limit's margin: an episode that peaks closer than this pays
BREAKING = 0.25  # the share of members that may break a limit, so that their mean lies well within it
MULTIPLIERS = (0.1, 100.0)  # the least and the most


class Fitness(NamedTuple):
    """What each member of a population did in the same episodes."""

    returns: np.ndarray  # [members, ordinary episodes]
    peaks: np.ndarray  # [members, ordinary and then hard episodes, limits]: how far each was passed, in margins

    def scores(self, multiplier: float) -> np.ndarray:
        """Returns each member's mean return, less the price of coming near the limits."""
        price = multiplier * np.abs(np.median(self.returns))
        nearness = np.maximum(0, self.peaks + NEAR).sum(axis=2).mean(axis=1)
        return self.returns.mean(axis=1) - price * nearness


@dataclass(frozen=True)
class Evolution:
    """A normal distribution over the parameters of a policy."""

    mean: np.ndarray
    deviations: np.ndarray
    multiplier: float = 1.0  # what passing a limit by its margin costs, as a share of the return

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Returns [size, parameters] members, in pairs that mirror each other."""
        noise = rng.standard_normal((size // 2, len(self.mean)))
        return self.mean + self.deviations * np.vstack([noise, -noise])

    def updated(self, members: np.ndarray, fitness: Fitness, learning_rate: float) -> "Evolution":
        """Takes one step of the natural gradient. The multiplier rises while too many members break a limit."""
        size, parameters = members.shape
        ranks = np.argsort(np.argsort(-fitness.scores(self.multiplier), kind="stable"))
        weights = np.maximum(0, math.log(size / 2 + 1) - np.log(ranks + 1))
        utilities = weights / weights.sum() - 1 / size
        noise = (members - self.mean) / self.deviations
        mean = self.mean + learning_rate * self.deviations * (utilities @ noise)
        deviations_rate = (3 + math.log(parameters)) / (10 * math.sqrt(parameters))
        deviations = self.deviations * np.exp(deviations_rate * (utilities @ (noise**2 - 1)))

        breaking = (fitness.peaks > 0).any(axis=(1, 2)).mean()
        multiplier = self.multiplier * (1.15 if breaking > BREAKING else 0.95)
        return Evolution(mean, deviations, float(np.clip(multiplier, *MULTIPLIERS)))

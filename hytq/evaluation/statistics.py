"""The statistics of returns: means with confidence intervals, and differences between policies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from hytq.evaluation.wording import with_interval

CONFIDENCE = 0.95
TWO_SIDED = (1 + CONFIDENCE) / 2
ROUNDING = 1e-5  # the share of a return by which float32 may part a policy from its own export


@dataclass(frozen=True)
class Estimate:
    """A mean with its confidence interval."""

    mean: float
    half_width: float

    @property
    def low(self) -> float:
        return self.mean - self.half_width

    @property
    def high(self) -> float:
        return self.mean + self.half_width

    def beyond_rounding(self, size: float) -> "Estimate":
        """Returns this difference, with 0 in its interval if rounding returns of that size could explain it."""
        if abs(self.mean) < ROUNDING * abs(size):
            return Estimate(self.mean, max(self.half_width, abs(self.mean)))
        return self

    def to_json(self) -> dict[str, float]:
        return {"mean": self.mean, "low": self.low, "high": self.high}

    def __str__(self) -> str:
        return with_interval(self.mean, self.half_width)


def mean_of(returns: np.ndarray) -> Estimate:
    """Returns the mean of independent episodes, with Student's 95% interval."""
    return Estimate(float(returns.mean()), half_width([returns]))


def paired(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Returns how much more one policy earns than another, given their returns in the same episodes."""
    return mean_of(ours - theirs).beyond_rounding(theirs.mean())


def half_width(samples: Sequence[np.ndarray], quantile: float = TWO_SIDED) -> float:
    """Returns Welch's half-width for a sum or a difference of the means of independent samples.

    For one sample this is Student's. A sample of one value, or whose spread is only rounding, adds nothing.
    """
    varying = [sample for sample in samples if np.ptp(sample) > 1e-12 * np.abs(sample).max()]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in varying])
    if not variances.sum():
        return 0.0
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / [len(sample) - 1 for sample in varying]).sum()
    return float(stdtrit(freedom, quantile)) * math.sqrt(variances.sum())


def worst_tenth(returns: np.ndarray) -> float:
    """Returns the mean of the lowest tenth of the returns."""
    return float(np.sort(returns)[: math.ceil(len(returns) / 10)].mean())


def share_of(flags: np.ndarray) -> float | None:
    """Returns the share of episodes whose flag is 1. One that never says counts as 0, unless none says."""
    return None if np.isnan(flags).all() else float(np.mean(flags == 1))

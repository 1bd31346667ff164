"""The price of the limits: a multiplier with a proportional and an integral part (Stooke et al., 2020), in logs."""

import math
from dataclasses import replace

import numpy as np

from hytq.runs.learned import Progress

# In units of the rewards' deviation.
FIRST = 0.5
LEAST = 0.02
MOST = 200.0


def multiplier(progress: Progress) -> float:
    return FIRST * math.exp(progress.multiplier_integral + 0.3 * progress.multiplier_error)


def with_multiplier_updated(progress: Progress, broken: float, risk: float) -> Progress:
    """`broken` is the share of the newest greedy episodes that broke a limit."""
    error = min(1.0, 2 * broken) if broken > risk / 2 else -0.3
    integral = np.clip(progress.multiplier_integral + 0.5 * error, math.log(LEAST / FIRST), math.log(MOST / FIRST))
    return replace(progress, multiplier_integral=float(integral), multiplier_error=error)


def reward_unit(rewards: np.ndarray) -> float:
    return float(rewards.std() + 0.1 * np.abs(rewards).mean()) or 1.0

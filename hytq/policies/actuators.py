"""What actuators can do in one step: their bounds, their largest change, and their levels."""

import numpy as np

from hytq.policies.arrays import NUMPY, Array, ArrayModule, clipped

# The rows of a table with a column for each action. The levels follow, and are NaN for a continuous action.
LOW, HIGH, RATE, START, LEVELS = range(5)


def free(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns the table of actions that are limited only by their bounds."""
    return np.array([low, high, 2 * (high - low), np.clip(0, low, high)], np.float32)


def applied(table: np.ndarray, wanted: Array, last: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns the action nearest to `wanted` that can follow `last`. Each is [B, actions]."""
    action = clipped(wanted, table[LOW], table[HIGH], xp)
    if (table[RATE] < table[HIGH] - table[LOW]).any():
        action = clipped(action, last - table[RATE], last + table[RATE], xp)
    if len(table) == LEVELS:
        return action
    best = last
    for level in np.nan_to_num(table[LEVELS:]):
        nearer = xp.where(xp.abs(level - wanted) < xp.abs(best - wanted), level, best)
        best = xp.where(xp.abs(level - last) <= table[RATE] * 1.000001, nearer, best)
    return xp.where(np.isnan(table[LEVELS]), action, best)


def nearest(table: np.ndarray, wanted: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns the action nearest to `wanted` within the bounds and levels, at any rate."""
    unhurried = table.copy()
    unhurried[RATE] = 2 * (table[HIGH] - table[LOW])
    return applied(unhurried, wanted, wanted * 0 + table[START], xp)

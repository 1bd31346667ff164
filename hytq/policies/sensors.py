"""What the guard knows of each reading: what a working sensor can give, and what training saw."""

import numpy as np
from gymnasium.spaces import Box

from hytq.policies.arrays import NUMPY, Array, ArrayModule, Operand
from hytq.spaces import Spaces
from hytq.spaces.layout import leaves

# The rows of a table with a column for each reading. NOISY is 1 where a working sensor never repeats itself for long.
# An end that is not known yet is NaN.
VALID_LOW, VALID_HIGH, TRAINED_LOW, TRAINED_HIGH, NOISY = range(5)
VALID = slice(VALID_LOW, VALID_HIGH + 1)
TRAINED = slice(TRAINED_LOW, TRAINED_HIGH + 1)

GOOD, UNFAMILIAR, INVALID, PAST_HORIZON = range(4)  # the guard's statuses
MARGIN = 0.1  # of the range that training saw, to either side
LARGEST = float(np.finfo(np.float32).max)


def trusting(spaces: Spaces) -> np.ndarray:
    """Returns the table in which every finite reading is good, and so is every value of a discrete column."""
    discrete = [spaces.starts, spaces.starts + spaces.sizes - 1]
    ends = np.where(spaces.sizes > 0, discrete, [[-LARGEST], [LARGEST]])
    return np.vstack([ends, ends, np.zeros(spaces.num_columns)]).astype(np.promote_types(spaces.dtype, np.float32))


def of_space(spaces: Spaces) -> np.ndarray:
    """Returns the table for a Gymnasium simulator. Its Box says what is valid, with a margin since some pass it."""
    table = trusting(spaces)
    boxes = [leaf for leaf in leaves(spaces.observation) if isinstance(leaf, Box)]
    if boxes:
        bounds = np.hstack([[box.low.ravel(), box.high.ravel()] for box in boxes]).astype(float).clip(-LARGEST, LARGEST)
        table[VALID, spaces.sizes == 0] = widened(bounds, size(bounds))
        table[TRAINED, spaces.sizes == 0] = bounds if spaces.images else np.nan
    return table


def completed(table: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Fills a table's unknown ends from `seen`, the lowest and highest readings of training, [2, columns]."""
    seen = seen.astype(float)
    spread = np.where(seen[1] > seen[0], seen[1] - seen[0], np.maximum(np.abs(seen[1]), 1e-3))
    derived = np.vstack([widened(seen, size(seen)), widened(seen, MARGIN * spread), table[NOISY]])
    return np.where(np.isnan(table), derived, table).astype(table.dtype)


def extremes(readings: np.ndarray) -> np.ndarray:
    """Returns the lowest and the highest value of each column, [2, columns]."""
    return np.array([readings.min(axis=0), readings.max(axis=0)], float)


def size(ends: np.ndarray) -> np.ndarray:
    """Returns the width of each range once it is stretched to include 0, where a plant at rest may well be."""
    return np.maximum(np.maximum(ends[1], 0) - np.minimum(ends[0], 0), 1e-3)


def widened(ends: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
    return np.array([ends[0] - margin, ends[1] + margin]).clip(-LARGEST, LARGEST)


def status(table: np.ndarray, spaces: Spaces, columns: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns the status of each row's worst reading, [B, 1]. NaN fails every comparison, and so is not valid."""

    def inside(ends: np.ndarray, then: Operand, otherwise: float) -> Array:
        return xp.where(columns >= ends[0], xp.where(columns <= ends[1], then, otherwise), otherwise)

    statuses = inside(table[VALID], inside(table[TRAINED], float(GOOD), UNFAMILIAR), INVALID)
    if spaces.sizes.any():
        whole = xp.where(spaces.sizes > 0, xp.floor(columns), columns) == columns
        statuses = xp.where(whole, statuses, INVALID)
    return xp.max(statuses, axis=1, keepdims=True).astype(np.float32)

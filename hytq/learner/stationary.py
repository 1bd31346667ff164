"""One Q for every step, as RPQ has it, and HyTQ with --backups."""

import math

import numpy as np

from hytq.files import Arrays

ONE_SLOT = np.zeros(1, np.int64)
AVERAGED_SHARE = 0.2  # of the backups so far: about how many a network's policy is the mean of


def averaged(mean: Arrays, newest: Arrays, earlier: int, memory: float = math.inf) -> Arrays:
    """The running mean of a network's fits, each of which has its own noise. It lags by at most `memory` of them."""
    weight = min(1.0, max(2 / (AVERAGED_SHARE * earlier + 1), 1 / memory))
    return {role: (1 - weight) * mean.get(role, 0) + weight * vector for role, vector in newest.items()}

"""What a policy or a controller is asked at one step of several episodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hytq.policies.arrays import Mask


class Moment(NamedTuple):
    """What there is to choose by at one step. Each array has a row for each episode that is still going."""

    columns: np.ndarray
    h: int
    mask: Mask
    episodes: np.ndarray  # a number that each keeps while it lasts


Chooser = Callable[[Moment], np.ndarray]  # gives stored actions
Proposer = Callable[[Moment], np.ndarray | None]  # the same, or None where there is no controller to ask


def moment(columns: np.ndarray, h: int, mask: Mask = None, episodes: np.ndarray | None = None) -> Moment:
    """By default, each row is the episode with its number."""
    return Moment(columns, h, mask, np.arange(len(columns)) if episodes is None else episodes)

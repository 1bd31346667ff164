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
    episodes: np.ndarray  # their numbers among those that started together
    previous: np.ndarray | None = None  # the recorded actions of the step before
    per_episode: np.ndarray = np.zeros(0)  # a uniform number, fixed for the episode
    per_step: np.ndarray = np.zeros(0)  # a new one each step, as `Spaces.uniform_actions` takes them
    first: int = 0  # the place in their cohort of the first of those that started together
    width: int = 0  # the size of the cohort, if --copies can split it


Chooser = Callable[[Moment], np.ndarray]  # gives stored actions
Proposer = Callable[[Moment], np.ndarray | None]  # the same, or None where there is no controller to ask


def moment(columns: np.ndarray, h: int, mask: Mask = None, episodes: np.ndarray | None = None) -> Moment:
    """For a controller, which takes no random numbers."""
    zeros = np.zeros(len(columns))
    return Moment(columns, h, mask, np.arange(len(columns)) if episodes is None else episodes, None, zeros, zeros)

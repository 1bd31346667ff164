"""Nature chooses the point of the family at which each episode is played."""

from typing import TYPE_CHECKING

import numpy as np

from hytq.config.plan import HytqPlan
from hytq.config.ranges import Ranges
from hytq.files import Arrays

if TYPE_CHECKING:
    from hytq.learner.buffer import ReplayBuffer


class Nature:
    """In a run with no family there is nothing to choose, and a point has no columns. `Adversary` serves a family."""

    def __init__(self) -> None:
        self.state: Arrays = {}

    def draw(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        """Returns points to train at, [episodes, parameters]."""
        return np.zeros((episodes, 0))

    def validation_points(self, episodes: int) -> np.ndarray:
        return np.zeros((episodes, 0))

    def tail_return(self, points: np.ndarray, returns: np.ndarray) -> float:
        """Returns the objective, from the returns at the validation points."""
        return float(returns.mean())

    def observe(self, points: np.ndarray, returns: np.ndarray) -> float:
        """Answers the policy that earned these returns with no exploration, and returns its estimated objective."""
        return float(returns.mean())

    def weigh(self, buffer: "ReplayBuffer") -> None:
        """Makes each online row count by how much nature now wants its point."""


def nature_of(plan: HytqPlan, state: Arrays) -> Nature:
    if not plan.uncertain:
        return Nature()
    from hytq.training.adversary import Adversary  # SciPy's statistics take half a second to import

    return Adversary(Ranges(plan.uncertain), plan.tail, state)

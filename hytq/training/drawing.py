"""What the online loop needs of nature. A run with no family has `Nominal` in its place."""

from typing import TYPE_CHECKING

import numpy as np

from hytq.config.plan import HytqPlan
from hytq.config.ranges import Ranges
from hytq.files import Arrays

if TYPE_CHECKING:
    from hytq.learner.buffer import ReplayBuffer


class Nominal:
    @property
    def state(self) -> Arrays:
        return {}

    def points(self, iteration: int, episodes: int, validation: bool) -> np.ndarray:
        """The parameters of each episode."""
        return np.zeros((episodes, 0))

    def answer(self, points: np.ndarray, returns: np.ndarray) -> dict[str, float]:
        """Takes the returns of episodes with no exploring noise, and gives scalars to report."""
        return {}

    def weigh(self, buffer: "ReplayBuffer") -> None:
        """Makes the online rows count as nature now wants their points."""

    def score(self, returns: np.ndarray) -> float:
        """Of an iterate, from its validation episodes."""
        return float(returns.mean())


class Drawing(Nominal):
    def __init__(self, plan: HytqPlan, state: Arrays) -> None:
        from hytq.training.nature import Nature  # SciPy's statistics take half a second to import

        self._nature = Nature(Ranges(plan.uncertain), plan.tail, state)
        self._seed = plan.seed
        self._weighs = plan.tail < 1

    @property
    def state(self) -> Arrays:
        return self._nature.state

    def points(self, iteration: int, episodes: int, validation: bool) -> np.ndarray:
        if validation:
            return self._nature.validation_points(episodes)
        return self._nature.draw(np.random.default_rng([self._seed, iteration, 5]), episodes)

    def answer(self, points: np.ndarray, returns: np.ndarray) -> dict[str, float]:
        return {"return/tail": self._nature.observe(points, returns)} if len(returns) else {}

    def weigh(self, buffer: "ReplayBuffer") -> None:
        if self._weighs and self._nature.state["rounds"][0]:
            buffer.set_row_weights(self._nature.weights(buffer.online.extras["parameters"]))

    def score(self, returns: np.ndarray) -> float:
        return self._nature.tail_return(self._nature.validation_points(len(returns)), returns)


def drawing(plan: HytqPlan, state: Arrays) -> Nominal:
    return Drawing(plan, state) if plan.uncertain else Nominal()

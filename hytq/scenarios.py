"""Episodes that can be played again by any policy, and what a policy made of them."""

from dataclasses import dataclass, field, replace

import numpy as np

from hytq.files import Arrays
from hytq.perturbations import Errors, Perturbations
from hytq.records import Records

RUINED = -1e30  # the return of an episode that stopped being finite, where that is tolerated


@dataclass(eq=False)
class Scenarios(Records):
    """An episode's point in the family fixes its plant, and its seed fixes all of its random numbers."""

    points: np.ndarray  # [E, parameters]. With no columns, the simulator is the nominal one
    seeds: np.ndarray  # [E]
    members: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # [E]: which of a population plays
    errors: Errors = field(default_factory=lambda: Errors.of(0))

    def __post_init__(self) -> None:
        if not len(self.members):
            self.members = np.zeros(len(self), int)
        if len(self.errors) != len(self):
            self.errors = Errors.of(len(self))

    @classmethod
    def at(cls, points: np.ndarray, rng: np.random.Generator) -> "Scenarios":
        """Returns a fresh episode at each point."""
        return cls(points, rng.integers(2**31, size=len(points)))

    @classmethod
    def nominal(cls, count: int, rng: np.random.Generator) -> "Scenarios":
        return cls.at(np.zeros((count, 0)), rng)

    def then(self, others: "Scenarios") -> "Scenarios":
        return Scenarios.concatenate([self, others])

    def for_members(self, count: int) -> "Scenarios":
        """Returns all these episodes for the first member of a population, then all for the second, and so on."""
        members, episodes = np.divmod(np.arange(count * len(self)), len(self))
        return replace(self.take(episodes), members=members)

    def perturbed(self, sizes: Perturbations) -> "Scenarios":
        """Returns the same episodes, each with the errors that its seed draws within these sizes."""
        return replace(self, errors=sizes.draw(self.seeds))


@dataclass(eq=False)
class Trials(Records):
    """What a policy did in each of E episodes. An array is [E] unless its comment says otherwise."""

    slots: np.ndarray
    scenarios: Scenarios
    returns: np.ndarray
    discounted: np.ndarray
    lengths: np.ndarray
    peaks: np.ndarray  # [E, limits]: how far each limit was passed, which is negative where it was kept
    steps_kept: np.ndarray  # [E, limits]: the steps before each limit was first broken
    success: np.ndarray  # 1 if `info` told of success at any step, 0 if it did not, and NaN if it never says
    tripped: np.ndarray  # 1 if the guard's status was ever above 0, and NaN if there is no guard
    explored: np.ndarray  # whether it was under any exploration
    cut: np.ndarray  # whether exploration ended it early
    extremes: np.ndarray  # [E, 2, columns]: the lowest and the highest readings, if they were asked for
    info: Arrays  # the mean of each number in `info` over the steps that had it, if it was asked for

    @classmethod
    def begun(cls, slots: np.ndarray, scenarios: Scenarios, limits: int) -> "Trials":
        """Returns episodes that have taken no step."""
        count = len(slots)
        return cls(
            slots,
            scenarios,
            returns=np.zeros(count),
            discounted=np.zeros(count),
            lengths=np.zeros(count, int),
            peaks=np.full((count, limits), -np.inf),
            steps_kept=np.zeros((count, limits), int),
            success=np.full(count, np.nan),
            tripped=np.full(count, np.nan),
            explored=np.zeros(count, bool),
            cut=np.zeros(count, bool),
            extremes=np.zeros((count, 2, 0)),
            info={},
        )

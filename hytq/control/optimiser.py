"""The optimiser that tunes the PID and searches for a policy: evolution strategies on the return itself.

Every member of a generation plays the same episodes. Under limits some of those are hard ones, in which the policy has
lately come nearest to a limit at that limit's worst point. They count for the limits, and not for the return.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hytq.control.evolution import Evolution, Fitness
from hytq.control.rig import Rig
from hytq.policies.policy import Policy
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios

UNPERTURBED = 0.4  # the share of the ordinary episodes that are played on the exact model
_TOLERANT = Options(tolerant=True)  # a member may well be unstable


@dataclass(frozen=True)
class Optimiser:
    rig: Rig
    population: Callable[[np.ndarray], Policy]  # turns [members, parameters] into one policy with those members
    size: int  # of a generation
    hard_episodes: int  # in a generation, at most

    def generation(
        self, evolution: Evolution, ordinary: Scenarios, hard: Scenarios, learning_rate: float, rng: np.random.Generator
    ) -> tuple[Evolution, Fitness]:
        """Returns the next distribution, and how the members of this one did."""
        members = evolution.sample(rng, self.size)
        fitness = self.fitness(members, ordinary, hard.take(rng.permutation(len(hard))[: self.hard_episodes]))
        return evolution.updated(members, fitness, learning_rate), fitness

    def fitness(self, members: np.ndarray, ordinary: Scenarios, hard: Scenarios) -> Fitness:
        """Plays each of the [members, parameters] in all the episodes. With no margins, the limits do not count."""
        scenarios = self.rig.perturbed(ordinary.then(hard))
        exact = np.flatnonzero(ordinary.seeds % 1000 < 1000 * UNPERTURBED)
        scenarios.put(exact, ordinary.take(exact))
        trials = self.rig.runner.play(self.population(members), scenarios.for_members(len(members)), _TOLERANT)
        returns = trials.returns.reshape(len(members), len(scenarios))
        peaks = trials.peaks[:, : len(self.rig.margins)] / self.rig.margins
        return Fitness(returns[:, : len(ordinary)], peaks.reshape(*returns.shape, len(self.rig.margins)))

    def hardened(
        self, member: np.ndarray, hard: Scenarios, episodes: int, rng: np.random.Generator
    ) -> tuple[Scenarios, float]:
        """Returns the member's hardest of `episodes` at each worst point, followed by the newest of `hard`.

        It also returns the share of those episodes that break a limit, at the point where most do.
        """
        effort = 128 if self.rig.takes_arrays else 16
        worst = self.rig.worst_case(self.population(member[None]), effort, episodes, rng, _TOLERANT)
        hardest = worst.hardest
        broken = (worst.peaks > 0).any(axis=2).mean(axis=1).max()
        return hardest.then(hard.take(slice(2 * len(hardest)))), float(broken)

"""What controllers are tried on: a runner, the family of plants, and the perturbations."""

from dataclasses import dataclass, field

import numpy as np

from hytq.config.ranges import Ranges
from hytq.control import worst_case
from hytq.perturbations import Perturbations
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import PLAIN, Options
from hytq.scenarios import Scenarios
from hytq.training.session import Session


@dataclass(frozen=True)
class Rig:
    runner: Runner
    ranges: Ranges
    margins: np.ndarray  # [limits]: how near to each limit a step begins to cost
    takes_arrays: bool  # whether the model steps many copies at about the cost of one, so that episodes are cheap
    perturbations: Perturbations = field(default_factory=Perturbations)

    @classmethod
    def of(cls, session: Session, runner: Runner) -> "Rig":
        run = session.run
        return cls(runner, Ranges(run.hytq.uncertain), np.array(run.margins), run.takes_arrays, session.perturbations)

    def draw(self, count: int, rng: np.random.Generator) -> Scenarios:
        """Returns fresh episodes at uniform points of the family, with no perturbation."""
        return Scenarios.at(self.ranges.points(rng.random((count, len(self.ranges.names)))), rng)

    def perturbed(self, scenarios: Scenarios) -> Scenarios:
        return scenarios.perturbed(self.perturbations)

    def worst_case(
        self, policy: Policy, effort: int, episodes: int, rng: np.random.Generator, options: Options = PLAIN
    ) -> worst_case.WorstCase:
        """Finds the point at which perturbed episodes come nearest to each limit. See `worst_case.find`."""

        def peaks_of(scenarios: Scenarios) -> np.ndarray:
            return self.runner.play(policy, self.perturbed(scenarios), options).peaks

        return worst_case.find(peaks_of, self.ranges, len(self.margins), effort, episodes, rng)

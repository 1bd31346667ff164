"""The test of the run's caution: its policy against one that has trained as long with none.

Both play the same fresh episodes, on the simulator as it is and under shifts that played no part in training.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hytq.errors import RunError
from hytq.evaluation.wording import figure
from hytq.perturbations import Perturbations
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.runs.run import Run
from hytq.runs.selection import within_price
from hytq.scenarios import Scenarios
from hytq.training.nature import Nature

STRONGER = 1.5  # times the perturbations of training, as one more shift
NOMINAL_SHARE = 0.3  # of the episodes
_COMPARISON = 9  # the stream of random numbers


@dataclass(frozen=True)
class Returns:
    nominal: float
    shifted: float  # the mean over the harder half of the shifts


@dataclass(frozen=True)
class Comparison:
    cautious: Returns
    plain: Returns
    episodes: tuple[int, int]  # of each policy: nominal, and shifted
    steps: int  # of them all

    @classmethod
    def of(cls, means: np.ndarray, episodes: tuple[int, int], steps: int) -> "Comparison":
        """`means` is [1 + shifts, 2]: each policy's mean return on the simulator as it is, and under each shift."""
        nominal, *shifted = means
        harder = sorted(shifted, key=sum)[: math.ceil(len(shifted) / 2)] or [nominal]
        cautious, plain = map(Returns, nominal.tolist(), np.mean(harder, axis=0).tolist())
        return cls(cautious, plain, episodes, steps)

    @property
    def favours_caution(self) -> bool:
        """Whether the cautious policy is the better under the shifts, and that is worth what it costs.

        Successes and failures often tie under the shifts, and the nominal return then decides.
        """
        gain = self.cautious.shifted - self.plain.shifted
        loss = self.plain.nominal - self.cautious.nominal
        if not gain:
            return loss < 0
        return gain > 0 and (gain > loss or self.is_cheap)

    @property
    def is_cheap(self) -> bool:
        return within_price(self.cautious.nominal, self.plain.nominal)

    def in_words(self) -> list[str]:
        cautious = self.cautious
        plain = self.plain
        loss = plain.nominal - cautious.nominal
        price = f"{loss / abs(plain.nominal):.1%}" if plain.nominal else figure(loss)
        measured = f"a price of {price}, in {self.episodes[0]} fresh episodes"
        if self.episodes[0] == 1:
            measured = "that is one fresh episode, too few to give a price"
        return [
            f"with caution it earns {figure(cautious.nominal)}, against {figure(plain.nominal)} for a policy that has "
            f"trained as long with none: {measured}",
            f"in {self.episodes[1]} episodes under shifts that it never met, it earns {figure(cautious.shifted)} "
            f"against {figure(plain.shifted)} in the harder half",
        ]


def compare(run: Run, runner: Runner, nature: Nature, policies: list[Policy], trained: Perturbations) -> Comparison:
    """`policies` are the cautious and the plain one, and `trained` is what the first was trained against."""
    plan = run.hytq
    rng = np.random.default_rng([plan.seed, _COMPARISON])
    episodes = plan.schedule.comparison_episodes
    nominal = Scenarios.at(nature.validation_points(max(1, round(NOMINAL_SHARE * episodes))), rng)
    shifted = Scenarios.at(nature.draw(rng, episodes - len(nominal)), rng)
    shifts = ([{}, *run.held_out_shifts] if trained else run.held_out_shifts)[: len(shifted)]
    plays = [(nominal, Options())]
    for number, shift in enumerate(shifts):
        scenarios = shifted.take(slice(number, None, len(shifts)))
        plays.append((scenarios if shift else scenarios.perturbed(trained.scaled(STRONGER)), Options(shift)))
    orders = [[runner.start(policy, *play) for policy in policies] for play in plays]

    results = [[runner.gather(order).trials for order in orders[0]]]
    for pair in orders[1:]:
        with suppress(RunError):  # the simulator may not bear a shift that its user never asked for
            results.append([runner.gather(order).trials for order in pair])
    means = np.array([[trials.returns.mean() for trials in pair] for pair in results])
    steps = sum(int(trials.lengths.sum()) for pair in results for trials in pair)
    return Comparison.of(means, (len(nominal), sum(len(pair[0]) for pair in results[1:])), steps)

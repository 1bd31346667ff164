"""The test of the run's caution: its policy against one that has trained as long with none.

Both play the same fresh episodes, on the simulator as it is and under shifts that played no part in training.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from hytq.evaluation.wording import figure
from hytq.perturbations import Perturbations
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.runs.learned import Caution
from hytq.runs.run import Run
from hytq.runs.selection import within_price
from hytq.scenarios import Scenarios
from hytq.training.nature import Nature

STRONGER = 1.5  # times the perturbations of training
NOMINAL_SHARE = 0.3  # of the episodes
_COMPARISON = 9  # the stream of random numbers

Shift = Mapping[str, float | str]  # settings, as --vary names them
_OF_A_BODY: list[Shift] = [
    {"body.*.scaled_mass": "130%"},
    {"body.*.scaled_mass": "70%"},
    {"geom.*.friction": "50%"},
    {"joint.*.damping": "200%"},
]
_OF_ACTUATORS: list[Shift] = [{"action_gain": 0.7}, {"action_gain": 1.4}]


@dataclass(frozen=True)
class Returns:
    nominal: float
    shifted: float
    steps: int


@dataclass(frozen=True)
class Comparison:
    cautious: Returns
    plain: Returns
    episodes: tuple[int, int]  # of each policy: nominal, and shifted

    @property
    def favours_caution(self) -> bool:
        """Whether the cautious policy is the better under the shifts, and that is worth what it costs."""
        gain = self.cautious.shifted - self.plain.shifted
        loss = self.plain.nominal - self.cautious.nominal
        return gain > 0 and (gain > loss or within_price(self.cautious.nominal, self.plain.nominal))

    def in_words(self) -> list[str]:
        cautious = self.cautious
        plain = self.plain
        price = (plain.nominal - cautious.nominal) / (abs(plain.nominal) or 1)
        return [
            f"with caution it earns {figure(cautious.nominal)}, against {figure(plain.nominal)} for a policy that has "
            f"trained as long with none: a price of {price:.1%}, in {self.episodes[0]} fresh episodes",
            f"in {self.episodes[1]} episodes under shifts that it never met, it earns {figure(cautious.shifted)} "
            f"against {figure(plain.shifted)}",
        ]


def held_out_shifts(run: Run) -> list[Shift]:
    """Returns the changes of the simulator to test under. An empty one stands for stronger perturbations."""
    if not run.spaces.continuous:
        slips = (0.1, 0.3, 0.2, 0.4) if run.deterministic else (0.1,)
        noisy: list[Shift] = [{"noise": min(1.0, run.hytq.noise + slip)} for slip in slips]
        return [{}, *noisy]
    first, *others = _OF_A_BODY if run.is_body else _OF_ACTUATORS
    return [first, {}, *others]


def compare(
    run: Run, runner: Runner, nature: Nature, policies: tuple[Policy, Policy], caution: Caution, trained: Perturbations
) -> Comparison:
    """`policies` are the cautious and the plain one, and `trained` is what the first was trained against."""
    plan = run.hytq
    rng = np.random.default_rng([plan.seed, _COMPARISON])
    episodes = plan.schedule.comparison_episodes
    nominal_episodes = max(1, round(NOMINAL_SHARE * episodes))
    nominal = Scenarios.at(nature.validation_points(nominal_episodes), rng)
    shifted = Scenarios.at(nature.draw(rng, episodes - nominal_episodes), rng)
    shifts = held_out_shifts(run)[: len(shifted)]
    plays = [(nominal, Options())]
    for number, shift in enumerate(shifts):
        scenarios = shifted.take(slice(number, None, len(shifts)))
        plays.append((scenarios if shift else scenarios.perturbed(trained.scaled(STRONGER)), Options(shift)))
    orders = [[runner.start(policy, *play) for play in plays] for policy in policies]

    results = []
    for of_policy in orders:
        first, *others = trials = [runner.gather(order).trials for order in of_policy]
        under_shifts = np.concatenate([part.returns for part in others])
        steps = sum(int(part.lengths.sum()) for part in trials)
        results.append(Returns(float(first.returns.mean()), unlucky_mean(under_shifts, caution.lam), steps))
    return Comparison(results[0], results[1], (len(nominal), len(shifted)))


def unlucky_mean(returns: np.ndarray, lam: float | None) -> float:
    """Returns the mean, or for KL its robust value, −λ·log E[exp(−R/λ)], in which bad luck is the likelier."""
    if lam is None:
        return float(returns.mean())
    return float(-lam * logsumexp(-returns / lam, b=1 / len(returns)))

"""Greedy episodes that are not trained on: when the budget allows them, and what they say of an iterate."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hytq.config.modes import StepBudget
from hytq.config.plan import HytqPlan
from hytq.config.schedule import VALIDATION_SHARE, slot_multiple
from hytq.perturbations import Perturbations
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.runs import stopping
from hytq.runs.learned import Iterate, Progress
from hytq.scenarios import Scenarios, Trials
from hytq.training.learning import Learning
from hytq.training.nature import Nature

MONITORED_SLIP = 0.1  # the action noise of `return/shifted`
MOST_MONITORED = 16  # episodes
_VALIDATION = 4  # the stream of random numbers


def can_validate(plan: HytqPlan, progress: Progress, share_done: float, policies: int) -> bool:
    """Returns whether the budget pays for a validation before the last. Late iterates get most of its share."""
    if not isinstance(plan.budget, StepBudget):
        return True
    cost = policies * plan.schedule.validation_episodes * plan.horizon
    share = VALIDATION_SHARE if plan.compares else VALIDATION_SHARE * 2 / 3
    pace = share_done if plan.early_stops else share_done**2
    allowance = (share * plan.budget.step_budget - stopping.closing_steps(plan)) * pace
    return 0 < cost <= allowance - progress.validation_steps and _leaves_an_iteration(plan, progress, cost)


def can_close_early(plan: HytqPlan, progress: Progress) -> bool:
    """Returns whether a run that is out of time can pay for its last tests, which an earlier launch may have had."""
    if not isinstance(plan.budget, StepBudget):
        return True
    return progress.validation_steps + stopping.closing_steps(plan) <= VALIDATION_SHARE * plan.budget.step_budget


def spare_episodes(plan: HytqPlan, progress: Progress, policies: int) -> int:
    """Returns the size of a validation that is needed now, as far as the budget's whole share for them allows."""
    episodes = plan.schedule.validation_episodes
    if not isinstance(plan.budget, StepBudget):
        return episodes
    room = VALIDATION_SHARE * plan.budget.step_budget - stopping.closing_steps(plan) - progress.validation_steps
    return int(min(episodes, min(room, stopping.training_steps_left(plan, progress)) / (policies * plan.horizon)))


def monitored_episodes(plan: HytqPlan, progress: Progress, ordered: int) -> int:
    """Returns how many episodes --monitor pays for, with a shift and again without, beside `ordered` other steps."""
    room = plan.monitor * progress.steps - progress.monitoring_steps
    episodes = min(MOST_MONITORED, int(room / (2 * plan.horizon)))
    if not isinstance(plan.budget, StepBudget):
        return max(2, episodes) if room > 0 else 0
    if episodes < min(MOST_MONITORED, slot_multiple(plan.collection)):
        return 0
    return episodes if _leaves_an_iteration(plan, progress, ordered + 2 * episodes * plan.horizon) else 0


def _leaves_an_iteration(plan: HytqPlan, progress: Progress, cost: int) -> bool:
    return stopping.training_steps_left(plan, progress) - cost >= stopping.least_round(plan)


class Validator:
    """Plays every iterate on the same seeds, and counts the steps."""

    def __init__(self, learning: Learning, runner: Runner, nature: Nature) -> None:
        self._learning = learning
        self._runner = runner
        self._nature = nature

    def validate(self, policy: Policy, perturbations: Perturbations, episodes: int) -> Trials:
        return self.start(policy, perturbations, episodes)()

    def start(self, policy: Policy, perturbations: Perturbations, episodes: int) -> Callable[[], Trials]:
        """Orders a validation, and returns the function that waits for it. Three episodes in four are perturbed."""
        scenarios = self._scenarios(episodes)
        perturbed = np.flatnonzero(np.arange(len(scenarios)) % 4)
        scenarios.put(perturbed, scenarios.take(perturbed).perturbed(perturbations))
        return self._order(policy, scenarios, {}, counted_as="validation")

    def monitor(self, policy: Policy, episodes: int, slip: float) -> Callable[[], Trials]:
        """Orders episodes for TensorBoard alone, in which this share more of the actions are uniform."""
        noise = {"noise": min(1.0, self._learning.run.hytq.noise + slip)} if slip else {}
        return self._order(policy, self._scenarios(episodes), noise, counted_as="monitoring")

    def score(self, trials: Trials) -> float:
        return self._nature.tail_return(trials.scenarios.points, trials.returns)

    def scored(self, iterate: Iterate, trials: Trials) -> Iterate:
        """No robust value exceeds the nominal one, so an estimate that clearly does gives way to the measured one."""
        error = float(trials.returns.std() / math.sqrt(len(trials)))
        iterate = replace(iterate, score=self.score(trials), standard_error=error, broken=share_broken(trials))
        measured = trials.discounted
        noise = 3 * measured.std() / math.sqrt(len(measured)) + 1e-6 * np.abs(measured).max()
        if iterate.value is not None and iterate.value > measured.mean() + noise:
            return replace(iterate, value=float(measured.mean()), value_is_measured=True)
        return iterate

    def _scenarios(self, count: int) -> Scenarios:
        rng = np.random.default_rng([self._learning.run.hytq.seed, _VALIDATION])
        return Scenarios.at(self._nature.validation_points(count), rng)

    def _order(
        self, policy: Policy, scenarios: Scenarios, settings: dict[str, float], counted_as: str
    ) -> Callable[[], Trials]:
        options = Options(settings, gamma=self._learning.run.hytq.gamma, info=True)
        order = self._runner.start(self._learning.whole(policy), scenarios, options)

        def gather() -> Trials:
            trials = self._runner.gather(order).trials
            self._learning.count_steps(**{counted_as: int(trials.lengths.sum())})
            return trials

        return gather


def share_broken(trials: Trials) -> float:
    return float((trials.peaks > 0).any(axis=1).mean())

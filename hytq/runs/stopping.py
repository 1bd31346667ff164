"""How far a run has come, and when it is over. Both follow from its checkpoint, so a resumed run agrees."""

import math

from hytq.config.modes import InSlots, Patience, SearchOnly, StepBudget, TargetReturn
from hytq.config.plan import HytqPlan, Plan
from hytq.runs.learned import Iterate, Progress

IMPROVEMENT = 0.01  # of the range of the validation returns so far


def closing_steps(plan: HytqPlan) -> int:
    """Returns the most steps that the last validation and the tests of the caution and the clone can take."""
    validations = 2 if plan.tests_clone else 1
    return (validations * plan.schedule.validation_episodes + 2 * plan.schedule.comparison_episodes) * plan.horizon


def training_steps_left(plan: HytqPlan, progress: Progress) -> float:
    match plan.budget:
        case SearchOnly():
            return 0
        case StepBudget(steps):
            return steps - closing_steps(plan) - progress.steps
    return math.inf


def share_done(plan: Plan, iteration: int, progress: Progress) -> float:
    """Returns the share of the planned run that has passed. A run that was given no size may pass 1."""
    if not isinstance(plan, HytqPlan):
        return iteration / plan.iterations
    steps = progress.training_steps / plan.schedule.planned_steps
    if isinstance(plan.budget, StepBudget):
        steps = max(steps, progress.steps / max(1, plan.budget.step_budget - closing_steps(plan)))
    return max(steps, iteration / plan.iterations)


def reason(plan: Plan, iteration: int, progress: Progress) -> str | None:
    """Returns why a run that has finished this many iterations stops, or None if it goes on."""
    if not isinstance(plan, HytqPlan):
        return "its --iterations are done" if iteration >= plan.iterations else None
    if not iteration:
        return None
    newest = [iterate.score for iterate in progress.validated if iterate.name == iteration]
    for rule in plan.early_stops:
        match rule:
            case TargetReturn(target) if newest and newest[0] >= target:
                return "validation reached --target-return"
            case Patience(iterations, most_progress):
                done = share_done(plan, iteration, progress)
                if done >= 0.9 and _has_stalled(progress.validated, iterations):
                    return f"validation has not improved for {iterations} iterations; --step-budget would train on"
                if done >= most_progress:
                    return "it has taken the most steps that a run with no --step-budget takes"
    if training_steps_left(plan, progress) < least_round(plan):
        return "--step-budget is spent"
    return "its --iterations are done" if iteration >= plan.iterations else None


def least_round(plan: HytqPlan) -> int:
    """Returns the fewest steps that are worth another iteration."""
    if isinstance(plan.collection, InSlots):
        return plan.collection.round_steps // 2
    return max(plan.horizon * math.ceil(plan.collection.episodes / 4), plan.schedule.planned_steps // 70)


def another_round_follows(plan: HytqPlan, number: int, steps_left: float) -> bool:
    """Returns whether the iteration is sure to go on after round `number`, which begins with these steps left."""
    round_steps = plan.collection.iteration_steps / plan.collection.rounds
    return number + 1 < plan.collection.rounds and steps_left - round_steps > least_round(plan)


def _has_stalled(validated: tuple[Iterate, ...], patience: int) -> bool:
    """Returns whether the last iterates have failed to beat the earlier ones."""
    scores = [iterate.score for iterate in validated]
    earlier = scores[:-patience]
    if not earlier:
        return False
    return max(scores[-patience:]) <= max(earlier) + IMPROVEMENT * (max(earlier) - min(earlier))

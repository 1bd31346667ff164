"""When a run is over, and why. It follows from the reports alone, so a resumed run agrees."""

import math
from typing import Any

from hytq.config.modes import InLanes, Patience, SearchOnly, StepBudget, TargetReturn
from hytq.config.plan import HytqPlan, Plan

Reports = list[dict[str, Any]]
VALIDATION = "return/validation"
IMPROVEMENT = 0.01  # of the range of the validation returns so far


def training_steps_left(plan: HytqPlan, history: Reports) -> float:
    """Within the step budget, less what the last validation may take."""
    match plan.budget:
        case SearchOnly():
            return 0
        case StepBudget(steps):
            reserve = plan.validation_episodes * plan.horizon if isinstance(plan.collection, InLanes) else 0
            spent = history[-1].get("steps/simulator", 0) if history else 0
            return steps - min(reserve, steps // 10) - spent
    return math.inf


def reason(plan: Plan, history: Reports) -> str | None:
    if not history:
        return None
    if isinstance(plan, HytqPlan):
        spent = training_steps_left(plan, history) <= 0
        for rule in plan.early_stops:
            match rule:
                case TargetReturn(target) if history[-1].get(VALIDATION, -math.inf) >= target:
                    return "validation reached --target-return"
                case Patience(iterations, least_steps) if not spent and _stalled(history, iterations, least_steps):
                    return f"validation has not improved for {iterations} iterations; --step-budget would train on"
        if spent:
            return "--step-budget is spent"
    return "its --iterations are done" if history[-1]["iteration"] >= plan.iterations else None


def _stalled(history: Reports, patience: int, least_steps: float) -> bool:
    """The last iterations, all past `least_steps`, have not beaten the earlier ones."""
    earlier, recent = (
        [one[VALIDATION] for one in part if VALIDATION in one] for part in (history[:-patience], history[-patience:])
    )
    if not (earlier and recent) or history[-patience]["steps/simulator"] < least_steps:
        return False
    return max(recent) <= max(earlier) + IMPROVEMENT * (max(earlier) - min(earlier))

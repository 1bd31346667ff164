"""When a run is over, and why. It follows from the reports alone, so a resumed run agrees."""

from typing import Any

from hytq.config.request import Config

Reports = list[dict[str, Any]]
VALIDATION = "return/validation"
IMPROVEMENT = 0.01  # of the range of the validation returns so far


def training_steps_left(config: Config, history: Reports) -> float:
    """Within the step budget, less what the last validation may take."""
    if config.step_budget is None:
        return float("inf")
    reserve = (config.validation_episodes or 0) * (config.horizon or 0) if config.lanes else 0
    spent = history[-1].get("steps/simulator", 0) if history else 0
    return config.step_budget - min(reserve, config.step_budget // 10) - spent


def reason(config: Config, history: Reports) -> str | None:
    if not history:
        return None
    if config.target_return is not None and history[-1].get(VALIDATION, -float("inf")) >= config.target_return:
        return "validation reached --target-return"
    if training_steps_left(config, history) <= 0:
        return "--step-budget is spent"
    if config.patience and _stalled(history, config.patience, (config.anneal_steps or 0) / 2):
        return f"validation has not improved for {config.patience} iterations; --step-budget would train on"
    return "its --iterations are done" if history[-1]["iteration"] >= (config.iterations or 0) else None


def _stalled(history: Reports, patience: int, least_steps: float) -> bool:
    """The last iterations, all past `least_steps`, have not beaten the earlier ones."""
    earlier, recent = (
        [one[VALIDATION] for one in part if VALIDATION in one] for part in (history[:-patience], history[-patience:])
    )
    if not (earlier and recent) or history[-patience]["steps/simulator"] < least_steps:
        return False
    return max(recent) <= max(earlier) + IMPROVEMENT * (max(earlier) - min(earlier))

"""When an iterate is validated, and what its report then says."""

import math
from typing import Any

import numpy as np

from hytq.config.modes import InLanes, StepBudget
from hytq.runs import stopping
from hytq.runs.stopping import VALIDATION
from hytq.training.learning import Learning
from hytq.training.levels import SPREAD

VALIDATION_SHARE = 0.1  # of the steps, where lanes run on a budget


def validates(learning: Learning, scalars: dict[str, Any]) -> bool:
    """The last iterate always is, to check its value. On a budget, so are later ones, within their share."""
    session = learning.session
    plan = learning.run.hytq
    if plan.early_stops or plan.limits:
        return True
    if stopping.reason(plan, [*session.checkpoint.history, scalars]) or session.must_end():
        return True
    if plan.select not in ("best", "cautious"):
        return False
    if not (isinstance(plan.collection, InLanes) and isinstance(plan.budget, StepBudget)):
        return True
    steps = scalars["steps/simulator"]
    planned = plan.collection.anneal_steps
    if steps >= planned / 2 > session.last.get("steps/simulator", 0):  # caution is priced against this iterate
        return True
    spent = scalars["steps/validation"] - session.last.get("steps/monitoring", 0)
    return steps >= planned / 2 and spent < VALIDATION_SHARE * (steps - planned / 4)


def judged(score: float, returns: np.ndarray, measured: np.ndarray, scalars: dict[str, Any]) -> dict[str, float]:
    """No robust value exceeds the nominal one, so an estimate that clearly does gives way to the measured one.

    `measured` holds the discounted returns.
    """
    result = {VALIDATION: score, SPREAD: float(returns.std())}
    noise = 3 * measured.std() / math.sqrt(len(measured)) + 1e-6 * np.abs(measured).max()
    if scalars.get("value/robust", -math.inf) > measured.mean() + noise:
        result |= {"value/estimate": scalars["value/robust"], "value/robust": float(measured.mean())}
    return result

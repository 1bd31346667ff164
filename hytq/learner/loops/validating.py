"""When an iterate is validated, and what its report then says."""

import math
from typing import Any

import numpy as np

from hytq.learner.levels import SPREAD
from hytq.learner.loops.session import Session
from hytq.runs import stopping
from hytq.runs.stopping import VALIDATION

VALIDATION_SHARE = 0.1  # of the steps, where lanes run on a budget


def validates(session: Session, scalars: dict[str, Any]) -> bool:
    """The last iterate always is, to check its value. On a budget, so are later ones, within their share."""
    config = session.run.config
    if config.target_return is not None or config.patience or config.limit:
        return True
    if stopping.reason(config, [*session.checkpoint.history, scalars]) or session.must_end():
        return True
    if config.select not in ("best", "cautious") or not (config.lanes and config.step_budget):
        return config.select in ("best", "cautious")
    steps, planned = scalars["steps/simulator"], config.anneal_steps or 1
    if steps >= planned / 2 > session.last.get("steps/simulator", 0):  # caution is priced against this iterate
        return True
    spent = scalars["steps/validation"] - session.last.get("steps/monitoring", 0)
    return steps >= planned / 2 and spent < VALIDATION_SHARE * (steps - planned / 4)


def judged(score: float, returns: np.ndarray, measured: np.ndarray, scalars: dict[str, Any]) -> dict[str, float]:
    """No robust value exceeds the nominal one, so an estimate that clearly does gives way to the measured one.

    `measured` holds the discounted returns.
    """
    found = {VALIDATION: score, SPREAD: float(returns.std())}
    noise = 3 * measured.std() / math.sqrt(len(measured)) + 1e-6 * np.abs(measured).max()
    if scalars.get("value/robust", -math.inf) > measured.mean() + noise:
        found |= {"value/estimate": scalars["value/robust"], "value/robust": float(measured.mean())}
    return found

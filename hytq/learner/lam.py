"""λ where the user gives none. `LamEstimator` has the rule, and this says which backups it reads, and when."""

from collections.abc import Iterable

import numpy as np

from hytq.files import Arrays
from hytq.learner.backup import Fitted
from hytq.values import CAPPED_SHARE, LamEstimator, ValueRange


def derived(values: ValueRange, steps: Iterable[Fitted], divergence: str, figures: int = 3) -> float:
    estimator = LamEstimator(values)
    for step in steps:
        estimator.add(step.margins, step.outcomes)
    return estimator.lam(divergence, figures)


def first(values: ValueRange, divergence: str) -> float:
    """For the backup of Q = 0."""
    return LamEstimator(values).add(np.array([-values.fail(0)]), np.zeros(1)).lam(divergence)


def kept(state: Arrays, has_log: bool = True) -> float | None:
    """That of the last iteration. With no log, it is given up once the values have outgrown it."""
    return float(state["lam"][0]) if "lam" in state and (has_log or not state["lam"][1]) else None


def stored(lam: float, divergence: str, scalars: dict[str, float]) -> Arrays:
    """What `kept` reads. `scalars` are of the iteration that used it."""
    wanted = scalars["lam/tv" if divergence == "tv" else "lam/kl"]
    return {"lam": np.array([lam, wanted > 2 * lam or scalars.get("tv/capped_share", 0) > 2 * CAPPED_SHARE])}

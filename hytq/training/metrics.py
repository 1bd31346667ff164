"""A learner's metrics under their names in the run's history and in TensorBoard."""

from collections.abc import Sequence

import numpy as np

from hytq.files import Arrays
from hytq.learner.base import Metrics

_LOSSES = {"loss/dual": "dual_loss", "loss/q": "q_loss", "tv/capped_share": "capped_share"}


def scalars(updates: Sequence[Metrics], start_value: float | None) -> dict[str, float]:
    """Returns the mean losses of some updates, and the last one's λ."""
    last = updates[-1]
    values = {"lam/tv": last.tv_lam, "lam/kl": last.kl_lam, "lam/used": last.derived_lam, "value/robust": start_value}
    for tag, name in _LOSSES.items():
        if getattr(last, name) is not None:
            values[tag] = float(np.mean([getattr(update, name) or 0 for update in updates]))
    return {tag: value for tag, value in values.items() if value is not None}


def by_step_arrays(metrics: Metrics) -> Arrays:
    """Returns each loss of a backward pass as rows of (h, loss), which a checkpoint keeps for the report."""
    return {
        f"by_step/{tag}": np.array([(h, getattr(losses, name)) for h, losses in metrics.by_step.items()])
        for tag, name in _LOSSES.items()
        if metrics.by_step and getattr(metrics, name) is not None
    }

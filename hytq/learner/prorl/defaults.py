"""The settings that PRO-RL derives from a log where the user gives none."""

from typing import Any

import numpy as np

from hytq.config.request import Config
from hytq.learner.prorl.problem import rows_and_starts
from hytq.transitions import Transitions


def defaults(config: Config, data: Transitions) -> dict[str, Any]:
    """Values by field name. α is in units of reward, so it follows the log's rewards."""
    rows, starts = rows_and_starts(data)
    sizes = np.abs(rows.rewards, dtype=np.float64)
    if config.model == "tabular":
        return {"iterations": 1, "density_alpha": (float(sizes.max()) or 1.0) / len(starts), "density_bound": 100.0}
    return {
        "iterations": 20,
        "width": {"linear": 64, "latent": 16}.get(config.model or "", 32),
        "fit_steps": 1000,
        "batch_size": 256,
        "learning_rate": 0.01,
        "density_alpha": float(sizes.mean()) or 1.0,
        "density_bound": 20.0,
    }

"""The settings that PRO-RL derives from a log where the user gives none."""

from typing import Any

from hytq.config import Config
from hytq.learner.prorl.problem import reward_scale, rows_and_starts
from hytq.transitions import Transitions


def defaults(config: Config, data: Transitions) -> dict[str, Any]:
    """Values by field name. α is in units of reward, so it follows the log's largest |r|."""
    rows, starts = rows_and_starts(data)
    if config.model == "tabular":
        return {"iterations": 1, "density_alpha": reward_scale(rows) / len(starts), "density_bound": 100.0}
    return {
        "iterations": 20,
        "width": {"linear": 128, "latent": 16}.get(config.model or "", 64),
        "fit_steps": 1000,
        "batch_size": 256,
        "learning_rate": 0.003,
        "density_alpha": 0.1 * reward_scale(rows),
        "density_bound": 20.0,
    }

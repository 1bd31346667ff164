"""The settings that PRO-RL derives from a log where the user gives none."""

import numpy as np

from hytq.config.models import traits
from hytq.learner.prorl.problem import rows_and_starts
from hytq.transitions import Transitions

STEP_SHARE = 0.3  # α is at most this share of what one more step costs


def defaults(model: str, gamma: float, data: Transitions) -> dict[str, float]:
    """Returns the settings by name. α is in units of reward, so it follows the log's rewards."""
    rows, starts = rows_and_starts(data)
    rewards = rows.rewards.astype(np.float64)
    ends = rows.terminated
    # f pulls w towards 1, and so pays α for each step that an episode lasts. That must not outweigh a step's cost.
    usual = float(np.median(rewards[~ends])) if not ends.all() else 0.0
    if traits(model).exact:
        alpha = (float(np.abs(rewards).max()) or 1.0) / len(starts)
        if usual < 0 and ends.any():
            alpha = min(alpha, STEP_SHARE * -usual)
        return {"iterations": 1, "density_alpha": alpha, "density_bound": 100.0}
    if not ends.any():  # every policy lasts as long, so the reward that all steps share is no signal
        alpha = float(np.abs(rewards - usual).mean()) or 1.0
    else:
        alpha = float(np.abs(rewards).mean()) or 1.0
        cost = (1 - gamma) * float(rewards[ends].mean()) - usual  # a step also delays the last reward
        if cost > 0 and not ends.all():
            alpha = min(alpha, STEP_SHARE * cost)
    return {
        "iterations": 20,
        "width": {"linear": 64, "latent": 16}.get(model, 32),
        "fit_steps": 1000,
        "batch_size": 256,
        "learning_rate": 0.01,
        "density_alpha": alpha,
        "density_bound": 20.0,
    }

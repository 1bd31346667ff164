"""The settings that a run derives when the user leaves them out."""

import math
from typing import Any

from hytq.config.request import LEVELS, Config
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.values import backups_to_converge

MAX_TABLE = 20_000_000  # steps × states × actions
TICKETS = 16
VECTOR_TICKET = 32  # episodes: a vector simulator runs this many at almost the cost of one


def choose_model(config: Config, spaces: Spaces, horizon: int | None) -> str:
    entries = (spaces.num_states or math.inf) * spaces.num_actions * (horizon or 1)
    if config.model == "tabular" and spaces.num_states is None:
        raise InputError(f"--model tabular needs discrete observations, not {spaces.observation}")
    if config.model == "tabular" and entries > MAX_TABLE:
        raise InputError(f"--model tabular would hold {entries:,} values, over the limit of {MAX_TABLE:,}: use mlp")
    return config.model or ("tabular" if entries <= MAX_TABLE else "mlp")


def fitting_defaults(model: str, horizon: int | None) -> dict[str, Any]:
    """A pass over a short horizon has few fits in which to learn its features, so each gets more steps."""
    if model == "tabular":
        return {}
    steps = 100 if horizon is None else min(400, max(32, 8000 // horizon))
    width = {"linear": 128, "latent": 3}.get(model, 64)
    rate = 2e-2 if model == "latent" else 3e-3
    return {"width": width, "fit_steps": steps, "batch_size": 128, "learning_rate": rate}


def robust_defaults(config: Config, model: str, horizon: int | None, vectorised: bool) -> dict[str, Any]:
    """For HyTQ, and for RPQ, which has no horizon."""
    values = fitting_defaults(model, horizon)
    if level := LEVELS[config.chosen_divergence]:
        values[level] = config.level
    if config.algo == "rpq":
        iterations = backups_to_converge(config.gamma or 0.0, 1e-9 if model == "tabular" else 1e-2)
        return values | {"guard": model != "tabular", "iterations": iterations}
    ticket = max(math.ceil(config.episodes / TICKETS), VECTOR_TICKET if vectorised else 1)
    return values | {"iterations": 30 if model == "tabular" else 10, "ticket_episodes": ticket}

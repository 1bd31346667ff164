"""The settings that a run derives when the user leaves them out."""

import math
from typing import Any

from hytq.config.models import traits
from hytq.config.request import LEVELS, MAX_HORIZON, Config
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.values import backups_to_converge

MAX_TABLE = 20_000_000  # steps × states × actions
SHRUNK_TABLE = 1000  # pairs of a state and an action: enough to learn from them how far luck goes
TICKETS = 16
VECTOR_TICKET = 32  # episodes: a vector simulator runs this many at almost the cost of one
FAR_END = 0.15  # γ^H below which the end of an episode hardly matters at its start
SURVIVAL_SLIP = 0.4


def filled(config: Config, **derived: Any) -> Config:
    """The config with these values wherever the user gave none."""
    return config.updated(**{name: value for name, value in derived.items() if getattr(config, name) is None})


def choose_model(config: Config, spaces: Spaces, horizon: int | None) -> str:
    entries = (
        (spaces.num_states or math.inf) * (spaces.num_actions or math.inf) * (1 if config.backups else horizon or 1)
    )
    model = config.model or (
        "cnn" if spaces.images else "tabular" if entries <= MAX_TABLE and config.history == 1 else "mlp"
    )
    if traits(model).exact and config.history > 1:
        raise InputError(f"--history needs a network, not --model {model}")
    if spaces.continuous and not traits(model).descends:
        raise InputError(f"--model {model} needs discrete actions, not {spaces.action}: use mlp, or --action-bins N")
    if traits(model).exact and spaces.num_states is None:
        raise InputError(f"--model {model} needs discrete observations, not {spaces.observation}")
    if traits(model).exact and entries > MAX_TABLE:
        raise InputError(f"--model {model} would hold {entries:,} values, over the limit of {MAX_TABLE:,}: use mlp")
    return model


def fitting_defaults(model: str, horizon: int | None) -> dict[str, Any]:
    """A pass over a short horizon has few fits in which to learn its features, so each gets more steps."""
    if (own := traits(model)).exact:
        return {}
    steps = 100 if horizon is None else min(400, max(32, 8000 // horizon))
    return {"width": own.width, "fit_steps": steps, "batch_size": own.batch_size, "learning_rate": own.learning_rate}


def _common(config: Config, spaces: Spaces) -> Config:
    large = traits(config.model).exact and (spaces.num_states or 0) * spaces.num_actions >= SHRUNK_TABLE
    level = LEVELS[config.chosen_divergence]
    single = config.divergence == "tv" or spaces.continuous or config.backups
    dual = "closed-form" if single and config.has_closed_form else "fitted"
    return filled(config, shrink=large, dual=dual, **({level: config.level} if level else {}))


def for_rpq(config: Config, spaces: Spaces, gamma: float) -> Config:
    exact, config = traits(config.model).exact, _common(config, spaces)
    config = filled(config, fit_steps=32) if spaces.continuous else config
    config = filled(config, iterations=backups_to_converge(gamma, 1e-9 if exact else 1e-2), guard=True, slip=0.0)
    return filled(config, **fitting_defaults(str(config.model), None))


def for_hytq(config: Config, spaces: Spaces, horizon: int, gamma: float, vectorised: bool) -> Config:
    """All but the fail reward, λ and, where it may be on, the slip. Those wait for the first data."""
    own = traits(config.model)
    can_continue = gamma < 1 and config.share_steps
    if config.backups and not can_continue:
        raise InputError("--backups fits one Q for all steps, so it needs --gamma below 1 and steps that share data")
    if can_continue and (horizon > MAX_HORIZON or (own.averages and gamma**horizon < FAR_END)):
        config = filled(config, backups=75 if spaces.continuous else min(horizon, max(50, round(2 / (1 - gamma)))))
    if not config.backups and horizon > MAX_HORIZON:
        raise InputError(
            f"--horizon is at most {MAX_HORIZON:,} with a Q for each step, not {horizon:,}; "
            "there is no limit with --gamma below 1, shared steps and --backups"
        )
    if config.lookahead > 1 and (own.exact or not config.backups):
        raise InputError("--lookahead needs a network, and one Q for all steps: give --gamma below 1 and --backups")
    config = _common(config, spaces)
    flattens = config.divergence == "tv" and not (own.exact or spaces.continuous)
    config = filled(config, backups=0, tie_break=flattens and config.lam is not None and config.slip is None)
    if not flattens or config.lam is not None or config.noise:
        config = filled(config, slip=0.0)
    if spaces.continuous:
        config = filled(config, exploration=0.2)
        config = (
            filled(config, iterations=25, episodes=max(4, 800 // horizon), fit_steps=16) if config.backups else config
        )
    config = filled(config, iterations=30 if own.exact else 10, episodes=32, exploration=0.1, overlap=not own.exact)
    config = filled(config, **fitting_defaults(str(config.model), 250 if config.backups else horizon))
    ticket = math.ceil(int(config.episodes or 1) / TICKETS)
    return filled(config, ticket_episodes=max(ticket, VECTOR_TICKET if vectorised else 4 if spaces.continuous else 1))

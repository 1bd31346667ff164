"""The settings that a run derives when the user leaves them out."""

import math
from collections.abc import Callable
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
SHORT = 64  # steps: up to here the end of an episode matters, unless a discount says otherwise
LANES = 16
ITERATIONS = 20  # into which a run's planned steps are cut


def filled(config: Config, **derived: Any) -> Config:
    """The config with these values wherever the user gave none."""
    return config.updated(**{name: value for name, value in derived.items() if getattr(config, name) is None})


def choose_model(config: Config, spaces: Spaces, horizon: int | None, proposals: bool = False) -> str:
    """With `proposals`, a controller's action is part of the state."""
    entries = (spaces.num_actions if proposals and not spaces.continuous else 1) * (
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
    steps = 100 if horizon is None else 600 if horizon <= SHORT else max(32, 8000 // horizon)
    return {"width": own.width, "fit_steps": steps, "batch_size": own.batch_size, "learning_rate": own.learning_rate}


def _common(config: Config, spaces: Spaces) -> Config:
    large = traits(config.model).exact and (spaces.num_states or 0) * spaces.num_actions >= SHRUNK_TABLE
    level = LEVELS[config.chosen_divergence]
    single = config.divergence == "tv" or config.algo == "hytq" or spaces.continuous
    dual = "closed-form" if single and config.has_closed_form else "fitted"
    return filled(
        config,
        shrink=large,
        dual=dual,
        doubt=0.5 if config.backups else 0.25,
        **({level: config.level} if level else {}),
    )


def for_rpq(config: Config, spaces: Spaces, gamma: float) -> Config:
    exact, config = traits(config.model).exact, _common(config, spaces)
    config = filled(config, fit_steps=32) if spaces.continuous else config
    config = filled(
        config, iterations=backups_to_converge(gamma, 1e-9 if exact else 1e-2), guard=True, slip=0.0, lookahead=1
    )
    return filled(config, **fitting_defaults(str(config.model), None))


def for_hytq(config: Config, spaces: Spaces, horizon: int, vectorised: bool, copies: Callable[[], int]) -> Config:
    """All but the fail reward and the level, which wait for data. `copies` is how many simulators fit a process."""
    own = traits(config.model)
    if config.gamma is None:
        continues = config.backups or (own.descends and config.backups is None and horizon > SHORT)
        gamma = round(min(0.995, max(0.95, 1 - 5 / horizon)), 4) if continues and config.share_steps else 1.0
        one_q = gamma < 1
    else:
        gamma = config.gamma
        far = horizon > MAX_HORIZON or (own.averages and gamma**horizon < FAR_END)
        one_q = bool(
            gamma < 1 and config.share_steps and (far or config.lanes if config.backups is None else config.backups)
        )
    if (config.backups or config.lanes) and not one_q:
        raise InputError(
            f"{'--backups' if config.backups else '--lanes'} is for one Q for all steps, "
            "so it needs --gamma below 1 and steps that share data"
        )
    if not one_q and horizon > MAX_HORIZON:
        raise InputError(
            f"--horizon is at most {MAX_HORIZON:,} with a Q for each step, not {horizon:,}; "
            "there is no limit with --gamma below 1, shared steps and --backups"
        )
    if (config.lookahead or 1) > 1 and (own.exact or not one_q):
        raise InputError("--lookahead needs a network, and one Q for all steps: give --gamma below 1 and --backups")
    config = config.updated(gamma=gamma)
    if one_q and own.descends and config.episodes is None and config.lanes != 0:
        config = _in_lanes(filled(config, lanes=config.lanes or min(LANES, copies())), spaces, horizon)
    else:
        config = _in_episodes(filled(config, lanes=0), spaces, horizon, one_q, vectorised)
    if one_q and own.descends:
        config = filled(config, width=128, fit_steps=16, lookahead=3 if horizon > 250 else 1)
        # Adam moves each weight alike, so at one rate a narrow network's output moves less.
        config = filled(config, learning_rate=min(3e-3, max(1e-3, 0.128 / (config.width or 128))))
    config = filled(config, lookahead=1, slip=0.0, persistence=0.0, overlap=not own.exact)
    if config.uncertain:  # twice at each corner, and at two points within
        corners = 2 * (2 ** min(4, len(config.uncertain)) + 2)
        config = filled(config, validation_episodes=max(corners, _validation_episodes(config, horizon)))
    config = filled(config, validation_episodes=_validation_episodes(config, horizon))
    return filled(_common(config, spaces), **fitting_defaults(str(config.model), 250 if one_q else horizon))


def _in_lanes(config: Config, spaces: Spaces, horizon: int) -> Config:
    """A run that is sized in steps, with a steady number of backups a step. A short run makes more of them."""
    planned = config.step_budget or min(300_000, max(20_000, 300 * horizon))
    unbounded = config.step_budget is None and config.iterations is None
    size = round_steps(config.lanes or 1)
    config = filled(config, iteration_steps=size * min(50, max(1, round(planned / ITERATIONS / size))))
    steps = config.iteration_steps or 1
    config = filled(config, iterations=math.ceil(planned * (4 if unbounded else 1) / steps))
    most = steps * (config.iterations or 1)
    config = filled(config, anneal_steps=min(planned, most) if config.step_budget or unbounded else most)
    steps_a_backup = min(32, max(4, (config.anneal_steps or 1) / 5000)) * (4 if spaces.images else 1)
    config = filled(config, backups=math.ceil(steps / steps_a_backup), select="cautious", exploration=0.1)
    return filled(config, **({"patience": 8} if unbounded else {}))


def _in_episodes(config: Config, spaces: Spaces, horizon: int, one_q: bool, vectorised: bool) -> Config:
    if one_q:
        settling = min(horizon, max(50, round(2 / (1 - (config.gamma or 0)))))
        config = filled(config, backups=75 if spaces.continuous else settling)
    config = filled(
        config,
        backups=0,
        episodes=32 if traits(config.model).exact else min(128, max(32, 5120 // horizon)),
        exploration=0.2 if spaces.continuous and not one_q else 0.1,
    )
    episodes, usual = config.episodes or 1, 30 if traits(config.model).exact else 10
    config = filled(config, iterations=math.ceil(config.step_budget / episodes) if config.step_budget else usual)
    if one_q:
        config = filled(config, anneal_steps=config.step_budget or episodes * horizon * (config.iterations or 1))
    ticket = max(math.ceil(episodes / TICKETS), VECTOR_TICKET if vectorised else 4 if spaces.continuous else 1)
    return filled(config, ticket_episodes=ticket, select="cautious" if config.uncertain else "last")


def _validation_episodes(config: Config, horizon: int) -> int:
    if config.lanes:
        return min(32, max(4, 1600 // horizon * bool(config.limit), (config.iteration_steps or 0) // (8 * horizon)))
    priced = config.select == "cautious" and not traits(config.model).exact  # a price of 5% must show beside the noise
    return min(512, 4 * (config.episodes or 1)) if priced and horizon <= SHORT else 32


def segment_steps(lanes: int) -> int:
    """How many steps each lane takes between one policy and the next."""
    return max(25, 400 // lanes)


def round_steps(lanes: int) -> int:
    return lanes * segment_steps(lanes)

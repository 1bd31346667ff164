"""The settings that a run derives when the user leaves them out."""

import math
from collections.abc import Callable, Collection
from typing import Any

from hytq.config.models import traits
from hytq.config.modes import StationaryQ, segment_steps
from hytq.config.plan import hytq_plan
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
STATIONARY_WIDTH = 128
ITERATIONS = 20  # into which a run's planned steps are cut


def filled(config: Config, **derived: Any) -> Config:
    """The config with these values wherever the user gave none."""
    return config.updated(**{name: value for name, value in derived.items() if getattr(config, name) is None})


def choose_model(config: Config, spaces: Spaces, steps: int = 1) -> str:
    """Returns the function class for a run that may fit a Q for each of `steps` steps."""
    entries = (spaces.num_states or math.inf) * (spaces.num_actions or math.inf)
    if not config.backups:
        entries *= steps
    if config.improves and not spaces.continuous:  # the controller's action is part of the state
        entries *= spaces.num_actions
    if config.model:
        model = config.model
    elif spaces.images:
        model = "cnn"
    else:
        model = "tabular" if entries <= MAX_TABLE and config.history == 1 else "mlp"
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
    usual = traits(model)
    if usual.exact:
        return {}
    steps = 100
    if horizon is not None:
        steps = 600 if horizon <= SHORT else max(32, 8000 // horizon)
    return {name: getattr(usual, name) for name in ("width", "batch_size", "learning_rate")} | {"fit_steps": steps}


def _common(config: Config, spaces: Spaces) -> Config:
    if level := LEVELS[config.chosen_divergence]:
        config = filled(config, **{level: config.level})
    large = traits(config.model).exact and (spaces.num_states or 0) * spaces.num_actions >= SHRUNK_TABLE
    single = config.divergence == "tv" or config.algo == "hytq" or spaces.continuous
    dual = "closed-form" if single and config.has_closed_form else "fitted"
    return filled(config, shrink=large, dual=dual, doubt=0.5 if config.backups else 0.25, slip=0.0, lookahead=1)


def for_rpq(config: Config, spaces: Spaces, gamma: float) -> Config:
    if spaces.continuous:
        config = filled(config, fit_steps=32)
    iterations = backups_to_converge(gamma, 1e-9 if traits(config.model).exact else 1e-2)
    config = filled(config, iterations=iterations, guard=True, **fitting_defaults(str(config.model), None))
    return _common(config, spaces)


def for_hytq(config: Config, spaces: Spaces, horizon: int, vectorised: bool, copies: Callable[[], int]) -> Config:
    """All but the fail reward and the level, which wait for data. `copies` is how many simulators fit a process."""
    model = traits(config.model)
    gamma, one_q = _discount_and_form(config, horizon)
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
    if config.lookahead not in (None, 1) and (model.exact or not one_q):
        raise InputError("--lookahead needs a network, and one Q for all steps: give --gamma below 1 and --backups")
    if one_q and model.descends and config.episodes is None and config.lanes != 0:
        config = _in_lanes(config, spaces, horizon, config.lanes or min(LANES, copies()))
    else:
        config = _in_episodes(config, spaces, horizon, gamma, one_q, vectorised)
    if one_q and model.descends:
        width = config.width or STATIONARY_WIDTH
        # Adam moves each weight alike, so at one rate a narrow network's output moves less.
        rate = min(3e-3, max(1e-3, 0.128 / width))
        config = filled(config, width=width, learning_rate=rate, fit_steps=16, lookahead=3 if horizon > 250 else 1)
    fitting = fitting_defaults(str(config.model), 250 if one_q else horizon)
    return _common(filled(config, gamma=gamma, overlap=not model.exact, **fitting), spaces)


def _discount_and_form(config: Config, horizon: int) -> tuple[float, bool]:
    """Returns γ, and whether one Q serves all steps."""
    model = traits(config.model)
    if config.gamma is None:
        wanted = model.descends and horizon > SHORT if config.backups is None else config.backups
        if wanted and config.share_steps:
            return round(min(0.995, max(0.95, 1 - 5 / horizon)), 4), True
        return 1.0, False
    far = horizon > MAX_HORIZON or (model.averages and config.gamma**horizon < FAR_END)
    asked = (far or config.lanes) if config.backups is None else config.backups
    return config.gamma, bool(asked and config.gamma < 1 and config.share_steps)


def _in_lanes(config: Config, spaces: Spaces, horizon: int, lanes: int) -> Config:
    """A run that is sized in steps, with a steady number of backups a step. A short run makes more of them."""
    planned = config.step_budget or min(300_000, max(20_000, 300 * horizon))
    unbounded = config.step_budget is None and config.iterations is None
    round_steps = lanes * segment_steps(lanes)
    steps = config.iteration_steps or round_steps * min(50, max(1, round(planned / ITERATIONS / round_steps)))
    iterations = config.iterations or math.ceil(planned * (4 if unbounded else 1) / steps)
    most = steps * iterations
    anneal_steps = config.anneal_steps or (min(planned, most) if config.step_budget or unbounded else most)
    steps_a_backup = min(32, max(4, anneal_steps / 5000)) * (4 if spaces.images else 1)
    validations = min(32, max(4, 1600 // horizon if config.limit else 0, steps // (8 * horizon)))
    return filled(
        config,
        lanes=lanes,
        iteration_steps=steps,
        iterations=iterations,
        anneal_steps=anneal_steps,
        backups=math.ceil(steps / steps_a_backup),
        select="cautious",
        exploration=0.1,
        patience=8 if unbounded else None,
        validation_episodes=max(validations, _least_validations(config)),
    )


def _in_episodes(config: Config, spaces: Spaces, horizon: int, gamma: float, one_q: bool, vectorised: bool) -> Config:
    exact = traits(config.model).exact
    episodes = config.episodes or (32 if exact else min(128, max(32, 5120 // horizon)))
    usual = 30 if exact else 10
    iterations = config.iterations or (math.ceil(config.step_budget / episodes) if config.step_budget else usual)
    if one_q:
        backups = 75 if spaces.continuous else min(horizon, max(50, round(2 / (1 - gamma))))
        config = filled(config, backups=backups, anneal_steps=config.step_budget or episodes * horizon * iterations)
    least_ticket = 4 if spaces.continuous else 1
    select = config.select or ("cautious" if config.uncertain else "last")
    priced = select == "cautious" and not exact  # a price of 5% must show beside the noise
    validations = min(512, 4 * episodes) if priced and horizon <= SHORT else 32
    return filled(
        config,
        lanes=0,
        backups=0,
        episodes=episodes,
        iterations=iterations,
        exploration=0.2 if spaces.continuous and not one_q else 0.1,
        ticket_episodes=max(math.ceil(episodes / TICKETS), VECTOR_TICKET if vectorised else least_ticket),
        select=select,
        validation_episodes=max(validations, _least_validations(config)),
    )


def _least_validations(config: Config) -> int:
    """A family is validated twice at each corner, and at two points within."""
    return 2 * (2 ** min(4, len(config.uncertain)) + 2) if config.uncertain else 0


def with_separate_steps(config: Config, derived: Collection[str]) -> Config:
    """Returns the config that a run follows once its simulator has proved to depend on the step."""
    plan = hytq_plan(config)
    if not isinstance(plan.form, StationaryQ):
        return config.updated(share_steps=False)
    episodes = config.episodes or max(TICKETS, plan.collection.iteration_steps // plan.horizon)
    return config.updated(
        share_steps=False,
        gamma=1.0 if "gamma" in derived else plan.gamma,
        backups=0,
        lanes=0,
        lookahead=1,
        recency=None,
        episodes=episodes,
        ticket_episodes=max(1, episodes // TICKETS),
        **fitting_defaults(plan.model, plan.horizon) | {"width": config.width},
    )

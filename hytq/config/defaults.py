"""The settings that a run derives when the user leaves them out."""

import math
from collections.abc import Callable, Collection
from typing import Any

from hytq.config.models import traits
from hytq.config.request import MAX_HORIZON, Config
from hytq.config.schedule import SHORT, SLOTS, collection_of
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.values import backups_to_converge

MAX_TABLE = 20_000_000  # steps × states × actions
SHRUNK_TABLE = 1000  # pairs of a state and an action: enough to learn from them how far luck goes
FAR_END = 0.15  # γ^H below which the end of an episode hardly matters at its start
SHORT_WITH_A_BOX = 16  # steps: beyond this an actor learns more from one Q than from a Q for each step
WIDTHS = (128, 256)  # of one Q's networks: the least and the most
UNITS_AN_ACTUATOR = 16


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
    if level := config.level_name:
        config = filled(config, **{level: config.level})
    large = traits(config.model).exact and (spaces.num_states or 0) * spaces.num_actions >= SHRUNK_TABLE
    single = config.divergence == "tv" or config.algo == "hytq" or spaces.continuous
    dual = "closed-form" if single and config.has_closed_form else "fitted"
    doubt = 0.5 if config.algo == "hytq" and config.backups != 0 else 0.25
    return filled(config, shrink=large, dual=dual, doubt=doubt, slip=0.0, lookahead=1)


def for_rpq(config: Config, spaces: Spaces, gamma: float) -> Config:
    if spaces.continuous:
        config = filled(config, fit_steps=32)
    iterations = backups_to_converge(gamma, 1e-9 if traits(config.model).exact else 1e-2)
    config = filled(config, iterations=iterations, guard=True, **fitting_defaults(str(config.model), None))
    return _common(config, spaces)


def for_hytq(config: Config, spaces: Spaces, horizon: int, copies: Callable[[], int]) -> Config:
    """All but the fail reward and the level, which wait for data. `copies` is how many simulators fit a process."""
    model = traits(config.model)
    gamma, one_q = _discount_and_form(config, spaces, horizon)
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
        config = filled(config, lanes=config.lanes or min(SLOTS, copies()), select="cautious", exploration=0.1)
    else:
        config = _in_episodes(config, spaces, horizon, one_q)
    if one_q and model.descends:
        width = config.width or _stationary_width(spaces)
        # Adam moves each weight alike, so at one rate a narrow network's output moves less.
        rate = min(3e-3, max(1e-3, 0.128 / width))
        config = filled(config, width=width, learning_rate=rate, fit_steps=16)
    fitting = fitting_defaults(str(config.model), 250 if one_q else horizon)
    return _common(filled(config, gamma=gamma, overlap=not model.exact, **fitting), spaces)


def _stationary_width(spaces: Spaces) -> int:
    least, most = WIDTHS
    return min(most, max(least, UNITS_AN_ACTUATOR * spaces.action_size)) if spaces.continuous else least


def _discount_and_form(config: Config, spaces: Spaces, horizon: int) -> tuple[float, bool]:
    """Returns γ, and whether one Q serves all steps."""
    model = traits(config.model)
    if config.gamma is None:
        long = horizon > (SHORT_WITH_A_BOX if spaces.continuous else SHORT)
        wanted = model.descends and long if config.backups is None else config.backups
        if wanted and config.share_steps:
            highest = 0.99 if spaces.continuous else 0.995  # a higher γ buries the slopes that an actor needs in noise
            return round(min(highest, max(0.95, 1 - 5 / horizon)), 4), True
        return 1.0, False
    far = horizon > MAX_HORIZON or (model.averages and config.gamma**horizon < FAR_END)
    asked = (far or config.lanes) if config.backups is None else config.backups
    return config.gamma, bool(asked and config.gamma < 1 and config.share_steps)


def _in_episodes(config: Config, spaces: Spaces, horizon: int, one_q: bool) -> Config:
    exact = traits(config.model).exact
    iterations = 30 if exact else 10
    episodes = 32 if exact else min(128, max(32, 5120 // horizon))
    if config.step_budget:
        episodes = min(episodes, max(4, config.step_budget // (10 * horizon)))
    else:
        config = filled(config, iterations=iterations)
    return filled(
        config,
        lanes=0,
        backups=None if one_q else 0,
        episodes=episodes,
        exploration=0.2 if spaces.continuous and not one_q else 0.1,
        select="cautious" if config.uncertain else "last",
    )


def with_backward_pass(config: Config, derived: Collection[str], horizon: int) -> Config:
    """Returns the config that a run follows once one Q has proved unfit for its simulator."""
    if config.backups == 0:
        return config
    return config.updated(
        gamma=1.0 if "gamma" in derived else config.gamma,
        backups=0,
        lanes=0,
        lookahead=1,
        recency=None,
        episodes=config.episodes or max(SLOTS, collection_of(config, horizon).iteration_steps // horizon),
        **{name: value for name, value in fitting_defaults(str(config.model), horizon).items() if name in derived},
    )

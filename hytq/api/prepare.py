"""From what the user gave to a run that can start. All bad input is refused here, before any node exists."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq import user_code
from hytq.config.defaults import choose_model, filled, for_hytq, for_rpq
from hytq.config.models import traits
from hytq.config.ranges import TAIL
from hytq.config.request import LOG_FLAGS, OPERATIONAL, Config, flag, parse
from hytq.datasets.logs import Log, read_logs
from hytq.errors import InputError
from hytq.learner.prorl.defaults import defaults as prorl_defaults
from hytq.policies import networks
from hytq.runs.folder import Run, RunFolder
from hytq.simulators.family import Family
from hytq.simulators.make import Description, Simulator
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Request:
    settings: dict[str, Any]  # only those that the user gave
    logs: Sequence[Any]  # paths, or dicts of arrays
    factory: Callable[..., Any] | None
    real: Sequence[Any] = ()  # as `logs`


@dataclass(frozen=True)
class NewRun:
    run: Run
    offline: Transitions
    notes: list[str]


def new_run(request: Request, say: Callable[[str], None] = lambda line: None) -> NewRun:
    config = parse(request.settings)
    online = config.algo == "hytq"
    if not (request.logs or request.real) and (not online or config.offline_share == 1):
        raise InputError(f"{'--offline-share 1' if online else f'--algo {config.algo}'} needs a log: give --data")
    if online and request.logs and not (config.env or request.factory):
        raise InputError("no simulator is named: give one with --env, or learn from the log alone with --algo rpq")
    gamma = config.gamma or (1.0 if online else 0.99)
    config = config.updated(gamma=gamma, divergence=config.chosen_divergence)
    simulator = Simulator.of(config, request.factory) if online or config.env else None
    described = simulator.describe() if simulator else None
    of_family: list[str] = []
    if simulator and described and online:
        horizon = described.horizon(config.horizon)
        config, of_family = _with_family(config, simulator, horizon)
        config = filled(config, horizon=horizon, share_steps=not described.time_varying)
        config = config.updated(model=choose_model(config, described.spaces, horizon))
        config = for_hytq(config, described.spaces, horizon, gamma, simulator.vectorised)
        simulator.check_horizon(horizon)

    log = _read(request.logs, config, described)
    offline, spaces, notes = _trimmed(log.transitions, config), log.spaces, list(log.notes)
    digests, calibration = {"data": _digest(offline), **_code_digests(config)}, None
    if simulator and request.real:
        from hytq.api.real import learn_from

        real = _read(request.real, config, described, needs_rewards=False)
        say(f"comparing {len(real.transitions):,} real rows with {simulator.name}")
        learned = learn_from(request.real, real, config, simulator, request.settings.get("tail"))
        config, calibration, digests["real"] = learned.config, learned.calibration, _digest(real.transitions)
        offline, spaces = Transitions.concatenate([offline, _trimmed(learned.rows, config)]), real.spaces
        of_family += learned.notes
        notes += real.notes
    elif simulator and online and request.logs:
        from hytq.calibration.check import disagreement

        notes += filter(None, [disagreement(simulator, log)])
    if not online:
        config = config.updated(model=choose_model(config, spaces, None))
        config = (
            for_rpq(config, spaces, gamma)
            if config.algo == "rpq"
            else filled(config, **prorl_defaults(config, offline))
        )
    if not traits(config.model).exact:
        networks.first_weights(str(config.model), np.random.default_rng(0), spaces.num_inputs, config.width or 1, 1)
    if described and described.offers_mask and not config.action_mask:
        notes.append("the simulator offers a mask of the allowed actions; --action-mask would keep to it")
    run = Run(config, spaces, digests, config.lam is None, calibration)
    return NewRun(run, offline, notes + of_family + _advice(config, offline))


def _with_family(config: Config, simulator: Simulator, horizon: int) -> tuple[Config, list[str]]:
    """The config with its tail, and with whole ends only where whole numbers are drawn; and what to tell the user."""
    if not config.uncertain:
        if config.tail:
            raise InputError("--tail is a share of a family: give its ranges with --uncertain NAME=LOW:HIGH")
        return config, []
    if "breakdown" in config.uncertain and config.fail_reward is None:
        raise InputError("--uncertain breakdown needs --fail-reward, which is what each step after it pays")
    family, notes = Family(simulator, config.uncertain), []
    if config.tail is None and not config.real:
        notes.append(f"training for the worst {TAIL:.0%} of the family; --tail sets that, and 1 is its average")
    for name in config.uncertain.keys() & {*config.env_args, *["noise"] * bool(config.noise)}:
        notes.append(f"warning: --uncertain {name} replaces the given {name} in every training episode")
    return filled(config.updated(uncertain=family.ranges.ends), tail=TAIL), notes + family.check(horizon)


def resumed_run(request: Request, folder: RunFolder) -> Run:
    """The saved run, with the request's operational settings. Any other change is refused."""
    run = folder.read_run()
    settings = {name: value for name, value in request.settings.items() if name not in LOG_FLAGS}
    # A file may have moved, since it is known by its content.
    moved = {role for role in ("env", "model") if role in run.digests and _same_name(settings.get(role), run, role)}
    asked = run.config.updated(uncertain=run.calibration.given) if run.calibration else run.config
    for name in settings.keys() & Config.model_fields.keys() - OPERATIONAL - moved:
        if settings[name] != getattr(asked, name):
            raise InputError(
                f"--resume cannot change the problem: {flag(name)} is {getattr(asked, name)!r} in {folder.path}, "
                f"not {settings[name]!r}"
            )
    config = run.config.updated(**settings | {"uncertain": run.config.uncertain})  # 1:3 equals 1.0:3.0, but is whole
    if config.algo == "hytq":
        Simulator.of(config, request.factory)
    for role in moved | ({"env"} & run.digests.keys() if config.algo == "hytq" else set()):
        if user_code.digest(getattr(config, role)) != run.digests[role]:
            raise InputError(
                f"--resume cannot change the problem: {getattr(config, role)} has changed since the run began"
            )
    for name, logs in (("data", request.logs), ("real", request.real)):
        rows = _read(logs, config, Description(run.spaces), needs_rewards=name == "data").transitions
        if logs and _digest(_trimmed(rows, config) if name == "data" else rows) != run.digests.get(name):
            raise InputError(f"--resume cannot change the problem: --{name} is not the log that the run began with")
    if (done := folder.read_checkpoint().iteration) > (config.iterations or 0):
        raise InputError(f"{folder.path} has finished {done} iterations, more than --iterations {config.iterations}")
    return replace(run, config=config)


def _same_name(reference: Any, run: Run, role: str) -> bool:
    saved = user_code.split(getattr(run.config, role))[1]
    return user_code.is_reference(reference) and user_code.split(reference)[1] == saved


def _read(logs: Sequence[Any], config: Config, env: Description | None, needs_rewards: bool = True) -> Log:
    if env and not logs:
        return Log(Transitions.empty(env.spaces), env.spaces)
    log = read_logs(logs, config, *((env.spaces, env.time_limit) if env else ()), needs_rewards=needs_rewards)
    steps, notes = log.transitions.steps, list(log.notes)
    if config.share_steps is False and config.horizon:
        if late := int((steps >= config.horizon).sum()):
            notes.append(f"dropped {late:,} rows past the horizon of {config.horizon}, since steps do not share data")
        if empty := config.horizon - len(np.unique(steps[steps < config.horizon])):
            notes.append(f"{empty} of {config.horizon} steps have no rows in the log, and learn from online data alone")
    if config.algo != "hytq" and not log.transitions.bootstraps.any():
        raise InputError(f"no row of the log has a successor, so --algo {config.algo} has nothing to learn from")
    return replace(log, notes=notes)


def _trimmed(data: Transitions, config: Config) -> Transitions:
    return data[data.steps < config.horizon] if config.share_steps is False and config.horizon else data


def _advice(config: Config, offline: Transitions) -> list[str]:
    notes = []
    if config.noise and len(offline):
        notes.append(
            "unless the log was made with the same --noise, the learner sees a mixture of two simulators, "
            "and the robust value is that mixture's"
        )
    tickets = -(-(config.episodes or 1) // (config.ticket_episodes or 1))
    if config.algo == "hytq" and config.actors > tickets:
        notes.append(
            f"only {tickets} of {config.actors} actors can work at once: raise --episodes or lower --ticket-episodes"
        )
    return notes


def _code_digests(config: Config) -> dict[str, str]:
    references = {role: getattr(config, role) for role in ("env", "model")}
    return {
        role: user_code.digest(reference) for role, reference in references.items() if user_code.is_reference(reference)
    }


def _digest(data: Transitions) -> str:
    """Of the rows as version 1 held them, so that its runs know their logs again."""
    fields, digest = data.fields(), hashlib.sha256()
    places = {"observations": fields.pop("places"), "next_observations": data.places + 1}
    for name in sorted(fields | places):
        for rows in (slice(first, first + 4096) for first in range(0, len(data), 4096)):
            values = data.columns(places[name][rows]).astype(np.float32) if name in places else fields[name][rows]
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()

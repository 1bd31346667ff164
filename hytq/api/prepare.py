"""From what the user gave to a run that can start. All bad input is refused here, before any node exists."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hytq import user_code
from hytq.api import improving, inheriting
from hytq.api.request import Request, digest, read, trimmed
from hytq.config import machine, unread
from hytq.config.defaults import choose_model, filled, for_hytq, for_rpq, round_steps
from hytq.config.models import traits
from hytq.config.ranges import TAIL
from hytq.config.request import Config, parse
from hytq.config.settings import Collecting, part
from hytq.errors import InputError
from hytq.learner.prorl.defaults import defaults as prorl_defaults
from hytq.policies import networks
from hytq.policies.memory import Window
from hytq.runs.folder import Run
from hytq.simulators.cost import step_cost
from hytq.simulators.forking import in_fork
from hytq.simulators.make import Simulator, check_wrappers
from hytq.simulators.probes import copies_of
from hytq.simulators.shifts.family import Family
from hytq.spaces import Spaces
from hytq.transitions import Transitions

# The learner may revise those of these that the user left out.
_REVISABLE = ("lam", "share_steps", "gamma", "backups", "recency")
_OF_TV = ("divergence", "lam", "dual", "fail_reward")  # with none of these, the run chooses its own caution


@dataclass(frozen=True)
class NewRun:
    run: Run
    offline: Transitions
    notes: list[str]
    inheritance: inheriting.Inheritance | None


def new_run(request: Request, say: Callable[[str], None] = lambda line: None) -> NewRun:
    config = parse(inheriting.settings(request.settings) if "init" in request.settings else request.settings)
    unread.refuse_foreign(request.settings, config.algo)
    online, derived = config.algo == "hytq", [name for name in _REVISABLE if getattr(config, name) is None]
    if not (request.logs or request.real) and (not online or config.offline_share == 1):
        raise InputError(f"{'--offline-share 1' if online else f'--algo {config.algo}'} needs a log: give --data")
    if online and request.logs and not (config.env or request.factory):
        raise InputError("no simulator is named: give one with --env, or learn from the log alone with --algo rpq")
    if online:
        config = improving.with_problem(config, Simulator.of(config, request.factory))
        derived = [name for name in derived if getattr(config, name) is None]
    if (
        online
        and (improving.improves(config) or config.limit or user_code.is_plant(config.env))
        and _leaves_caution(config)
    ):
        config = filled(config, divergence="none")  # the family and the limits give the caution
    if online and _leaves_caution(config):
        derived += ["divergence", *["slip"] * (config.slip is None)]
        config = filled(config, divergence="none", select="cautious")
    config = config.updated(divergence=config.chosen_divergence)
    run, offline, notes = _online(request, config, say) if online else _offline(request, filled(config, gamma=0.99))
    config = filled(run.config, threads=machine.threads(run.config), actors=1, launch="threads")
    if not traits(config.model).exact:
        reads = Window(run.spaces, config.history).wide
        networks.first_weights(str(config.model), np.random.default_rng(0), reads, config.width or 1, 1)
    run = replace(run, config=config, digests=run.digests | _code_digests(config), derived=derived)
    notes += unread.warnings(request.settings, config, run.spaces)
    inheritance = inheriting.Inheritance.of(run) if config.init else None
    return NewRun(run, offline, notes + (inheritance.notes if inheritance else []), inheritance)


def _leaves_caution(config: Config) -> bool:
    return all(getattr(config, name) is None for name in _OF_TV)


def _offline(request: Request, config: Config) -> tuple[Run, Transitions, list[str]]:
    log = read(request.logs, config, Simulator.of(config, request.factory).describe() if config.env else None)
    config = config.updated(model=choose_model(config, log.spaces, None), action_mask=log.spaces.masked)
    if config.algo == "rpq":
        config = for_rpq(config, log.spaces, config.gamma or 0)
    else:
        config = filled(config, **prorl_defaults(config, log.transitions))
    return Run(config, log.spaces, {"data": digest(log.transitions)}), log.transitions, log.notes


def _online(request: Request, config: Config, say: Callable[[str], None]) -> tuple[Run, Transitions, list[str]]:
    described = Simulator.of(config, request.factory).describe()
    horizon = described.horizon(config.horizon)
    config = filled(
        config, horizon=horizon, share_steps=not described.time_varying, action_mask=described.spaces.masked
    )
    simulator = Simulator.of(config, request.factory)
    config = config.updated(model=choose_model(config, described.spaces, horizon, improving.improves(config)))
    simulator.check_horizon(horizon)

    def copies() -> int:
        return in_fork(lambda: copies_of(simulator, described.spaces, horizon).count, config.actor_timeout) or 1

    config = for_hytq(config, described.spaces, horizon, simulator.vectorised, copies)
    if config.unwrap:
        check_wrappers(simulator)
    config, notes = _with_family(config, simulator, horizon)
    notes += described.notes
    notes += [f"{simulator.name} runs in {config.env_python}, in batches"] * bool(config.env_python)
    notes += [f"whole episodes of {simulator.name} are stepped in its vector form"] * (
        simulator.vectorised and not (config.uncertain or config.lanes)
    )

    log = read(request.logs, config, described)
    offline, notes = trimmed(log.transitions, config), log.notes + notes
    run = Run(config, log.spaces, {"data": digest(offline)})
    if request.real:
        from hytq.api.real import learn_from, real_digest

        say(f"comparing the real log with {simulator.name}")
        learned = learn_from(
            request.real,
            config,
            simulator,
            described,
            request.settings.get("tail") or (1.0 if improving.improves(config) else None),
        )
        digests = run.digests | {"real": real_digest(request.real, config, simulator, described)}
        run = Run(learned.config, log.spaces, digests, calibration=learned.calibration)
        offline, notes = Transitions.concatenate([offline, trimmed(learned.rows, config)]), notes + learned.notes
    elif config.init and (inherited := inheriting.calibrated(run)):
        run, notes = inherited, [*notes, f"the calibration of {config.init} is kept; a new --real would replace it"]
    if request.logs and not run.calibration:
        from hytq.calibration.check import disagreement

        if (problem := disagreement(simulator, log)) and config.offline_share is None:
            raise InputError(f"{problem}. To pool it with the simulator's rows all the same, set --offline-share")
        notes += [f"warning: {problem}"] if problem else []
    if config.noise and len(offline):
        notes.append(
            "unless the log was made with the same --noise, the learner sees a mixture of two simulators, "
            "and the robust value is that mixture's"
        )
    run, offline, of_controller = improving.with_controller(run, simulator, offline)
    config, of_machine = _on_this_machine(run, simulator, offline, described.spaces)
    return replace(run, config=config), offline, notes + of_controller + of_machine


def _on_this_machine(run: Run, simulator: Simulator, log: Transitions, spaces: Spaces) -> tuple[Config, list[str]]:
    config, own = run.config, part(Collecting, run.config, memory=0)
    actors, episodes = config.actors, config.episodes or 0
    tickets = own.lanes or -(-episodes // (config.ticket_episodes or 1))
    steps = config.iteration_steps or 0 if own.lanes else episodes * own.horizon
    if actors is None:
        cheap = simulator.vectorised
        cost = machine.StepCost(0, 0) if cheap else step_cost(simulator, spaces, own.horizon)
        actors = machine.actors(cost, round_steps(own.lanes) * 5 if own.lanes else steps, tickets)
        actors = max(actors, min(machine.cores(), tickets)) if config.search_steps else actors  # the learner then rests
    config = filled(config, actors=actors, launch="processes" if own.overlap or actors != 1 else "threads")
    config, notes = machine.with_memory(config, run.spaces, log, steps)
    if actors > tickets:
        advice = "raise --lanes" if own.lanes else "raise --episodes or lower --ticket-episodes"
        notes.append(f"only {tickets} of {actors} actors can work at once: {advice}")
    return config, notes


def _with_family(config: Config, simulator: Simulator, horizon: int) -> tuple[Config, list[str]]:
    """The config with its tail, and with whole ends only where whole numbers are drawn; and what to tell the user."""
    config = config.updated(uncertain=config.uncertain | config.start)  # a start keeps its whole range
    if not config.uncertain:
        if config.tail:
            raise InputError("--tail is a share of a family: give its ranges with --uncertain NAME=LOW:HIGH")
        return config, []
    if "breakdown" in config.uncertain and config.fail_reward is None:
        raise InputError("--uncertain breakdown needs --fail-reward, which is what each step after it pays")
    family, notes = Family(simulator, config.uncertain), []
    config = filled(config, tail=1.0) if improving.improves(config) else config  # as the paired test weighs plants
    if config.tail is None and not config.real:
        notes.append(f"training for the worst {TAIL:.0%} of the family; --tail sets that, and 1 is its average")
    for name in config.uncertain.keys() & {*config.env_args, *["noise"] * bool(config.noise)}:
        notes.append(f"warning: --uncertain {name} replaces the given {name} in every training episode")
    return filled(config.updated(uncertain=family.ranges.ends), tail=TAIL), notes + family.check(
        horizon, config.actor_timeout
    )


def _code_digests(config: Config) -> dict[str, str]:
    return (
        user_code.digests("env", config.env or "")
        | user_code.digests("model", str(config.model))
        | user_code.digests("improve", config.improve or "")
    )

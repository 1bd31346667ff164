"""From what the user gave to a run that can start. All bad input is refused here, before any node exists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hytq import user_code
from hytq.api import improving, inheriting
from hytq.api.request import Request, digest, read, trimmed
from hytq.config import machine, unread
from hytq.config.defaults import choose_model, filled, for_hytq, for_rpq
from hytq.config.modes import InSlots, ReturnSearch
from hytq.config.ranges import TAIL
from hytq.config.request import Config, parse
from hytq.config.settings import Fitting
from hytq.errors import InputError
from hytq.notes import warning
from hytq.policies import networks
from hytq.policies.memory import Window
from hytq.processes import try_in_worker
from hytq.rollout.family_check import check_family
from hytq.rollout.task import Task
from hytq.runs.run import Run
from hytq.simulators.correction import corrected
from hytq.simulators.cost import step_cost
from hytq.simulators.description import Description
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of, deterministic
from hytq.simulators.shifts.family import Family
from hytq.spaces import Spaces
from hytq.transitions import Transitions

OFFLINE_GAMMA = 0.99
RECENCY = 3.0
# The learner may revise those of these that the user left out.
_REVISABLE = ("lam", "share_steps", "gamma", "backups", "recency", "lookahead", "perturb")
_OF_TV = ("divergence", "lam", "dual", "fail_reward")  # with none of these, the run chooses its own caution


@dataclass(frozen=True)
class NewRun:
    run: Run
    offline: Transitions
    notes: list[str]
    inheritance: inheriting.Inheritance | None = None


def resolve(request: Request, say: Callable[[str], None] = lambda line: None) -> NewRun:
    """Returns the run that the request asks for, with every setting that its plan needs."""
    config = parse(inheriting.settings(request.settings) if "init" in request.settings else request.settings)
    unread.refuse_foreign(request.settings, config.algo)
    online = config.algo == "hytq"
    if not (request.logs or request.real) and (not online or config.offline_share == 1):
        raise InputError(f"{'--offline-share 1' if online else f'--algo {config.algo}'} needs a log: give --data")
    if online:
        if request.logs and not (config.env or request.factory):
            raise InputError("no simulator is named: give one with --env, or learn from the log alone with --algo rpq")
        config = improving.with_problem(config, Simulator.of(config, request.factory))
    derived = [name for name in _REVISABLE if getattr(config, name) is None]
    if online and all(getattr(config, name) is None for name in _OF_TV):
        config = filled(config, divergence="none", perturb=1.0)
        if not (config.improves or config.limit or user_code.is_plant(config.env)):  # which give the caution themselves
            derived += ["divergence", "slip"] if config.slip is None else ["divergence"]
            config = filled(config, select="cautious")
    config = config.updated(divergence=config.chosen_divergence)
    run, offline, notes = _online(request, config, say) if online else _offline(request, config)
    if isinstance(fitting := run.plan.fitting, Fitting):  # a user's network is tried before any node starts
        reads = Window(run.spaces, config.history).wide
        networks.first_weights(fitting.model, np.random.default_rng(0), reads, fitting.width, 1)
    config = filled(run.config, threads=machine.threads(run.plan), actors=1, launch="threads")
    run = replace(run, config=config, digests=run.digests | _code_digests(config), derived=derived)
    notes += unread.warnings(request.settings, config, run.spaces)
    if not config.init:
        return NewRun(run, offline, notes)
    run = inheriting.with_pid(run)
    inheritance = inheriting.Inheritance.of(run)
    return NewRun(run, offline, notes + inheritance.notes, inheritance)


def _offline(request: Request, config: Config) -> tuple[Run, Transitions, list[str]]:
    gamma = config.gamma or OFFLINE_GAMMA
    described = Simulator.of(config, request.factory).describe() if config.env else None
    log = read(request.logs, config, described, factory=request.factory)
    config = config.updated(gamma=gamma, model=choose_model(config, log.spaces), action_mask=log.spaces.masked)
    if config.algo == "rpq":
        config = for_rpq(config, log.spaces, gamma)
    else:
        from hytq.learner.prorl.defaults import defaults as prorl_defaults  # no other run needs the learner here

        config = filled(config, **prorl_defaults(str(config.model), gamma, log.transitions))
    return Run(config, log.spaces, {"data": digest(log.transitions)}), log.transitions, log.notes


def _online(request: Request, config: Config, say: Callable[[str], None]) -> tuple[Run, Transitions, list[str]]:
    described = Simulator.of(config, request.factory).describe()
    config = filled(config, share_steps=not described.time_varying, action_mask=described.spaces.masked)
    simulator = Simulator.of(config, request.factory)
    config, notes = _for_simulator(config, simulator, described)
    log = read(request.logs, config, described, factory=request.factory)
    offline = trimmed(log.transitions, config)
    notes = log.notes + notes
    run = Run(config, log.spaces, {"data": digest(offline)})
    if request.real:
        from hytq.api.real import learn_from, real_digest

        say(f"comparing the real log with {simulator.name}")
        tail = request.settings.get("tail") or (1.0 if config.improves else None)
        real = learn_from(request.real, config, simulator, described, tail)
        digests = run.digests | {"real": real_digest(request.real, config, simulator, described)}
        run = Run(real.config, log.spaces, digests, calibration=real.calibration)
        offline = Transitions.concatenate([offline, trimmed(real.rows, config)])
        notes += real.notes
    elif config.init and (inherited := inheriting.calibrated(run)):
        run = inherited
        notes.append(f"the calibration of {config.init} is kept; a new --real would replace it")
    if request.logs and not run.calibration:
        from hytq.calibration.check import disagreement

        if problem := disagreement(simulator, log):
            if config.offline_share is None:
                raise InputError(f"{problem}. To pool it with the simulator's rows all the same, set --offline-share")
            notes.append(warning(problem))
    if config.noise and len(offline):
        notes.append(
            "unless the log was made with the same --noise, the learner sees a mixture of two simulators, "
            "and the robust value is that mixture's"
        )
    run, of_randomness = _with_randomness(replace(run, is_body=described.is_body), simulator)
    notes += of_randomness
    run, offline = improving.with_regulator(run, simulator, offline)
    run = replace(run, takes_arrays=Task.of(run, simulator).in_arrays)
    config, of_machine = _on_this_machine(run, simulator, offline, described.spaces)
    return replace(run, config=config), offline, notes + of_machine


def _for_simulator(config: Config, simulator: Simulator, described: Description) -> tuple[Config, list[str]]:
    """Returns the config with the settings that follow from the simulator, and what to tell the user."""
    horizon = described.horizon(config.horizon)
    config = config.updated(horizon=horizon, model=choose_model(config, described.spaces, horizon))
    simulator.check_for_training(described, horizon)

    def copies() -> int:
        return try_in_worker(lambda: copies_of(simulator, described.spaces, horizon).count, config.actor_timeout) or 1

    config = for_hytq(config, described.spaces, horizon, copies)
    config, notes = _with_family(config, simulator, horizon)
    notes += described.notes
    if config.env_python:
        notes.append(f"{simulator.name} runs in {config.env_python}, in batches")
    if simulator.vectorised and not (config.uncertain or config.lanes):
        notes.append(f"whole episodes of {simulator.name} are stepped in its vector form")
    return config, notes


def _with_randomness(run: Run, simulator: Simulator) -> tuple[Run, list[str]]:
    """Tries whether the simulator is deterministic, and returns the run with what follows from that."""
    config = run.config
    plan = run.hytq
    probe = partial(deterministic, corrected(simulator, run.calibration), run.spaces, plan.horizon)
    matters = plan.needs_noise or plan.lanes or config.perturb
    if config.noise or "noise" in config.uncertain or not (matters and try_in_worker(probe, plan.actor_timeout)):
        return run, []
    notes = []
    if plan.lanes and config.recency is None:  # where outcomes are random, a fit to new rows would learn their luck
        config = config.updated(recency=RECENCY)
        notes.append(f"the simulator is deterministic, so fits favour new rows, with --recency {RECENCY:g}")
    if plan.needs_noise:
        text = f"the simulator looks deterministic, and {config.divergence} only reweights outcomes that can happen"
        notes.append(warning(f"{text}, so it adds no caution; give it some with --noise"))
    return replace(run, config=config, deterministic=True), notes


def _on_this_machine(run: Run, simulator: Simulator, log: Transitions, spaces: Spaces) -> tuple[Config, list[str]]:
    plan = run.hytq
    tickets = plan.collection.slots
    actors = run.config.actors
    if actors is None:
        cost = machine.StepCost(0, 0) if simulator.vectorised else step_cost(simulator, spaces, plan.horizon)
        collection = plan.collection
        steps = 5 * collection.round_steps if isinstance(collection, InSlots) else collection.iteration_steps
        actors = machine.actors(cost, steps, tickets)
        if isinstance(plan.search, ReturnSearch):  # during which the learner rests
            actors = max(actors, min(machine.cores(), tickets))
    config = filled(run.config, actors=actors, launch="processes" if plan.overlap or actors != 1 else "threads")
    config, notes = machine.with_memory(config, plan, run.spaces, log)
    if actors > tickets:
        advice = "raise --lanes" if plan.lanes else "raise --episodes"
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
    family = Family(simulator, config.uncertain)
    notes = []
    if config.improves:  # its paired test weighs all plants alike
        config = filled(config, tail=1.0)
    if config.tail is None and not config.real:
        notes.append(f"training for the worst {TAIL:.0%} of the family; --tail sets that, and 1 is its average")
    for name in config.uncertain:
        if name in config.env_args or (name == "noise" and config.noise):
            notes.append(warning(f"--uncertain {name} replaces the given {name} in every training episode"))
    notes += check_family(family, horizon, config.actor_timeout) + family.memory_notes(config.history)
    return filled(config.updated(uncertain=family.ranges.ends), tail=TAIL), notes


def _code_digests(config: Config) -> dict[str, str]:
    references = {role: getattr(config, role) for role in ("env", "model", "improve")}
    return {name: x for role, file in references.items() if file for name, x in user_code.digests(role, file).items()}

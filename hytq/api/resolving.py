"""From what the user gave to a run that can start. All bad input is refused here, before any node exists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hytq import user_code
from hytq.api import improving, inheriting
from hytq.api.request import CODE_ROLES, Request, digest, read, trimmed
from hytq.config import machine, unread
from hytq.config.defaults import choose_model, filled, for_hytq, for_rpq
from hytq.config.modes import InSlots, ReturnSearch
from hytq.config.plan import HytqPlan
from hytq.config.ranges import TAIL
from hytq.config.request import LEVELS, Config, parse
from hytq.config.settings import Fitting
from hytq.datasets.logs import Log
from hytq.errors import InputError
from hytq.evaluation.suites import held_out_shifts
from hytq.files import Json
from hytq.notes import warning
from hytq.policies import networks
from hytq.policies.memory import Window
from hytq.processes import try_in_worker
from hytq.rollout.family_check import check_family
from hytq.rollout.task import Task
from hytq.runs.run import Run
from hytq.simulators.correction import corrected
from hytq.simulators.cost import step_cost
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of, deterministic
from hytq.simulators.shifts.family import Family
from hytq.simulators.shifts.parameters import Parameters
from hytq.transitions import Transitions

OFFLINE_GAMMA = 0.99
RECENCY = 3.0
# The learner may revise those of these that the user left out.
_REVISABLE = (
    "lam",
    "share_steps",
    "gamma",
    "backups",
    "recency",
    "lookahead",
    "perturb",
    "episodes",
    "width",
    "fit_steps",
    "learning_rate",
)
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
    _check_sources(request, config)
    if config.algo == "hytq":
        config = improving.with_problem(config, Simulator.of(config, request.factory))
    config, derived = _with_caution(config)
    new = _Online(request, config, derived, say).resolve() if config.algo == "hytq" else _offline(request, config)

    run = new.run
    if isinstance(fitting := run.plan.fitting, Fitting):  # a user's network is tried before any node starts
        inputs = Window(run.spaces, run.plan.history).wide
        networks.first_weights(fitting.model, np.random.default_rng(0), inputs, fitting.width, 1)
    config = filled(run.config, threads=machine.threads(run.plan), actors=1, launch="threads")
    run = replace(run, config=config, digests=run.digests | _code_digests(config), derived=derived)
    notes = new.notes + unread.warnings(request.settings, config, run.spaces)
    if not config.init:
        return NewRun(run, new.offline, notes)
    run = inheriting.with_pid(run)
    inheritance = inheriting.Inheritance.of(run)
    return NewRun(run, new.offline, notes + inheritance.notes, inheritance)


def _check_sources(request: Request, config: Config) -> None:
    if request.logs or request.real:
        if config.algo == "hytq" and request.logs and not config.env:
            raise InputError("no simulator is named: give one with --env, or learn from the log alone with --algo rpq")
    elif config.algo != "hytq":
        raise InputError(f"--algo {config.algo} needs a log: give --data")
    elif config.offline_share == 1:
        raise InputError("--offline-share 1 needs a log: give --data")


def _with_caution(config: Config) -> tuple[Config, list[str]]:
    """Returns the config with its divergence, and the names of the settings that are left to the run."""
    derived = [name for name in _REVISABLE if getattr(config, name) is None]
    if config.algo == "hytq" and all(getattr(config, name) is None for name in _OF_TV):
        config = filled(config, divergence="none", perturb=1.0)
        if not (config.improves or config.limit or user_code.is_plant(config.env)):  # which give the caution themselves
            derived += ["divergence", "slip"] if config.slip is None else ["divergence"]
            config = filled(config, select="cautious")
    return config.updated(divergence=config.chosen_divergence), derived


def _offline(request: Request, config: Config) -> NewRun:
    gamma = config.gamma or OFFLINE_GAMMA
    described = Simulator.of(config, request.factory).describe() if config.env else None
    log = read(request.logs, config, described, factory=request.factory)
    config = config.updated(gamma=gamma, model=choose_model(config, log.spaces), action_mask=log.spaces.masked)
    if config.algo == "rpq":
        config = for_rpq(config, log.spaces, gamma)
    else:
        from hytq.learner.prorl.defaults import defaults as prorl_defaults  # no other run needs the learner here

        config = filled(config, **prorl_defaults(str(config.model), gamma, log.transitions))
    return NewRun(Run(config, log.spaces, {"data": digest(log.transitions)}), log.transitions, log.notes)


class _Online:
    """Resolves a run of HyTQ. Each step may add to the notes for the user."""

    def __init__(self, request: Request, config: Config, derived: list[str], say: Callable[[str], None]) -> None:
        self._prices_caution = "divergence" in derived
        self._request = request
        self._say = say
        self._described = described = Simulator.of(config, request.factory).describe()
        self._given = filled(config, share_steps=not described.time_varying, action_mask=described.spaces.masked)
        self._simulator = Simulator.of(self._given, request.factory)
        self._horizon = described.horizon(config.horizon)
        self._notes: list[str] = []

    def resolve(self) -> NewRun:
        request = self._request
        config = self._with_family(self._with_defaults(self._given))
        log = read(request.logs, config, self._described, factory=request.factory)
        offline = trimmed(log.transitions, config)
        run = Run(config, log.spaces, {"data": digest(offline)})
        run, offline = self._calibrated(run, offline)
        if request.logs and not run.calibration:
            self._check_agreement(log, config)
        if config.noise and len(offline):
            self._notes.append(
                "unless the log was made with the same --noise, the learner sees a mixture of two simulators, "
                "and the robust value is that mixture's"
            )
        run, offline = improving.with_regulator(self._with_randomness(run), self._simulator, offline)
        run = replace(
            run, held_out_shifts=self._held_out_shifts(run), takes_arrays=Task.of(run, self._simulator).in_arrays
        )
        run = self._on_this_machine(run, offline)
        return NewRun(run, offline, log.notes + self._notes)

    def _with_defaults(self, config: Config) -> Config:
        """Returns the config with the settings that follow from the simulator."""
        simulator = self._simulator
        spaces = self._described.spaces
        horizon = self._horizon
        config = config.updated(horizon=horizon, model=choose_model(config, spaces, horizon))
        simulator.check_for_training(self._described, horizon)

        def copies() -> int:
            return try_in_worker(lambda: copies_of(simulator, spaces, horizon).count, simulator.timeout) or 1

        config = for_hytq(config, spaces, horizon, copies)
        self._notes += self._described.notes
        if config.env_python:
            self._notes.append(f"{simulator.name} runs in {config.env_python}, in batches")
        if simulator.vectorised and not (config.uncertain or config.start or config.lanes):
            self._notes.append(f"whole episodes of {simulator.name} are stepped in its vector form")
        return config

    def _with_family(self, config: Config) -> Config:
        """Returns the config with its tail, and with whole ends only where whole numbers are drawn."""
        uncertain = config.uncertain | config.start  # a start keeps its whole range
        if not uncertain:
            if config.tail:
                raise InputError("--tail is a share of a family: give its ranges with --uncertain NAME=LOW:HIGH")
            return config
        if "breakdown" in uncertain and config.fail_reward is None:
            raise InputError("--uncertain breakdown needs --fail-reward, which is what each step after it pays")
        family = Family(self._simulator, uncertain)
        notes = self._notes
        if config.improves:  # its paired test weighs all plants alike
            config = filled(config, tail=1.0)
        if config.tail is None and not config.real:
            notes.append(f"training for the worst {TAIL:.0%} of the family; --tail sets that, and 1 is its average")
        for name in uncertain:
            if name in config.env_args or (name == "noise" and config.noise):
                notes.append(warning(f"--uncertain {name} replaces the given {name} in every training episode"))
        notes += check_family(family, self._horizon, config.actor_timeout) + family.memory_notes(config.history)
        return filled(config.updated(uncertain=family.ranges.ends), tail=TAIL)

    def _calibrated(self, run: Run, offline: Transitions) -> tuple[Run, Transitions]:
        """Calibrates the simulator on --real, whose rows join the log. The plan needs the family that this narrows."""
        request = self._request
        config = run.config
        if not request.real:
            inherited = inheriting.calibrated(run) if config.init else None
            if inherited:
                self._notes.append(f"the calibration of {config.init} is kept; a new --real would replace it")
            return inherited or run, offline
        from hytq.api.real import learn_from, real_digest  # with SciPy's optimisers, which other runs do without

        self._say(f"comparing the real log with {self._simulator.name}")
        tail = request.settings.get("tail", 1.0 if config.improves else None)
        real = learn_from(request.real, config, self._simulator, self._described, tail)
        digests = run.digests | {"real": real_digest(request.real, config, self._simulator, self._described)}
        self._notes += real.notes
        run = replace(run, config=real.config, digests=digests, calibration=real.calibration)
        return run, Transitions.concatenate([offline, trimmed(real.rows, config)])

    def _check_agreement(self, log: Log, config: Config) -> None:
        from hytq.calibration.check import disagreement

        if problem := disagreement(self._simulator, log):
            if config.offline_share is None:
                raise InputError(f"{problem}. To pool it with the simulator's rows all the same, set --offline-share")
            self._notes.append(warning(problem))

    def _with_randomness(self, run: Run) -> Run:
        """Tries whether the simulator is deterministic, and returns the run with what follows from that."""
        config = run.config
        plan = run.hytq
        if plan.noise or "noise" in plan.uncertain or not (plan.needs_noise or plan.continuing_slots or plan.perturb):
            return run
        probe = partial(deterministic, corrected(self._simulator, run.calibration), run.spaces, plan.horizon)
        if not try_in_worker(probe, plan.actor_timeout):
            return run
        if (
            plan.continuing_slots and config.recency is None
        ):  # where outcomes are random, a fit to new rows would learn their luck
            config = config.updated(recency=RECENCY)
            self._notes.append(f"the simulator is deterministic, so fits favour new rows, with --recency {RECENCY:g}")
        if plan.needs_noise:
            text = f"the simulator looks deterministic, and {config.divergence} only reweights outcomes that can happen"
            self._notes.append(warning(f"{text}, so it adds no caution; give it some with --noise"))
        return replace(run, config=config, deterministic=True)

    def _held_out_shifts(self, run: Run) -> list[Json]:
        if not self._prices_caution:
            return []

        def shifts() -> list[Json]:
            parameters = Parameters(self._simulator)
            return [*map(dict, held_out_shifts(parameters, run.deterministic, run.hytq.uncertain))]

        return try_in_worker(shifts, run.hytq.actor_timeout) or []

    def _on_this_machine(self, run: Run, offline: Transitions) -> Run:
        plan = run.hytq
        actors = self._usual_actors(plan) if run.config.actors is None else run.config.actors
        config = filled(run.config, actors=actors, launch="processes" if plan.overlap or actors != 1 else "threads")
        config, notes = machine.with_memory(config, plan, run.spaces, offline)
        self._notes += notes
        if plan.learns and actors > plan.collection.slots:
            advice = "raise --lanes" if plan.continuing_slots else "raise --episodes"
            self._notes.append(f"only {plan.collection.slots} of {actors} actors can work at once: {advice}")
        return replace(run, config=config)

    def _usual_actors(self, plan: HytqPlan) -> int:
        collection = plan.collection
        cost = machine.StepCost(0, 0)
        if not self._simulator.vectorised:
            cost = step_cost(self._simulator, self._described.spaces, plan.horizon)
        steps = 5 * collection.round_steps if isinstance(collection, InSlots) else collection.iteration_steps
        actors = machine.actors(cost, steps, collection.slots)
        if isinstance(plan.search, ReturnSearch):  # during which the learner rests
            return max(actors, min(machine.cores(), collection.slots))
        return actors


def _code_digests(config: Config) -> dict[str, str]:
    digests: dict[str, str] = {}
    for role in CODE_ROLES:
        if (reference := getattr(config, role)) and reference not in LEVELS:
            digests |= user_code.digests(role, reference)
    return digests

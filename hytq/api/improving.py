"""What `--improve`, a plant file and `--limit` change about a run before it starts."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hytq import user_code
from hytq.config.defaults import LANES, filled
from hytq.config.limits import Limits
from hytq.config.modes import BuiltInPid, NoController, ReturnSearch, SearchOnly, UsersController
from hytq.config.request import Config
from hytq.control import pid_tuning
from hytq.control.pid_loops import in_words, loops_of, plant_memory
from hytq.control.valid_readings import sensor_table
from hytq.errors import InputError, RunError
from hytq.evaluation.players import keeps_memory
from hytq.plants.plant import Plant
from hytq.policies.controllers.controller import Controller
from hytq.policies.moment import Chooser
from hytq.policies.regulator import Regulator
from hytq.processes import call_in_worker
from hytq.rollout.regulated import Regulated, as_departures
from hytq.runs.run import Run
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family, FamilyBatch
from hytq.simulators.stepping.rollout import Episodes, uniformly
from hytq.spaces import Spaces
from hytq.transitions import Transitions

LOGGED_STEPS = 12_800  # of the controller, for the offline tables
PLANT_STEPS = 20_000  # of the learner, where no search follows
SEARCH_STEPS = {True: 18_500_000, False: 3_000_000}  # by whether the plant's model takes arrays
SEARCH_EPISODES = 15_000  # of any other simulator, within the same steps


def with_problem(config: Config, simulator: Simulator) -> Config:
    """The config with what a plant file says, and with the defaults of a run that improves on a controller."""
    if plant := simulator.plant:
        config = _with_plant(config, plant)
    elif not config.improves:
        if config.search_steps:
            raise InputError("--search-steps needs a plant file, or a controller to --improve")
    elif config.search_steps is None and (described := simulator.describe()).spaces.continuous:
        steps = SEARCH_EPISODES * described.horizon(config.horizon)
        config = config.updated(search_steps=min(steps, SEARCH_STEPS[False]))
    if config.improve not in (None, "none", "pid") and (
        not user_code.is_file(config.improve) or user_code.is_plant(config.improve)
    ):
        raise InputError(f"--improve takes pid, none, file.py:name or FILE.onnx, not {config.improve!r}")
    if config.only_searches:
        if not config.search_steps:
            raise InputError("--step-budget 0 leaves the learner out, so it needs --search-steps")
        config = filled(config, iterations=1)
    if config.improves or plant:
        config = filled(config, authority=0.5, select="best", search_steps=0)
    return filled(config, select="best") if config.limit else config


def _with_plant(config: Config, plant: Plant) -> Config:
    if not plant.file.actions:
        raise InputError(f"{plant.path} has no [actions], so there is nothing to train")
    if config.action_bins:
        raise InputError("--action-bins is not for a plant file: give an action levels = [...] there")
    config = plant.completed(config).updated(limit=plant.limits | config.limit)
    horizon = config.horizon or plant.file.horizon
    config = filled(
        config,
        improve="pid" if loops_of(plant, Limits(config.limit)) else "none",
        model="mlp",
        width=64,
        share_steps=True,
        search_steps=SEARCH_STEPS[plant.model.takes_arrays] * max(horizon, 200) // 200,
    )
    if config.backups != 0:
        gamma = round(min(0.99, max(0.9, 1 - 5 / horizon)), 4)
        config = filled(config, gamma=gamma, lanes=None if config.episodes else LANES)
    if config.iterations or config.episodes:
        return config
    if not config.improves:
        return filled(config, step_budget=3 * PLANT_STEPS)
    return filled(config, step_budget=0 if config.search_steps else PLANT_STEPS)


def with_controller(run: Run, simulator: Simulator, log: Transitions) -> tuple[Run, Transitions, list[str]]:
    """The run with its base and its limits' margins, its offline rows, and what to tell the user."""
    plan = run.hytq
    if not (plan.improves or simulator.plant or plan.limits):
        return run, log, []
    return call_in_worker(lambda: _prepared(run, corrected(simulator, run.calibration), log), plan.actor_timeout)


def _prepared(run: Run, simulator: Simulator, log: Transitions) -> tuple[Run, Transitions, list[str]]:
    plan = run.hytq
    limits = plan.limits
    if isinstance(plan.search, ReturnSearch) and not run.spaces.continuous:
        raise InputError("--search-steps is for continuous actions")
    margins = _margins(run, simulator, limits) if limits else []
    base, notes = _base(run, simulator)

    def with_excess(rows: Transitions, signals: Mapping[str, np.ndarray]) -> Transitions:
        return rows.with_extras(excess=limits.excess(signals, rows.next_observations) if limits else None)

    if limits and len(log):
        if np.isnan(limits.values({}, log.next_observations[:1])).any():
            raise InputError(
                "--data does not show what --limit names: limit an observation_N, or give the log as --real"
            )
        log = with_excess(log, {})
    if base is None:
        return replace(run, margins=margins), log, notes
    parts = []
    if len(log):
        departures = with_excess(as_departures(base, log), {})
        if left_out := len(log) - len(departures):
            notes.append(f"{left_out:,} logged rows depart further than --authority, and are left out")
        if len(departures):
            parts.append(departures)
    if plan.improves or isinstance(plan.budget, SearchOnly):
        # Departures show the critic what they are worth, and a search scales its inputs by these rows.
        for dither in (0.0, 0.1):
            done = _episodes(run, simulator, base, max(2, LOGGED_STEPS // 2 // plan.horizon), dither)
            parts.append(with_excess(done.recorded, done.signals))
    if plan.improves:
        how = "may overrule it"
        if run.spaces.continuous:
            how = f"may depart from it by {base.authority:.0%} of each range (--authority)"
        steps = len(parts[-1]) + len(parts[-2])
        notes.append(f"{steps:,} steps of {run.config.improve} fill the offline tables; the policy {how}")
    rows = Transitions.concatenate(parts or [Transitions.empty(base.wide)])
    cheap = bool(simulator.plant and simulator.plant.model.takes_arrays)
    return replace(run, spaces=base.wide, base=base, margins=margins, takes_arrays=cheap), rows, notes


def _base(run: Run, simulator: Simulator) -> tuple[Regulator | None, list[str]]:
    """Returns what the policy will sit on, if anything, and what to tell the user of it."""
    plan = run.hytq
    plant = simulator.plant
    notes = []
    base = plant_memory(plant) if plant else Regulator(run.spaces, None)
    match plan.controller:
        case BuiltInPid(authority):
            base = pid_tuning.tuned(simulator, plan.uncertain, plan.limits, plan.risk, plan.horizon)
            notes = in_words(base, cast(Plant, plant))
            base = replace(base, authority=authority)
        case UsersController(reference, authority):
            if keeps_memory(Controller(reference), simulator, plan.horizon):
                raise InputError(
                    f"--improve {reference} is random or keeps a memory: "
                    "make it a class, of which each episode gets one"
                )
            base = replace(base, controller=reference, authority=authority)
        case NoController() if not plant:
            return None, []
    return replace(base, sensors=sensor_table(simulator, plan.uncertain, plan.horizon) if plant else None), notes


def _episodes(
    run: Run, simulator: Simulator, base: Regulator | None, count: int, noise: float = 0.0, **options: Any
) -> Episodes:
    """Plays the base, or else uniform actions, at random points of the family."""
    plan = run.hytq
    family = Family(simulator, plan.uncertain)
    points = family.ranges.points(np.random.default_rng([plan.seed, 11]).random((count, len(plan.uncertain))))
    horizon = options.pop("horizon", plan.horizon)
    choose = options.pop("choose", uniformly(run.spaces))
    with closing(FamilyBatch(family, run.spaces, horizon, plan.breakdown_reward)) as batch:
        if base:
            batch.batch = Regulated(batch.batch, base, horizon)
            choose = _no_departure(base.wide)
            options["dither" if base.wide.continuous else "exploration"] = noise
        done = batch.rollout(choose, points, seed=plan.seed + int(100 * noise), watch=bool(plan.limits), **options)
    return done if plan.uncertain else replace(done, transitions=done.recorded.with_extras(parameters=None))


def _no_departure(wide: Spaces) -> Chooser:
    return lambda now: np.zeros((len(now.columns), *[wide.action_size] * wide.continuous), wide.action.dtype)


def _margins(run: Run, simulator: Simulator, limits: Limits) -> list[float]:
    """It also refuses a limit that names nothing, or that the first step breaks whatever its action."""
    done = _episodes(run, simulator, None, max(4, 2000 // run.hytq.horizon))
    limits.check(done.signals, done.recorded.next_observations)
    spaces = run.spaces
    firsts = []
    for share in (0.0, 0.5, 0.999, None):

        def constant(now: Any, share: float | None = share) -> np.ndarray:
            return spaces.uniform_actions(now.per_step if share is None else 0 * now.per_step + share, now.mask)

        first = _episodes(run, simulator, None, 64, choose=constant, horizon=1)
        firsts.append(limits.excess(first.signals, first.recorded.next_observations) > 0)
    exhaustive = spaces.action_size == 1 or np.all(firsts, axis=0).all(axis=0).any()
    for name, broken in zip(limits.ends, np.all(firsts, axis=0).mean(axis=0), strict=True):
        if exhaustive and broken > run.hytq.risk + 0.05:
            raise RunError(
                f"no policy can keep {limits.text(name)}: it is broken at the start of {broken:.0%} of episodes, "
                "under every action tried"
            )
    return limits.margins(limits.furthest(done.signals, done.recorded.next_observations)).tolist()

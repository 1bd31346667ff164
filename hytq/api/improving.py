"""What `--improve`, a plant file and `--limit` change about a run before it starts."""

from dataclasses import replace

import numpy as np

from hytq import user_code
from hytq.config.defaults import filled
from hytq.config.limits import Limits
from hytq.config.modes import BuiltInPid, NoController, ReturnSearch, UsersController
from hytq.config.plan import HytqPlan
from hytq.config.ranges import Ranges
from hytq.config.request import Config
from hytq.config.schedule import SLOTS
from hytq.control.pid_loops import loops_of, plant_memory, tunable
from hytq.control.valid_readings import sensor_table
from hytq.errors import InputError, RunError
from hytq.evaluation.players import keeps_memory
from hytq.plants.plant import Plant
from hytq.policies.controllers.controller import Controller
from hytq.policies.moment import Moment
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import Choosing, idle
from hytq.processes import call_in_worker
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Exploration, Options
from hytq.runs.run import Run
from hytq.scenarios import Scenarios
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions

PROBED_STEPS = 2000  # of uniform actions, which show how widely each limited signal moves
PLANT_STEPS = 20_000  # of the learner, where no search follows
SEARCH_STEPS = 3_000_000
ARRAY_SEARCH_STEPS = 18_500_000  # where a plant's model takes arrays
SEARCH_EPISODES = 15_000  # of any other simulator, within SEARCH_STEPS
_STREAM = 13  # of random numbers


def with_problem(config: Config, simulator: Simulator) -> Config:
    """Returns the config with what a plant file says, and the defaults of a run that improves on a controller."""
    if plant := simulator.plant:
        config = _with_plant(config, plant)
    elif not config.improves:
        if config.search_steps:
            raise InputError("--search-steps needs a plant file, or a controller to --improve")
    elif config.search_steps is None and (described := simulator.describe()).spaces.continuous:
        steps = SEARCH_EPISODES * described.horizon(config.horizon)
        config = config.updated(search_steps=min(steps, SEARCH_STEPS))
    names_a_controller = user_code.is_file(config.improve) and not user_code.is_plant(config.improve)
    if config.improve not in (None, "none", "pid") and not names_a_controller:
        raise InputError(f"--improve takes pid, none, file.py:name or FILE.onnx, not {config.improve!r}")
    if config.only_searches and not config.search_steps:
        raise InputError("--step-budget 0 leaves the learner out, so it needs --search-steps")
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
    search_steps = ARRAY_SEARCH_STEPS if plant.model.takes_arrays else SEARCH_STEPS
    config = filled(
        config,
        improve="pid" if loops_of(plant, Limits(config.limit)) else "none",
        model="mlp",
        width=64,
        share_steps=True,
        search_steps=search_steps * max(horizon, 200) // 200,
    )
    if config.backups != 0:
        gamma = round(min(0.99, max(0.9, 1 - 5 / horizon)), 4)
        config = filled(config, gamma=gamma, lanes=None if config.episodes else SLOTS)
    if config.iterations or config.episodes:
        return config
    if not config.improves:
        return filled(config, step_budget=3 * PLANT_STEPS)
    return filled(config, step_budget=0 if config.search_steps else PLANT_STEPS)


def with_regulator(run: Run, simulator: Simulator, log: Transitions) -> tuple[Run, Transitions]:
    """Returns the run with its base and its limits' margins, and the log with how far each row is past each limit.

    The base has no PID yet, and the log stays in the simulator's spaces. The run's first stages see to both.
    """
    plan = run.hytq
    limits = plan.limits
    if not run.is_judged:
        return run, log
    if isinstance(plan.search, ReturnSearch) and not run.spaces.continuous:
        raise InputError("--search-steps is for continuous actions")
    run = call_in_worker(lambda: _probed(run, corrected(simulator, run.calibration)), plan.actor_timeout)
    if not (limits and len(log)):
        return run, log
    if np.isnan(limits.values({}, log[:1].next_observations)).any():
        raise InputError("--data does not show what --limit names: limit an observation_N, or give the log as --real")
    return run, log.with_extras(excess=limits.excess({}, log.next_observations))


def _probed(run: Run, simulator: Simulator) -> Run:
    task = Task.of(run, simulator)
    if task.limits:
        with LocalRunner(task) as runner:
            run = replace(run, margins=_margins(runner, run.hytq))
            _check_first_step(runner, run.hytq)
    base = _base(run.hytq, task)
    if base is None:
        return run
    return replace(run, spaces=base.wide, base=base)


def _base(plan: HytqPlan, task: Task) -> Regulator | None:
    """Returns what the policy will sit on, if anything."""
    simulator = task.simulator
    plant = simulator.plant
    base = plant_memory(plant) if plant else Regulator(task.spaces, None)
    match plan.controller:
        case BuiltInPid(authority):
            tunable(plant, plan.limits)
            base = replace(base, authority=authority)
        case UsersController(reference, authority):
            if keeps_memory(Controller(reference), simulator, plan.horizon):
                raise InputError(
                    f"--improve {reference} is random or keeps a memory: "
                    "make it a class, of which each episode gets one"
                )
            base = replace(base, controller=reference, authority=authority)
        case NoController() if not plant:
            return None
    return replace(base, sensors=sensor_table(simulator, plan.uncertain, plan.horizon)) if plant else base


def _scenarios(plan: HytqPlan, count: int) -> Scenarios:
    rng = np.random.default_rng([plan.seed, _STREAM])
    return Scenarios.at(Ranges(plan.uncertain).points(rng.random((count, len(plan.uncertain)))), rng)


def _margins(runner: LocalRunner, plan: HytqPlan) -> list[float]:
    """Returns each limit's margin, from episodes of uniform actions. It refuses a limit that names nothing."""
    count = max(4, PROBED_STEPS // plan.horizon)
    uniform = Exploration.of(count, uniform=1)
    order = runner.start(idle(runner.task.spaces), _scenarios(plan, count), Options(rows=True, info=True), uniform)
    result = runner.gather(order)
    columns = result.recorded.next_observations
    plan.limits.check(result.signals, columns)
    return plan.limits.margins(plan.limits.furthest(result.signals, columns)).tolist()


def _check_first_step(runner: LocalRunner, plan: HytqPlan) -> None:
    """Refuses a limit that the first step breaks under the lowest, the middle, the highest and a uniform action."""
    spaces = runner.task.spaces
    scenarios = _scenarios(plan, 64)

    def broken_under(share: float, uniform: float) -> np.ndarray:
        def choose(now: Moment) -> np.ndarray:
            shares = np.full((len(now.columns), spaces.action_size), share)
            return spaces.uniform_actions(shares if spaces.continuous else shares[:, 0], now.mask)

        exploration = Exploration.of(len(scenarios), uniform=uniform)
        order = runner.start(Choosing(spaces, None, choose), scenarios, Options(steps=1), exploration)
        return runner.gather(order).trials.peaks > 0

    always = broken_under(0, 0) & broken_under(0.5, 0) & broken_under(0.999, 0) & broken_under(0, uniform=1)
    if spaces.action_size > 1 and not always.all(axis=0).any():  # four trials say too little of several actions
        return
    for name, broken in zip(plan.limits.ends, always.mean(axis=0), strict=True):
        if broken > plan.risk + 0.05:
            raise RunError(
                f"no policy can keep {plan.limits.text(name)}: it is broken at the start of {broken:.0%} of episodes, "
                "under every action tried"
            )

"""The built-in PID: a step test ranks the ways to pair its loops, and the optimiser tunes its gains on the return."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from hytq.config.limits import Limits
from hytq.config.ranges import Ranges
from hytq.control import pid_loops
from hytq.control.evolution import Evolution
from hytq.control.optimiser import Optimiser
from hytq.control.perturbing import sized
from hytq.control.pid_loops import BIAS, CEILING, FLOOR, GAIN, Loop, Pairing
from hytq.control.rig import Rig
from hytq.plants.plant import Plant
from hytq.policies import actuators
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import OpenLoop
from hytq.rollout.runner import LocalRunner, Runner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator
from hytq.training.session import Candidates, Session

STEP = 0.3  # of an action's range, to either side of its middle, in the step test
PAIRINGS = 6  # that are tried, at most
# The generations of each phase. Every pairing has the first, and only the best goes on.
TRIAL = range(8)
MIDDLE = range(8, 24)
LAST = range(24, 44)
DELAY_MARGIN = 1.0  # steps, which any sampled loop should take. Only a limit makes it less
ROOM = 0.1  # of a limit's margin, which even the hardest episode should leave
# The changes of each number that backing off from a limit tries.
CLAMP_RUNGS = dict.fromkeys((FLOOR, CEILING), tuple(sign * 2.0**power for sign in (1, -1) for power in range(-7, 3)))
GAIN_RUNGS = {GAIN: (-0.05, -0.15, -0.4, -1.0), BIAS: (-1.0, -0.3, -0.1, 0.1, 0.3, 1.0)}
_SEED = 9  # so that the PID is the same whatever a run's seed

ShowProgress = Callable[[int, int], None]  # takes the generations that are done, and their total


def tune_pid(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Gives the run's regulator its PID, unless it has one."""
    base = session.base
    if base.gains is not None:
        return candidates
    plan = session.run.hytq

    def show(done: int, total: int) -> None:
        session.advance("tuning the PID", done, total)

    tuning = _Tuning(runner, session.task, base, plan.risk, plan.perturb, show)
    base = tuning.run()
    session.folder.write_perturbations(tuning.rig.perturbations)
    session.folder.write_pid(base)
    session.run = replace(session.run, base=base)
    for line in pid_loops.in_words(base, cast(Plant, session.task.simulator.plant)):
        session.say(line)
    return candidates


def tuned(
    simulator: Simulator,
    uncertain: Mapping[str, tuple[float, float]],
    limits: Limits,
    risk: float,
    horizon: int,
    perturb: float = 1.0,
) -> Regulator:
    """Returns the PID that a run with these settings would have, tuned in this process."""
    plant = pid_loops.tunable(simulator.plant, limits)
    task = Task(simulator, plant.spaces, horizon, uncertain, limits)
    with LocalRunner(task) as runner:
        return _Tuning(runner, task, pid_loops.plant_memory(plant), risk, perturb, lambda done, total: None).run()


class _StepTest(NamedTuple):
    loops: list[Loop]
    responses: np.ndarray  # [actions, loops]: the signal's final change for a unit of the action
    margins: np.ndarray  # of the limits


def _step_test(runner: Runner, task: Task, plant: Plant) -> _StepTest:
    """Holds each action above its middle and then below it, on the plant in the middle of the family."""
    low, high = plant.actuators[: actuators.RATE]
    steps = np.diag(STEP * (high - low))
    held = (low + high) / 2 + np.vstack([steps, -steps])
    middle = Ranges(task.uncertain).points(np.full((1, len(task.uncertain)), 0.5))
    scenarios = Scenarios(middle, np.zeros(1, int)).for_members(len(held))
    options = Options(steps=min(task.horizon, max(2, task.horizon // 2)), rows=True, info=True, tolerant=True)
    result = runner.gather(runner.start(OpenLoop(plant.spaces, None, held[:, None]), scenarios, options))

    columns = result.recorded.next_observations
    loops = pid_loops.loops_of(plant, task.limits)
    readings = np.nan_to_num(columns)[:, [loop.reading for loop in loops]].astype(float)
    raised, lowered = np.split(readings[np.cumsum(result.trials.lengths) - 1], 2)
    return _StepTest(
        [loop.with_spread(spread) for loop, spread in zip(loops, readings.std(axis=0), strict=True)],
        (raised - lowered) / (2 * STEP * (high - low))[:, None],
        task.limits.margins(task.limits.furthest(result.signals, columns)),
    )


def _pairings(test: _StepTest, base: Regulator, horizon: int) -> list[Pairing]:
    """Returns the likeliest pairings, whose actions move their own loops most. A spare action's loop is −1."""
    count = len(test.responses)
    actions = np.arange(count)
    relative = np.column_stack([test.responses / [loop.resolution for loop in test.loops], np.ones(count)])
    strengths = np.log(np.abs(relative) + 1e-12)
    places = [*range(len(test.loops)), *[-1] * (count - len(test.loops))]
    options = sorted(set(itertools.islice(itertools.permutations(places, count), 50_000)))
    options.sort(key=lambda option: -strengths[actions, option].sum())
    responses = np.column_stack([test.responses, np.zeros(count)])
    return [
        Pairing(base, [test.loops[place] for place in option], responses[actions, option], horizon)
        for option in options[:PAIRINGS]
    ]


class _Route(NamedTuple):
    """One way to a PID, and how far it has come."""

    pairing: Pairing
    evolution: Evolution


class _Tuning:
    """A member of the optimiser holds the numbers of `pid_loops` for each action, end to end."""

    def __init__(
        self, runner: Runner, task: Task, base: Regulator, risk: float, perturb: float, show: ShowProgress
    ) -> None:
        self._task = task
        self._plant = plant = cast(Plant, task.simulator.plant)
        self._risk = risk
        self._perturb = perturb
        self._show = show
        step_test = _step_test(runner, task, plant)
        self._pairings = _pairings(step_test, base, task.horizon)
        self.rig = Rig(runner, Ranges(task.uncertain), step_test.margins, task.in_arrays)
        self._size = min(64, 16 * len(plant.file.actions)) if task.in_arrays else 16
        self._episodes = 16 if task.in_arrays else 3
        self._rng = np.random.default_rng(_SEED)
        self._hard = self.rig.draw(0, self._rng)
        self._done = 0
        routes = 2 if task.limits else 1
        self._total = len(self._pairings) * len(TRIAL) + routes * len(MIDDLE) + len(LAST)

    def run(self) -> Regulator:
        """It is tuned on the exact model first, so that the perturbations are sized on a PID that keeps its limits."""
        pairing, evolution = self._best([self._evolved(start, MIDDLE) for start in self._starts(self._paired())])
        if self._perturb:
            sizes = sized(self.rig, pairing.regulator(evolution.mean), self._task.channels, DELAY_MARGIN)
            self.rig = replace(self.rig, perturbations=sizes.scaled(self._perturb))
            evolution = self._widened(pairing, evolution)
        if self._task.limits:
            self._harden(pairing, evolution.mean)
        member = self._evolved(_Route(pairing, evolution), LAST).evolution.mean
        return pairing.regulator(self._within_limits(pairing, member) if self._task.limits else member)

    def _paired(self) -> _Route:
        """A loop with a setpoint is first tuned with no regard to limits, or it would learn to be sluggish."""
        rig = self.rig
        if self._plant.tracked:
            self.rig = replace(rig, margins=np.zeros(0))
        starts = [_Route(pairing, pairing.first(bool(self._task.limits))) for pairing in self._pairings]
        best = self._best([self._evolved(start, TRIAL) for start in starts])
        self.rig = rig
        return best

    def _starts(self, route: _Route) -> list[_Route]:
        """A limit is kept by gentler gains, or by holding the setpoint in. Neither way leads to the other."""
        if not self._task.limits:
            return [route]
        pairing, evolution = route
        self._harden(pairing, evolution.mean)
        held_in = replace(evolution, mean=self._backed_off(pairing, evolution.mean, CLAMP_RUNGS))
        return [_Route(pairing, self._widened(pairing, start)) for start in (evolution, held_in)]

    def _widened(self, pairing: Pairing, evolution: Evolution) -> Evolution:
        """Returns the distribution with room to move again, now that its problem has changed."""
        first = pairing.first(bool(self._task.limits))
        return replace(evolution, deviations=np.maximum(evolution.deviations, first.deviations / 2))

    def _evolved(self, route: _Route, generations: range) -> _Route:
        pairing, evolution = route
        optimiser = self._optimiser(pairing)
        for generation in generations:
            learning_rate = min(1.0, 0.2 + 2 * (1 - generation / LAST.stop))
            ordinary = self.rig.draw(self._episodes, self._rng)
            evolution, _ = optimiser.generation(evolution, ordinary, self._hard, learning_rate, self._rng)
            self._done += 1
            self._show(self._done, self._total)
        return _Route(pairing, evolution)

    def _best(self, routes: list[_Route]) -> _Route:
        ordinary = self.rig.draw(4 * self._episodes, self._rng)

        def score(route: _Route) -> float:
            fitness = self._optimiser(route.pairing).fitness(route.evolution.mean[None], ordinary, self._hard)
            return fitness.scores(multiplier=1.0).item()

        return max(routes, key=score) if len(routes) > 1 else routes[0]

    def _harden(self, pairing: Pairing, member: np.ndarray) -> float:
        """Adds this PID's hardest episodes to those in hand. Returns the share that break a limit where most do."""
        episodes = math.ceil((8 if self.rig.takes_arrays else 2) / self._risk)
        self._hard, broken = self._optimiser(pairing).hardened(member, self._hard, episodes, self._rng)
        return broken

    def _within_limits(self, pairing: Pairing, member: np.ndarray) -> np.ndarray:
        """Backs off until fresh episodes at the worst points keep the limits, and frees each setpoint that can be."""
        for _ in range(3):
            broken = self._harden(pairing, member)
            member = self._backed_off(pairing, member, CLAMP_RUNGS | GAIN_RUNGS)
            if broken <= self._risk / 4:
                break
        if not self._plant.tracked:
            return member
        for place in pairing.places[:, [FLOOR, CEILING]].ravel():
            if member[place] > 0:
                options = np.array([member, member])
                options[0, place] = 0
                fitness = self._optimiser(pairing).fitness(options, self._hard.take(slice(0)), self._hard)
                member = options[_violations(fitness.peaks).argmin()]
        return member

    def _backed_off(self, pairing: Pairing, member: np.ndarray, rungs: Mapping[int, Sequence[float]]) -> np.ndarray:
        """Changes one number at a time to what earns most within the limits, or else among what comes nearest."""
        ordinary = self.rig.draw(self._episodes, self._rng)
        units = np.eye(len(member))[pairing.places]
        changes = [size * unit[number] for unit in units for number, sizes in rungs.items() for size in sizes]
        for _ in range(3):
            options = np.vstack([member, member + changes])
            returns, peaks = self._optimiser(pairing).fitness(options, ordinary, self._hard)
            violations = _violations(peaks)
            best = np.where(violations <= 1.05 * violations.min(), returns.mean(axis=1), -np.inf).argmax()
            if not best:
                break
            member = options[best]
        return member

    def _optimiser(self, pairing: Pairing) -> Optimiser:
        return Optimiser(self.rig, pairing.population, self._size, self._episodes // 2)


def _violations(peaks: np.ndarray) -> np.ndarray:
    """Returns how far each member's episodes come within the room that the limits should have."""
    return np.maximum(0, peaks + ROOM).sum(axis=(1, 2))

"""The built-in PID: its loops are paired and its gains tuned by a search on the plant's own return.

Under limits, the search also plays the episodes in which the PID comes nearest to them, at their worst points.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from hytq.config.limits import Limits
from hytq.control import worst_case
from hytq.control.evolution import Evolution
from hytq.control.pid_loops import (
    BIAS,
    CEILING,
    FLOOR,
    GAIN,
    Loop,
    Pairing,
    loops_of,
    plant_memory,
)
from hytq.errors import InputError
from hytq.plants.plant import Plant
from hytq.policies import actuators
from hytq.policies.regulator import Regulator
from hytq.rollout.regulated import Regulated
from hytq.scenarios import Scenarios
from hytq.simulators.batches import Batch, open_seats
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of
from hytq.simulators.shifts.family import Family
from hytq.simulators.stepping.faults import Faulty
from hytq.simulators.stepping.population import played

PAIRINGS = 6  # that are tried, at most
TRIAL, MIDDLE, LAST = range(8), range(8, 24), range(24, 40)  # generations: of each pairing, and then of the best
DEVIATIONS = (1.0, 0.7, 1.0, 0.7, 0.7, 0.7)  # of a loop's numbers, in the first generation
CLAMP_DEVIATION = 0.03
ROOM = 0.1  # of a limit's margin, which even the hardest episode should leave
# The changes of each number that backing off from a limit tries.
CLAMP_RUNGS = dict.fromkeys((FLOOR, CEILING), tuple(sign * 2.0**power for sign in (1, -1) for power in range(-7, 3)))
GAIN_RUNGS = {GAIN: (-0.05, -0.15, -0.4, -1.0), BIAS: (-1.0, -0.3, -0.1, 0.1, 0.3, 1.0)}


def tuned(
    simulator: Simulator, uncertain: Mapping[str, tuple[float, float]], limits: Limits, risk: float, horizon: int
) -> Regulator:
    """The same PID whatever a run's seed."""
    plant = simulator.plant
    if not (plant and plant.file.actions and loops_of(plant, limits)):
        raise InputError(
            "pid needs a plant file with actions, and with setpoints or limits on measured signals; "
            "give any other controller as file.py:name"
        )
    family = Family(simulator, uncertain)
    middle = family.at(family.ranges.points(np.full(len(uncertain), 0.5)))
    seats = open_seats(middle, plant.spaces, horizon, lambda: None, copies_of(middle, plant.spaces, horizon).count)
    with closing(Faulty(seats, middle, horizon, 0.0)) as batch:
        return _Tuning(plant, batch, family, limits, risk, horizon).run()


class _Tuning:
    """A point holds the numbers of `pid_loops` for each action, end to end."""

    def __init__(self, plant: Plant, batch: Batch, family: Family, limits: Limits, risk: float, horizon: int) -> None:
        self._plant = plant
        self._batch = batch
        self._family = family
        self._limits = limits
        self._risk = risk
        self._horizon = horizon
        self._cheap = plant.model.takes_arrays
        self._size = min(64, 16 * len(plant.file.actions)) if self._cheap else 16
        self._episodes = 16 if self._cheap else 3
        self._rng = np.random.default_rng(9)
        self._hard = self._ordinary(0)
        self._loops, self._responses, self._margins = self._step_test()

    def run(self) -> Regulator:
        """A loop with a setpoint is first tuned with no regard to limits, or it would learn to be sluggish."""
        bound = not self._plant.tracked
        trials = [(pairing, self._evolved(pairing, self._first(pairing), TRIAL, bound)) for pairing in self._pairings()]
        pairing, search = self._best(trials, bound)
        if not self._limits:
            return pairing.regulator(self._evolved(pairing, search, range(TRIAL.stop, LAST.stop)).mean)

        # A limit is kept by holding the setpoint in, or by gentler gains. Neither way leads to the other, so try both.
        self._harden(pairing, search.mean)
        deviations = np.maximum(search.deviations, self._first(pairing).deviations / 2)
        starts = np.unique([search.mean, self._backed_off(pairing, search.mean, CLAMP_RUNGS)], axis=0)
        routes = [(pairing, self._evolved(pairing, Evolution(start, deviations), MIDDLE)) for start in starts]
        search = self._best(routes, bound=True)[1]
        self._harden(pairing, search.mean)
        return pairing.regulator(self._within_limits(pairing, self._evolved(pairing, search, LAST).mean))

    def _best(self, options: list[tuple[Pairing, Evolution]], bound: bool) -> tuple[Pairing, Evolution]:
        count = 4 * self._episodes
        scenarios = self._ordinary(count).then(self._hard)

        def score(option: tuple[Pairing, Evolution]) -> float:
            pairing, search = option
            returns, peaks = self._play(pairing, search.mean[None], scenarios)
            return float(replace(search, multiplier=float(bound)).scores(returns[:, :count], peaks)[0])

        return max(options, key=score) if len(options) > 1 else options[0]

    def _step_test(self) -> tuple[list[Loop], np.ndarray, np.ndarray]:
        """Returns the loops; each one's final change for a unit of each action, [actions, loops]; and the margins."""
        low, high = self._plant.actuators[: actuators.RATE]
        only = np.zeros(1, int)
        paths, limited = [], []
        for step in np.vstack([np.eye(len(low)), -np.eye(len(low))]) * 0.3 * (high - low):
            self._batch.reset(only)
            for _ in range(max(2, self._horizon // 2)):
                columns = self._batch.step(only, ((low + high) / 2 + step)[None])[0]
                paths.append(columns[0])
                limited.append(self._limits.furthest(self._batch.signals(only), columns)[0])
        loops = loops_of(self._plant, self._limits)
        readings = np.nan_to_num(paths)[:, [loop.reading for loop in loops]].astype(float)
        raised, lowered = readings.reshape(2, len(low), -1, len(loops))[:, :, -1]
        spreads = np.fmin(readings.std(axis=0), [loop.limits[1] - loop.limits[0] for loop in loops]) + 1e-9
        loops = [replace(loop, spread=spread) for loop, spread in zip(loops, spreads.tolist(), strict=True)]
        return loops, (raised - lowered) / (0.6 * (high - low))[:, None], self._limits.margins(np.array(limited))

    def _pairings(self) -> list[Pairing]:
        """The likeliest first: those whose actions move their own loops most. A spare action's loop is −1."""
        count, loops = self._responses.shape
        actions = np.arange(count)
        relative = np.column_stack([self._responses / [loop.resolution for loop in self._loops], np.ones(count)])
        strengths = np.log(np.abs(relative) + 1e-12)
        options = {*itertools.islice(itertools.permutations([*range(loops), *[-1] * (count - loops)], count), 50_000)}
        likeliest = sorted(sorted(options), key=lambda option: -strengths[actions, option].sum())[:PAIRINGS]
        responses = np.column_stack([self._responses, np.zeros(count)])
        base = plant_memory(self._plant)
        return [
            Pairing(base, [self._loops[at] for at in option], responses[actions, option], self._horizon)
            for option in likeliest
        ]

    def _first(self, pairing: Pairing) -> Evolution:
        mean = [
            (math.log(4 / max(abs(response), 1e-12)), math.log(self._horizon / 8), 0, 0, 0, 1.5, *loop.first_clamps())
            for loop, response in zip(pairing.loops, pairing.responses, strict=True)
        ]
        clamps = CLAMP_DEVIATION if self._limits else 1e-12  # a setpoint is held in only for a limit's sake
        return Evolution(np.ravel(mean), np.tile([*DEVIATIONS, clamps, clamps], len(mean)))

    def _evolved(self, pairing: Pairing, search: Evolution, generations: range, bound: bool = True) -> Evolution:
        """`bound` says whether the limits count."""
        for generation in generations:
            members = search.population(self._rng, self._size)
            hard = self._hard.take(self._rng.permutation(len(self._hard.seeds))[: self._episodes // 2])
            returns, peaks = self._play(pairing, members, self._ordinary(self._episodes).then(hard))
            pace = min(1.0, 0.2 + 2 * (1 - generation / LAST.stop))
            search = search.updated(members, returns[:, : self._episodes], peaks if bound else peaks[..., :0], pace)
        return search

    def _harden(self, pairing: Pairing, point: np.ndarray) -> float:
        """Adds this PID's hardest episodes to those in hand. Returns the share that break a limit where most do."""

        def peaks_of(scenarios: Scenarios) -> np.ndarray:
            return self._play(pairing, point[None], scenarios)[1][0]

        effort, episodes = (128, 8 / self._risk) if self._cheap else (16, 2 / self._risk)
        worst = worst_case.find(peaks_of, self._family.ranges, len(self._margins), effort, int(episodes), self._rng)
        self._hard = worst.hardest.then(self._hard.take(slice(2 * len(worst.hardest.seeds))))
        return float((worst.peaks > 0).any(axis=2).mean(axis=1).max())

    def _backed_off(self, pairing: Pairing, point: np.ndarray, rungs: Mapping[int, Sequence[float]]) -> np.ndarray:
        """Changes one number at a time to what earns most within the limits, or else among what comes nearest."""
        scenarios = self._ordinary(self._episodes).then(self._hard)
        units = np.eye(len(point)).reshape(len(pairing.loops), -1, len(point))
        changes = [size * unit[number] for unit in units for number, sizes in rungs.items() for size in sizes]
        for _ in range(3):
            options = np.vstack([point, point + changes])
            returns, peaks = self._play(pairing, options, scenarios)
            violations = _violations(peaks)
            allowed = violations <= 1.05 * violations.min()
            best = np.where(allowed, returns[:, : self._episodes].mean(axis=1), -np.inf).argmax()
            point = options[best]
            if not best:
                break
        return point

    def _within_limits(self, pairing: Pairing, point: np.ndarray) -> np.ndarray:
        """Backs off until fresh episodes at the worst points keep the limits, and frees each setpoint that can be."""
        for _ in range(3):
            broken = self._harden(pairing, point)
            point = self._backed_off(pairing, point, CLAMP_RUNGS | GAIN_RUNGS)
            if broken <= self._risk / 4:
                break
        places = np.arange(len(point)).reshape(len(pairing.loops), -1)
        for place in places[:, [FLOOR, CEILING]].ravel() if self._plant.tracked else ():
            if point[place] > 0:
                options = np.array([np.where(places.ravel() == place, 0, point), point])
                point = options[_violations(self._play(pairing, options, self._hard)[1]).argmin()]
        return point

    def _ordinary(self, count: int) -> Scenarios:
        ranges = self._family.ranges
        return Scenarios.at(ranges.points(self._rng.random((count, len(ranges.names)))), self._rng)

    def _play(self, pairing: Pairing, points: np.ndarray, scenarios: Scenarios) -> tuple[np.ndarray, np.ndarray]:
        """Returns the returns [points, episodes], and the peaks in margins [points, episodes, limits]."""
        batch = Regulated(self._batch, pairing.regulator(points[0]), self._horizon)
        gains = pairing.gains(points)

        def seating(members: np.ndarray) -> Any:
            batch.gains = gains[:, members]
            return lambda live, columns: None

        simulators = self._family.each(scenarios.points)
        returns, peaks = played(batch, seating, len(points), scenarios.seeds, simulators, self._horizon, self._limits)
        return returns, peaks / self._margins


def _violations(peaks: np.ndarray) -> np.ndarray:
    """How far each member's episodes come within the room that the limits should have."""
    return np.maximum(0, peaks + ROOM).sum(axis=(1, 2))

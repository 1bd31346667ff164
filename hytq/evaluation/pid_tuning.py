"""The built-in PID: its loops are paired and its gains tuned by a search on the plant's own return."""

import itertools
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from hytq.config.limits import MARGIN, Limits
from hytq.config.ranges import Ranges
from hytq.errors import InputError
from hytq.evaluation.suites import figure
from hytq.evolution import Evolution
from hytq.plants.plant import Plant
from hytq.policies import actuators, pid
from hytq.policies.regulator import Regulator
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of
from hytq.simulators.shifts.family import Family
from hytq.simulators.stepping.batches import Batch, open_seats
from hytq.simulators.stepping.faults import Faulty
from hytq.simulators.stepping.population import played
from hytq.simulators.stepping.regulated import Regulated

PAIRINGS = 6  # that are tried, at most
TRIAL, GENERATIONS = 8, 40  # of each pairing, and then of the best


def plant_memory(plant: Plant) -> Regulator:
    """With no controller underneath, so that a policy has the whole range of each action."""
    loops = [
        (
            plant.observed.index(name),
            plant.observed.index(f"{name}_setpoint"),
            max(0.05 * (high - low), 3 * one.noise) or 0.01 * abs(high) or 0.01,
        )
        for name, one in plant.tracked.items()
        for low, high in [one.setpoint or (0, 0)]
    ]
    named = np.array([one.fallback for one in plant.file.actions.values()], np.float32)
    return Regulator(
        plant.spaces,
        None,
        actuators=plant.actuators,
        names=[
            [name + f" ({plant.unit(name)})" * bool(plant.unit(name)) for name in one]
            for one in (plant.observed, plant.file.actions)
        ],
        fallback=None if np.isnan(named).any() else named,
        loops=np.array(loops, np.float32).reshape(-1, 3).T,
    )


def tuned(
    simulator: Simulator, uncertain: Mapping[str, tuple[float, float]], limits: Limits, risk: float, horizon: int
) -> Regulator:
    """The same PID whatever a run's seed."""
    if not ((plant := simulator.plant) and plant.tracked and plant.file.actions):
        raise InputError("pid needs a plant file with actions and setpoints; give any other controller as file.py:name")
    family = Family(simulator, uncertain)
    middle = family.at(family.ranges.points(np.full(len(uncertain), 0.5)))
    seats = open_seats(middle, plant.spaces, horizon, lambda: None, copies_of(middle, plant.spaces, horizon).count)
    with closing(Faulty(seats, middle, horizon, 0.0)) as batch:
        tuning = _Tuning(plant, batch, family, limits, risk, horizon)
        trials = [(one, tuning.evolved(one, tuning.first(one), range(TRIAL))) for one in tuning.pairings()]
        pairing, search = max(trials, key=lambda one: tuning.score(*one)) if len(trials) > 1 else trials[0]
        search = tuning.evolved(pairing, search, range(TRIAL, GENERATIONS))
        return tuning.with_limits_kept(pairing, search.mean)


def in_words(base: Regulator, plant: Plant) -> list[str]:
    lines, step = [], plant.file.step
    for name, at, gains in zip(
        plant.file.actions, np.asarray(base.pairs)[0], np.asarray(base.gains).T.tolist(), strict=True
    ):
        if not gains[pid.P]:
            lines.append(f"PID: {name} stays at {gains[pid.BIAS]:.3g}")
            continue
        times = (
            gains[pid.P] / gains[pid.I] * step,
            gains[pid.D] / gains[pid.P] * step,
            step * (1 / gains[pid.SMOOTHING] - 1),
        )
        text = "Ti {} s, Td {} s, derivative filter {} s".format(*(figure(x, 3) for x in times))
        held = [
            f", setpoint held {word} {x:.4g}"
            for word, x in zip(("above", "below"), gains[pid.FLOOR :], strict=True)
            if abs(x) < 1e29
        ]
        text += f", starting at {gains[pid.BIAS]:.3g}{''.join(held)}"
        lines.append(f"PID: {name} on {plant.observed[at]}: Kp {gains[pid.P]:.3g}, {text}")
    return lines


class _Tuning:
    """A point has six numbers for each action: log Kp, log Ti and log Td in steps, the bias, the filter, and the log of
    the room that the setpoint leaves to a limit. A pairing gives each action's loop, or −1."""

    def __init__(self, plant: Plant, batch: Batch, family: Family, limits: Limits, risk: float, horizon: int) -> None:
        self._plant, self._batch, self._family, self._limits, self._risk, self._horizon = (
            plant,
            batch,
            family,
            limits,
            risk,
            horizon,
        )
        self._base, self._low, self._high = plant_memory(plant), *plant.actuators[: actuators.RATE]
        self._loops = np.asarray(self._base.loops)
        self._size, self._episodes = (min(64, 16 * len(self._low)), 16) if plant.model.takes_arrays else (16, 3)
        self._responses, self._margins = self._step_test()

    def _step_test(self) -> tuple[np.ndarray, np.ndarray]:
        """Each loop's final change for each action's step, a unit of that action, [actions, loops]; and the margins."""
        count, middle, paths, values = len(self._low), (self._low + self._high) / 2, [], []
        for step in np.vstack([np.eye(count), -np.eye(count)]) * 0.3 * (self._high - self._low):
            self._batch.reset(np.zeros(1, int))
            for _ in range(max(2, self._horizon // 2)):
                columns = self._batch.step(np.zeros(1, int), (middle + step)[None])[0]
                values.append(self._limits.values(self._batch.signals(np.zeros(1, int)), columns))
            paths.append(columns[0, self._loops[0].astype(int)])
        changes = np.subtract(*np.split(np.nan_to_num(paths), 2)) / (0.6 * (self._high - self._low))[:, None]
        return changes, MARGIN * np.vstack(values).std(axis=0) + 1e-9

    def pairings(self) -> list[tuple[int, ...]]:
        """The likeliest first: those whose actions move their own loops most."""
        count, loops = self._responses.shape
        strengths = np.log(np.abs(np.column_stack([self._responses / self._loops[2], np.ones(count)])) + 1e-12)
        options = {*itertools.islice(itertools.permutations([*range(loops), *[-1] * (count - loops)], count), 50_000)}
        return sorted(sorted(options), key=lambda one: -strengths[np.arange(count), one].sum())[:PAIRINGS]

    def first(self, pairing: tuple[int, ...]) -> Evolution:
        own = np.abs(self._responses[np.arange(len(pairing)), pairing]).clip(1e-12)
        usual = [np.log(self._horizon / 8), 0, 0, 0, 0]
        mean = np.column_stack([np.log(4 / own), np.tile(usual, (len(pairing), 1))])
        return Evolution(mean.ravel(), np.tile([1.0, 0.7, 1.0, 0.7, 0.7, 0.5], len(pairing)))

    def _gains(self, pairing: tuple[int, ...], points: np.ndarray) -> np.ndarray:
        """[rows of gains, points, actions]"""
        kp, ti, td, bias, smoothing, room = points.reshape(len(points), -1, 6).transpose(2, 0, 1).clip(-25, 25)
        kp = np.exp(kp) * np.sign(self._responses[np.arange(len(pairing)), pairing]) * (np.array(pairing) >= 0)
        names, ends = [*self._plant.tracked], self._limits.ends
        low, high = np.array([ends.get(names[at], (None, None)) for at in pairing], float).T
        room = np.exp(room) * [dict(zip(ends, self._margins, strict=True)).get(names[at], 0) for at in pairing]
        clamps = np.nan_to_num(low + room, nan=-1e30), np.nan_to_num(high - room, nan=1e30)
        bias = self._low + (self._high - self._low) / (1 + np.exp(-bias))
        return np.array([kp, kp / np.exp(ti), kp * np.exp(td), bias, 1 / (1 + np.exp(-smoothing)), *clamps], np.float32)

    def _regulator(self, pairing: tuple[int, ...], point: np.ndarray) -> Regulator:
        return replace(
            self._base, pairs=self._loops[:2, pairing].astype(int), gains=self._gains(pairing, point[None])[:, 0]
        )

    def _played(
        self, pairing: tuple[int, ...], points: np.ndarray, seed: int, episodes: int, corners: float = 0.5
    ) -> tuple[np.ndarray, np.ndarray]:
        batch, gains = (
            Regulated(self._batch, self._regulator(pairing, points[0]), self._horizon),
            self._gains(pairing, points),
        )
        rng, ranges = np.random.default_rng([seed, 9]), self._family.ranges

        def seating(members: np.ndarray) -> Any:
            batch.gains = gains[:, members]
            return lambda live, columns: None

        simulators = [*map(self._family.at, drawn(ranges, rng, episodes, corners * bool(self._limits)))]
        returns, peaks = played(
            batch, seating, len(points), rng.integers(2**31, size=episodes), simulators, self._horizon, self._limits
        )
        return returns, peaks / self._margins

    def evolved(self, pairing: tuple[int, ...], search: Evolution, generations: range) -> Evolution:
        for generation in generations:
            members = search.population(np.random.default_rng([generation, 10]), self._size)
            pace = min(1.0, 0.2 + 2 * (1 - generation / GENERATIONS))
            search = search.updated(
                members, *self._played(pairing, members, generation, self._episodes), self._risk, pace
            )
        return search

    def score(self, pairing: tuple[int, ...], search: Evolution) -> float:
        return float(
            replace(search, multiplier=1.0).scores(
                *self._played(pairing, search.mean[None], 10**6, 4 * self._episodes)
            )[0]
        )

    def with_limits_kept(self, pairing: tuple[int, ...], point: np.ndarray) -> Regulator:
        """With setpoints as much further from their limits as it takes to keep those at the family's corners."""
        if self._limits:
            points = point + np.log([1, 1.2, 1.5, 2, 3, 5])[:, None] * (np.arange(len(point)) % 6 == 5)
            peaks = self._played(pairing, points, 10**6 + 1, 30 * self._episodes, corners=1)[1]
            point = points[(peaks > -0.05).any(axis=2).sum(axis=1).argmin()]
        return self._regulator(pairing, point)


def drawn(ranges: Ranges, rng: np.random.Generator, count: int, corners: float) -> np.ndarray:
    """Uniform points of a family, of which a share is moved to its corners."""
    unit = rng.random((count, len(ranges.names)))
    return ranges.points(np.where(rng.random((count, 1)) < corners, unit.round(), unit))

"""The loops that a plant's built-in PID may close, the numbers that tune them, and the tuned PID in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hytq.config.limits import MARGIN, NO_LIMITS, Limits
from hytq.control.evolution import Evolution
from hytq.errors import InputError
from hytq.evaluation.wording import figure
from hytq.plants.plant import Plant
from hytq.policies import actuators, pid
from hytq.policies.regulator import Regulator

# The numbers of each action's loop, on scales that suit a search. The first three are logarithms, with times in steps,
# and the next three logits. The last two say how far the setpoint is held in from each end of its range, in spreads.
NUMBERS = range(8)
GAIN, INTEGRAL_TIME, DERIVATIVE_TIME, BIAS, SMOOTHING, FILTER, FLOOR, CEILING = NUMBERS
DEVIATIONS = (1.0, 0.7, 1.0, 0.7, 0.7, 0.7)  # of the first six, in the first generation
CLAMP_DEVIATION = 0.03
SLOWEST = 4  # integral time, in horizons. A longer one may earn more in an episode, but leaves an offset
TAKEOVER = 0.1  # as `Regulator` has it
_FREE = 1e30  # a floor or a ceiling that holds nothing


@dataclass(frozen=True)
class Loop:
    """A measured signal that follows its setpoint; or one with limits and no setpoint, which is held between them."""

    reading: int  # its column in the observation
    setpoint: int | None  # likewise
    setpoints: tuple[float, float]  # their range, or NaN
    limits: tuple[float, float]  # NaN where there is none
    resolution: float  # an error that is typical of good control
    spread: float = 1.0  # the signal's deviation in a step test

    def with_spread(self, deviation: float) -> "Loop":
        low, high = self.limits
        return replace(self, spread=float(np.fmin(deviation, high - low)) + 1e-9)

    def first_clamps(self) -> tuple[float, float]:
        """Returns the numbers FLOOR and CEILING that leave a margin to each limit."""
        if self.setpoint is None:
            return 0.0, 0.0
        lowest, highest = self.setpoints
        low, high = self.limits
        floor = (low - lowest) / self.spread + MARGIN
        ceiling = (highest - high) / self.spread + MARGIN
        return np.fmax(floor, -MARGIN), np.fmax(ceiling, -MARGIN)

    def clamps(self, floor: np.ndarray, ceiling: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns FLOOR and CEILING into the signal's units. Up to 0, only a setpoint too near a limit is held."""
        lowest, highest = self.setpoints
        low, high = self.limits
        if self.setpoint is None:
            held = np.nanmean([low + self.spread, high - self.spread]) - ceiling * self.spread
            return held, held
        margin = MARGIN * self.spread
        free_floor = -_FREE if np.isnan(low) else min(lowest, low + margin)
        free_ceiling = _FREE if np.isnan(high) else max(highest, high - margin)
        return (
            np.where(floor > 0, lowest + floor * self.spread, free_floor),
            np.where(ceiling > 0, highest - ceiling * self.spread, free_ceiling),
        )


def loops_of(plant: Plant, limits: Limits) -> list[Loop]:
    """Returns the signals with setpoints, or where there are none, the measured signals with limits."""
    loops = []
    for name, sensor in plant.file.measured.items():
        low, high = np.array(limits.ends.get(name, (None, None)), float).tolist()
        reading = plant.observed.index(name)
        if sensor.setpoint:
            lowest, highest = sensor.setpoint
            resolution = max(0.05 * (highest - lowest), 3 * sensor.noise) or 0.01 * abs(highest) or 0.01
            setpoint = plant.observed.index(f"{name}_setpoint")
            loops.append(Loop(reading, setpoint, (lowest, highest), (low, high), resolution))
        elif name in limits.ends and not plant.tracked:
            resolution = 3 * sensor.noise or 0.01 * float(np.nanmax(np.abs([low, high]))) or 0.01
            loops.append(Loop(reading, None, (np.nan, np.nan), (low, high), resolution))
    return loops


def tunable(plant: Plant | None, limits: Limits) -> Plant:
    """Returns the plant, and refuses one on which the PID has no loop to close."""
    if not (plant and plant.file.actions and loops_of(plant, limits)):
        raise InputError(
            "pid needs a plant file with actions, and with setpoints or limits on measured signals; "
            "give any other controller as file.py:name"
        )
    return plant


def plant_memory(plant: Plant) -> Regulator:
    """Returns a regulator with no controller underneath, so that a policy has the whole range of each action."""
    loops = [(loop.reading, loop.setpoint, loop.resolution) for loop in loops_of(plant, NO_LIMITS)]
    fallback = np.array([action.fallback for action in plant.file.actions.values()], np.float32)

    def with_unit(name: str) -> str:
        return f"{name} ({plant.unit(name)})" if plant.unit(name) else name

    return Regulator(
        plant.spaces,
        None,
        actuators=plant.actuators,
        names=[[*map(with_unit, plant.observed)], [*map(with_unit, plant.file.actions)]],
        fallback=None if np.isnan(fallback).any() else fallback,
        loops=np.array(loops, np.float32).reshape(-1, 3).T,
    )


@dataclass(frozen=True)
class Pairing:
    """The loop that each action closes. A member holds the numbers of each action's loop, end to end."""

    base: Regulator
    loops: Sequence[Loop]
    responses: np.ndarray  # [actions]: the signal's final change for a unit of its action, or 0 for a spare action
    horizon: int

    @property
    def places(self) -> np.ndarray:
        """Where each number of each loop lies in a member, [actions, numbers]."""
        return np.arange(len(self.loops) * len(NUMBERS)).reshape(len(self.loops), -1)

    def first(self, has_limits: bool) -> Evolution:
        """Returns the distribution from which tuning starts. A setpoint is held in only for a limit's sake."""
        mean = np.zeros(self.places.shape)
        mean[:, GAIN] = np.log(4 / np.maximum(np.abs(self.responses), 1e-12))
        mean[:, INTEGRAL_TIME] = math.log(self.horizon / 8)
        mean[:, FILTER] = 1.5
        mean[:, [FLOOR, CEILING]] = [loop.first_clamps() for loop in self.loops]
        clamps = CLAMP_DEVIATION if has_limits else 1e-12
        return Evolution(mean.ravel(), np.tile([*DEVIATIONS, clamps, clamps], len(mean)))

    def population(self, members: np.ndarray) -> Regulator:
        """Returns a regulator that has a PID for each member."""
        pairs = [(loop.reading, loop.setpoint or loop.reading) for loop in self.loops]
        return replace(self.base, pairs=np.array(pairs).T, gains=self._gains(members))

    def regulator(self, member: np.ndarray) -> Regulator:
        """Returns one member's PID. Where a loop has no setpoint, a policy may well gain by holding another value."""
        takeover = 0.0 if self.loops[0].setpoint is None else TAKEOVER
        return replace(self.population(member[None]), gains=self._gains(member[None])[:, 0], takeover=takeover)

    def _gains(self, members: np.ndarray) -> np.ndarray:
        """Returns the gains as `policies.pid` has them, [rows of gains, members, actions]."""
        numbers = members[:, self.places].transpose(2, 0, 1).clip(-25, 25)
        low, high = np.asarray(self.base.actuators)[: actuators.RATE]
        gains = np.empty(numbers.shape, np.float32)
        gains[pid.P] = np.exp(numbers[GAIN]) * np.sign(self.responses)
        gains[pid.I] = gains[pid.P] / np.minimum(np.exp(numbers[INTEGRAL_TIME]), SLOWEST * self.horizon)
        gains[pid.D] = gains[pid.P] * np.exp(numbers[DERIVATIVE_TIME])
        gains[pid.BIAS] = low + (high - low) * expit(numbers[BIAS])
        gains[pid.SMOOTHING] = expit(numbers[SMOOTHING])
        gains[pid.FILTER] = expit(numbers[FILTER])
        for action, loop in enumerate(self.loops):
            floor, ceiling = numbers[[FLOOR, CEILING], :, action]
            gains[[pid.FLOOR, pid.CEILING], :, action] = loop.clamps(floor, ceiling)
        return gains


def in_words(base: Regulator, plant: Plant) -> list[str]:
    """Returns a line for each action's loop."""
    signals = [plant.observed[column] for column in np.asarray(base.pairs)[0]]
    loops = zip(plant.file.actions, signals, np.asarray(base.gains).T.tolist(), strict=True)
    return [f"PID: {action} {_loop_in_words(gains, signal, plant.file.step)}" for action, signal, gains in loops]


def _loop_in_words(gains: list[float], signal: str, step: float) -> str:
    if not gains[pid.P]:
        return f"stays at {gains[pid.BIAS]:.3g}"
    times = {  # in steps
        "Ti": gains[pid.P] / gains[pid.I],
        "Td": gains[pid.D] / gains[pid.P],
        "reading filter": 1 / gains[pid.FILTER] - 1,
        "derivative filter": 1 / gains[pid.SMOOTHING] - 1,
    }
    parts = [f"Kp {gains[pid.P]:.3g}"]
    parts += [f"{name} {figure(step * steps, 3)} s" for name, steps in times.items()]
    parts.append(f"starting at {gains[pid.BIAS]:.3g}")
    if gains[pid.FLOOR] >= gains[pid.CEILING]:
        parts.append(f"setpoint held at {gains[pid.CEILING]:.4g}")
    else:
        ends = {"above": gains[pid.FLOOR], "below": gains[pid.CEILING]}
        parts += [f"setpoint held {side} {end:.4g}" for side, end in ends.items() if abs(end) < _FREE / 2]
    return f"on {signal}: {', '.join(parts)}"

"""The loops that a plant's built-in PID may close, the numbers that tune them, and the tuned PID in words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hytq.config.limits import MARGIN, Limits
from hytq.evaluation.wording import figure
from hytq.plants.plant import Plant
from hytq.policies import actuators, pid
from hytq.policies.regulator import Regulator

# The numbers of each action's loop, on scales that suit a search. The first three are logarithms, with times in steps,
# and the next three logits. The last two say how far the setpoint is held in from each end of its range, in spreads.
GAIN, INTEGRAL_TIME, DERIVATIVE_TIME, BIAS, SMOOTHING, FILTER, FLOOR, CEILING = range(8)
SLOWEST = 4  # integral time, in horizons. A longer one may earn more in an episode, but leaves an offset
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

    def first_clamps(self) -> tuple[float, float]:
        """The numbers FLOOR and CEILING that leave a margin to each limit."""
        (lowest, highest), (low, high) = self.setpoints, self.limits
        if self.setpoint is None:
            return 0.0, 0.0
        floor = (low - lowest) / self.spread + MARGIN
        ceiling = (highest - high) / self.spread + MARGIN
        return np.fmax(floor, -MARGIN), np.fmax(ceiling, -MARGIN)

    def clamps(self, floor: np.ndarray, ceiling: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns FLOOR and CEILING into the signal's units. Up to 0, only a setpoint too near a limit is held."""
        (lowest, highest), (low, high) = self.setpoints, self.limits
        margin = MARGIN * self.spread
        if self.setpoint is None:
            held = np.nanmean([low + self.spread, high - self.spread]) - ceiling * self.spread
            return held, held
        free_floor = -_FREE if np.isnan(low) else min(lowest, low + margin)
        free_ceiling = _FREE if np.isnan(high) else max(highest, high - margin)
        return (
            np.where(floor > 0, lowest + floor * self.spread, free_floor),
            np.where(ceiling > 0, highest - ceiling * self.spread, free_ceiling),
        )


def loops_of(plant: Plant, limits: Limits) -> list[Loop]:
    """The signals with setpoints; or where there are none, the measured signals with limits."""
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


def plant_memory(plant: Plant) -> Regulator:
    """A regulator with no controller underneath, so that a policy has the whole range of each action."""
    loops = [(loop.reading, loop.setpoint, loop.resolution) for loop in loops_of(plant, Limits({}))]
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
    """The loop that each action closes, and the signal's final change for a unit of that action: 0 for a spare one."""

    base: Regulator
    loops: Sequence[Loop]
    responses: np.ndarray
    horizon: int

    def gains(self, points: np.ndarray) -> np.ndarray:
        """Turns points of the search, [points, actions × 8], into `policies.pid`'s gains, [8, points, actions]."""
        numbers = points.reshape(len(points), len(self.loops), -1).transpose(2, 0, 1).clip(-25, 25)
        low, high = np.asarray(self.base.actuators)[: actuators.RATE]
        gains = np.empty(numbers.shape, np.float32)
        gains[pid.P] = np.exp(numbers[GAIN]) * np.sign(self.responses)
        gains[pid.I] = gains[pid.P] / np.minimum(np.exp(numbers[INTEGRAL_TIME]), SLOWEST * self.horizon)
        gains[pid.D] = gains[pid.P] * np.exp(numbers[DERIVATIVE_TIME])
        gains[pid.BIAS] = low + (high - low) * expit(numbers[BIAS])
        gains[pid.SMOOTHING] = expit(numbers[SMOOTHING])
        gains[pid.FILTER] = expit(numbers[FILTER])
        for at, loop in enumerate(self.loops):
            gains[[pid.FLOOR, pid.CEILING], :, at] = loop.clamps(numbers[FLOOR, :, at], numbers[CEILING, :, at])
        return gains

    def regulator(self, point: np.ndarray) -> Regulator:
        pairs = [(loop.reading, loop.setpoint or loop.reading) for loop in self.loops]
        return replace(self.base, pairs=np.array(pairs).T, gains=self.gains(point[None])[:, 0])


def in_words(base: Regulator, plant: Plant) -> list[str]:
    """A line for each action's loop."""
    loops = zip(plant.file.actions, np.asarray(base.pairs)[0], np.asarray(base.gains).T.tolist(), strict=True)
    return [f"PID: {name} {_loop_in_words(gains, plant.observed[at], plant.file.step)}" for name, at, gains in loops]


def _loop_in_words(gains: list[float], signal: str, step: float) -> str:
    if not gains[pid.P]:
        return f"stays at {gains[pid.BIAS]:.3g}"
    steps = {
        "Ti": gains[pid.P] / gains[pid.I],
        "Td": gains[pid.D] / gains[pid.P],
        "reading filter": 1 / gains[pid.FILTER] - 1,
        "derivative filter": 1 / gains[pid.SMOOTHING] - 1,
    }
    parts = [f"Kp {gains[pid.P]:.3g}", *(f"{name} {figure(step * count, 3)} s" for name, count in steps.items())]
    parts.append(f"starting at {gains[pid.BIAS]:.3g}")
    floor, ceiling = gains[pid.FLOOR], gains[pid.CEILING]
    if floor >= ceiling:
        parts.append(f"setpoint held at {ceiling:.4g}")
    else:
        ends = {"above": floor, "below": ceiling}
        parts += [f"setpoint held {side} {end:.4g}" for side, end in ends.items() if abs(end) < _FREE / 2]
    return f"on {signal}: {', '.join(parts)}"

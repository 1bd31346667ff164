"""What a plant's working sensors can read, where its file does not say: all that the model can reach, and a margin.

The margins are wide. A true reading that is taken for a fault gives the fallback, which may then never let go.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from hytq.config.ranges import Ranges
from hytq.control import worst_case
from hytq.errors import RunError
from hytq.plants.plant import Plant
from hytq.policies import actuators, sensors
from hytq.policies.arrays import Array, Mask
from hytq.policies.policy import Context, Step
from hytq.policies.scripted import OpenLoop
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator

# Ways to hold actions at their bounds: the chance that each starts high, and the chance that it switches at a step.
PATTERNS = np.array([(0, 0), (1, 0), (0.5, 0), (0.5, 0), (0.5, 0.3), (0.5, 0.1), (0.5, 0.03), (0.5, 0.01)])
UNBOUNDED = 1e6  # times a signal's size: where one that never stops growing is taken to end
WEATHER = 8  # times a disturbance's size: its margin, since no model says how far it can go
COLDEST = {"°C": -100, "degC": -100, "°F": -148, "degF": -148, "K": 173}  # unless the model comes within 50 of that

Uncertain = Mapping[str, tuple[float, float]]


def sensor_table(simulator: Simulator, uncertain: Uncertain, horizon: int) -> np.ndarray:
    """Returns the table of `policies.sensors`, in which only the setpoints' trained ranges are known so far."""
    plant = cast(Plant, simulator.plant)
    table = np.full((5, len(plant.observed)), np.nan)
    table[sensors.NOISY] = 0
    disturbances = _disturbances(simulator, plant, uncertain)
    unusual = {name: (2 * low - high, 2 * high - low) for name, (low, high) in disturbances.items() if low < high}
    reach = _reach(simulator, plant, {**uncertain, **unusual}, horizon)

    for column, (name, sensor) in enumerate(plant.file.measured.items()):
        named = [end for end in (sensor.min, sensor.max, *(sensor.setpoint or ())) if end is not None]
        usual = sensors.extremes(np.array([*reach[0, :, column], *named]))
        valid = sensor.valid or _valid(usual, reach[1:, :, column], sensor.unit)
        table[sensors.VALID, column] = valid
        table[sensors.NOISY, column] = sensor.noise > 4 * np.spacing(np.float32(np.abs(usual).max()))
        if sensor.setpoint:
            ends = sensors.extremes(np.array([*valid, *sensor.setpoint]))
            table[: sensors.NOISY, plant.observed.index(f"{name}_setpoint")] = [*ends, *sensor.setpoint]
    for name in plant.shown:
        ends = np.array(disturbances[name])
        margin = WEATHER * sensors.size(ends) if ends.any() else sensors.LARGEST
        valid = plant.file.disturbances[name].valid or sensors.widened(ends, margin)
        table[sensors.VALID, plant.observed.index(name)] = valid
    return table.astype(np.float32)


def _disturbances(simulator: Simulator, plant: Plant, uncertain: Uncertain) -> dict[str, tuple[float, float]]:
    """Returns the range of each disturbance: in the file, in the flags, and in the log."""
    series = simulator.series
    ranges = {}
    for name in plant.file.disturbances:
        values = [*plant.drawn[name], *uncertain.get(name, ()), simulator.args.get(name, plant.drawn[name][0])]
        if series and name in series.names:
            values += [*sensors.extremes(np.vstack(series.runs)[:, series.names.index(name)])]
        ranges[name] = float(min(values)), float(max(values))
    return ranges


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _Watching(OpenLoop):
    """Notes the lowest and highest readings by the end of each stretch of `steps`, the start being the first."""

    steps: int
    reach: np.ndarray  # [stretches, 2, columns]

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        later = self.reach[math.ceil(context.h / self.steps) :]
        later[:, 0] = np.minimum(later[:, 0], columns.min(axis=0))
        later[:, 1] = np.maximum(later[:, 1], columns.max(axis=0))
        return super().step(memory, columns, mask, context)


def _reach(simulator: Simulator, plant: Plant, uncertain: Uncertain, horizon: int) -> np.ndarray:
    """Returns the extreme readings at the start, and by the end of one, two and three horizons: [4, 2, columns]."""
    rng = np.random.default_rng(0)
    steps = 3 * horizon + 1
    low, high = plant.actuators[: actuators.RATE]
    flips = rng.random((steps, len(PATTERNS), len(low))) < PATTERNS[:, 1:]
    flips[0] = rng.random(flips[0].shape) < PATTERNS[:, :1]
    actions = np.where(flips.cumsum(axis=0) % 2, high, low).swapaxes(0, 1)
    reach = np.tile([[np.inf], [-np.inf]], (4, 1, len(plant.observed)))
    policy = _Watching(plant.spaces, steps, actions, steps=horizon, reach=reach)

    count = 64 if plant.model.takes_arrays else 8
    points = Ranges(uncertain).points(worst_case.survey(len(uncertain), count, rng))
    with LocalRunner(Task(simulator, plant.spaces, steps, uncertain)) as runner:
        try:
            runner.play(policy, Scenarios(points, np.arange(count)).for_members(len(PATTERNS)), Options(tolerant=True))
        except RunError:  # an FMU that fails at an extreme does not say how far it would have gone
            reach[-1] = [[-sensors.LARGEST], [sensors.LARGEST]]
    return reach


def _valid(usual: np.ndarray, reach: np.ndarray, unit: str | None) -> np.ndarray:
    """Returns the valid range of a signal, from its usual one and its reach after each of three horizons, [3, 2]."""
    size = sensors.size(usual)
    earlier, latest = np.abs(np.diff(reach, axis=0))
    ratio = np.minimum(latest / np.maximum(earlier, 1e-30), 1)
    still_to_come = np.where(ratio < 0.9, latest * ratio / np.maximum(1 - ratio, 0.1), UNBOUNDED * size)
    reached = sensors.extremes(np.hstack([usual, reach[-1]]))
    ends = reached + np.where(latest > 0.01 * size + 0.01 * np.abs(reached), still_to_come, 0) * [-1, 1]
    valid = sensors.widened(ends, size) + np.abs(ends) * [-0.5, 0.5]
    if unit in COLDEST and reached[0] > COLDEST[unit] + 50:
        valid[0] = max(valid[0], COLDEST[unit])
    return valid.clip(-UNBOUNDED * size, UNBOUNDED * size)

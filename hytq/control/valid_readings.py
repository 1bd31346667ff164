"""What a plant's working sensors can read, where its file does not say: all that the model can reach, and a margin.

The margins are wide. A true reading that is taken for a fault gives the fallback, which may then never let go.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import cast

import numpy as np

from hytq.config.limits import Limits
from hytq.control import worst_case
from hytq.errors import RunError
from hytq.plants.plant import Plant
from hytq.policies import actuators, sensors
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family, FamilyBatch
from hytq.simulators.stepping.population import played

PATTERNS = 8  # of actions at their bounds: all low, all high, two mixed, and four that switch at random
UNBOUNDED = 1e6  # times a signal's size: where one that never stops growing is taken to end
WEATHER = 8  # times a disturbance's size: its margin, since no model says how far it can go
COLDEST = {"°C": -100, "degC": -100, "°F": -148, "degF": -148, "K": 173}  # unless the model comes within 50 of that


def sensor_table(simulator: Simulator, uncertain: Mapping[str, tuple[float, float]], horizon: int) -> np.ndarray:
    """Returns the table of `policies.sensors`, in which only the setpoints' trained ranges are known so far."""
    plant = cast(Plant, simulator.plant)
    table = np.full((5, len(plant.observed)), np.nan)
    table[sensors.NOISY] = 0
    disturbances = _disturbances(simulator, plant, uncertain)
    unusual = {name: (2 * low - high, 2 * high - low) for name, (low, high) in disturbances.items() if low < high}
    reach = _reach(Family(simulator, {**uncertain, **unusual}), plant, horizon)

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


def _disturbances(
    simulator: Simulator, plant: Plant, uncertain: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """The range of each disturbance: in the file, in the flags, and in the log."""
    series, ranges = simulator.series, {}
    for name in plant.file.disturbances:
        values = [*plant.drawn[name], *uncertain.get(name, ()), simulator.args.get(name, plant.drawn[name][0])]
        if series and name in series.names:
            values += [*sensors.extremes(np.vstack(series.runs)[:, series.names.index(name)])]
        ranges[name] = float(min(values)), float(max(values))
    return ranges


def _reach(family: Family, plant: Plant, horizon: int) -> np.ndarray:
    """The lowest and highest readings at the start, and by the end of one, two and three horizons: [4, 2, columns]."""
    rng = np.random.default_rng(0)
    low, high = plant.actuators[: actuators.RATE]
    switching = np.array([0, 0, 0, 0, 0.3, 0.1, 0.03, 0.01])[:, None]
    flips = rng.random((3 * horizon + 1, PATTERNS, len(low))) < switching
    flips[0] = rng.random(flips[0].shape) < np.array([0, 1, *[0.5] * (PATTERNS - 2)])[:, None]
    actions = np.where(flips.cumsum(axis=0) % 2, high, low)
    reach = np.tile([[np.inf], [-np.inf]], (4, 1, len(plant.observed)))

    def seating(patterns: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        steps = iter(range(len(actions)))

        def act(live: np.ndarray, columns: np.ndarray) -> np.ndarray:
            h = next(steps)
            later = reach[-(-h // horizon) :]
            np.minimum(later[:, 0], columns.min(axis=0), out=later[:, 0])
            np.maximum(later[:, 1], columns.max(axis=0), out=later[:, 1])
            return actions[h, patterns[live]]

        return act

    count = 64 if plant.model.takes_arrays else 8
    points = family.ranges.points(worst_case.survey(len(family.ranges.names), count, rng))
    with closing(FamilyBatch(family, plant.spaces, len(actions))) as plants:
        try:
            played(plants.batch, seating, PATTERNS, np.arange(count), family.each(points), len(actions), Limits({}))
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

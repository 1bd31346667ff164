"""Trying a family before training, to find the parameters that fail at their ends or that change nothing."""

from contextlib import closing

import numpy as np

from hytq.errors import InputError, describe
from hytq.notes import NoEffectNote, warning
from hytq.policies.scripted import idle
from hytq.processes import call_in_worker
from hytq.rollout.engine import play_on
from hytq.rollout.tickets import Exploration, Options
from hytq.scenarios import Scenarios
from hytq.simulators.batches import open_slots
from hytq.simulators.shifts.family import Family

_FRICTION = "; of two geoms that touch, MuJoCo takes the one of higher priority, or else the larger friction"
_TRIALS = ((1, 4), (8, 200))  # episodes and steps: most parameters show in the first


def check_family(family: Family, horizon: int, seconds: float = 60.0) -> list[str]:
    """Tries the ends and the middle of each range, and returns what the user should know.

    One call of the simulator may take `seconds`.
    """
    names = [name for name in family.ranges.names if not family.parameters.is_general(name)]
    if not names:
        return []
    return call_in_worker(lambda: [note for name in names for note in _notes_on(name, family, horizon)], seconds)


def _notes_on(name: str, family: Family, horizon: int) -> list[str]:
    ranges = family.ranges
    index = ranges.names.index(name)
    unit = np.full((3, len(ranges.names)), 0.5)
    unit[:, index] = 0, 0.5, 1
    points = np.unique(ranges.points(unit), axis=0)
    if len(points) == 1:
        return []
    for point in points[[0, -1]]:
        family.parameters.checked(ranges.settings(point))
    notes = []
    if ranges.whole[index]:
        low, high = ranges.ends[name]
        notes.append(f"{name} takes whole numbers only; for those between, write {name}={low}.0:{high}.0")
    if flat := _flat(family, points, horizon):
        span = f"from {points[flat[0], index]:g} to {points[flat[-1] + 1, index]:g}"
        text = f"{name} changes nothing {span}, in {_TRIALS[-1][0]} random episodes"
        notes.append(warning(text + _FRICTION if name.endswith(".friction") else text, NoEffectNote))
    return notes


def _flat(family: Family, points: np.ndarray, horizon: int) -> list[int]:
    """Returns which of the points give the same episodes as the next."""
    flat = [*range(len(points) - 1)]
    for episodes, steps in _TRIALS:
        needed = {*flat, *(index + 1 for index in flat)}
        traces = {index: _trace(family, points[index], episodes, horizon, steps) for index in needed}
        flat = [index for index in flat if traces[index] == traces[index + 1]]
    return flat


def _trace(family: Family, point: np.ndarray, episodes: int, horizon: int, steps: int) -> bytes:
    """Returns the rows of some episodes of uniform actions, as bytes."""
    simulator = family.at(point)
    spaces = family.parameters.spaces
    scenarios = Scenarios.nominal(episodes, np.random.default_rng(0))
    options = Options(steps=steps, rows=True)
    try:
        with closing(open_slots(simulator, spaces, horizon, lambda: None, 1)) as batch:
            result = play_on(batch, idle(spaces), scenarios, horizon, options, Exploration.of(episodes, uniform=1))
    except Exception as error:
        raise InputError(f"--uncertain: the simulator fails at {simulator.label}: {describe(error)}") from error
    return b"".join(array.tobytes() for array in result.recorded.arrays().values())

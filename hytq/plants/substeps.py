"""How finely an FMU is stepped. Many take one Euler step for each call, so the substep is halved until it settles."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hytq.errors import RunError

TRIAL_STEPS = 32
MOST_SUBSTEPS = 4096
END_ERROR = 5  # times the file's tolerance: the share of a signal's span by which it may be off at the end of a step
PEAK_ERROR = 50  # and by which its extremes within a step may be off
_LEAD_IN = 2 ** -np.arange(12, 0, -0.25)  # shares of the first substep


class Schedule(NamedTuple):
    per_step: int  # how many substeps a whole step has
    lead_in: bool = False  # whether the first is cut finer still, to show what follows a change of the inputs at once


class Trial(NamedTuple):
    """A run of fixed inputs, on which schedules are compared."""

    # Plays so many steps, or fewer if the FMU fails. It returns the measured signals at the end of each step, and
    # their lowest and highest values in it: [steps, 3, signals].
    play: Callable[[Schedule, int], np.ndarray]
    tolerance: float
    setpoints: np.ndarray  # the lowest and highest of each signal, or NaN: [2, signals]

    def errors(self, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        """Returns the differences, in tolerances of each signal's span.

        A span takes in the setpoints. It is that of the steps so far, so that a late blow-up hides no early error.
        """
        lowest = np.fmin(np.minimum.accumulate(fine[:, 1]), self.setpoints[0])
        highest = np.fmax(np.maximum.accumulate(fine[:, 2]), self.setpoints[1])
        spans = highest - lowest
        spans = np.maximum(spans, spans[len(spans) // 2]) + 1e-3 * np.abs(fine[:, 0]) + 1e-300
        return np.fmin(np.abs(coarse - fine) / spans[:, None], 1) / self.tolerance


@lru_cache(maxsize=4096)
def sizes(schedule: Schedule, step: float, seconds: float, quantum: float) -> tuple[float, ...]:
    """Returns the substeps for so many seconds of a step. Each is a multiple of `quantum`, unless that is 0."""
    count = max(1, math.ceil(schedule.per_step * seconds / step - 1e-9))
    edges = np.linspace(0, seconds, count + 1)
    if schedule.lead_in:
        edges = np.insert(edges, 1, edges[1] * _LEAD_IN)
    if quantum:
        return tuple((np.diff(np.unique(np.round(edges / quantum))) * quantum).tolist())
    return tuple(np.diff(edges).tolist())


def first_schedule(trial: Trial, may_lead_in: bool) -> Schedule:
    """Returns a schedule that has settled, and that misses no peak which a closer look at a few steps shows."""
    schedule = settle(trial, Schedule(1))
    closer = Schedule(max(schedule.per_step, 16), may_lead_in)
    coarse = trial.play(schedule, 8)
    fine = trial.play(closer, 8)
    if 0 < len(coarse) == len(fine) and trial.errors(coarse, fine)[:, 1:].max() > 2 * PEAK_ERROR:
        return settle(trial, closer)
    return schedule


def settle(trial: Trial, start: Schedule) -> Schedule:
    """Returns the first schedule, from `start` on, whose results hardly change when its substeps are halved."""
    schedule = start
    coarse = trial.play(schedule, TRIAL_STEPS)
    excess = 0.0
    while schedule.per_step <= max(MOST_SUBSTEPS, start.per_step):
        finer = schedule._replace(per_step=2 * schedule.per_step)
        fine = trial.play(finer, TRIAL_STEPS)
        if len(coarse) and not len(fine):  # the FMU takes no shorter step
            return schedule
        if shared := min(len(coarse), len(fine)):
            # Euler's error is twice the change. A tenth of the steps may differ more, as they do round an event.
            errors = 2 * np.quantile(trial.errors(coarse[:shared], fine[:shared]), 0.9, axis=0)
            excess = max(errors[0].max() / END_ERROR, errors[1:].max() / PEAK_ERROR)
            if excess <= 1 and len(fine) <= len(coarse) + 1:
                return schedule
        schedule = finer
        coarse = fine
    if not excess:  # it fails at once whatever the substep, which the episode itself will show
        return start
    raise RunError(
        f"its results do not settle: at {schedule.per_step // 2:,} substeps a step they are still {excess:.3g} times "
        "too far apart. In the plant file, raise tolerance, shorten step, or set substeps"
    )

"""A PID for each action, with a filtered derivative of the reading, and an integral that cannot wind up."""

from typing import Any

import numpy as np

# The rows of a table of gains, a column for each action. I and D are for one step. BIAS is the action at the start, and
# SMOOTHING how far the filter moves in a step. Setpoints are held between FLOOR and CEILING, to keep a limit.
P, I, D, BIAS, SMOOTHING, FLOOR, CEILING = range(7)  # noqa: E741


def step(gains: Any, bounds: np.ndarray, reading: Any, setpoint: Any, integral: Any, smooth: Any, xp: Any) -> tuple:
    """The action, and the next integral and filtered reading."""
    error = xp.minimum(xp.maximum(setpoint, gains[FLOOR]), gains[CEILING]) - reading
    slope = (reading - smooth) * gains[SMOOTHING]
    wanted = integral + gains[BIAS] + error * gains[P] - slope * gains[D]
    down, up = xp.minimum(bounds[0] - wanted, 0.0), xp.maximum(bounds[1] - wanted, 0.0)  # the room that is left
    added = xp.minimum(xp.maximum(error * gains[I], down), up)
    return xp.minimum(xp.maximum(wanted, bounds[0]), bounds[1]), integral + added, smooth + slope

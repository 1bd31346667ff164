"""The price of the limits: a multiplier with a proportional and an integral part (Stooke et al., 2020), in logs."""

import math

from hytq.runs.selection import BROKEN
from hytq.runs.stopping import Reports

FIRST, LEAST, MOST = 0.5, 0.02, 200.0  # in units of the rewards' deviation


def multiplier(history: Reports, risk: float) -> float:
    """For the next iteration. The reports are its whole state."""
    integral, error = math.log(FIRST), 0.0
    for broken in (report[BROKEN] for report in history if BROKEN in report):
        error = min(1.0, 2 * broken) if broken > risk / 2 else -0.3
        integral = min(max(integral + 0.5 * error, math.log(LEAST)), math.log(MOST))
    return math.exp(integral + 0.3 * error)

"""Finding the row at which a plant changed, from the errors of one fit to the whole log."""

from collections.abc import Sequence

import numpy as np

from hytq.calibration.scoring import Judgement
from hytq.calibration.segments import Segment

LEAST_ROWS = 100  # to either side of a change
CLEAR = 3.0  # times: how much smaller an error must become


def suspected_row(judgement: Judgement, spread: np.ndarray) -> int | None:
    """Returns the likeliest row of a change in the worst column, if a fit to each side may be much better.

    On each side, the errors are regressed on the replay and its slope, which stand for another offset, gain and lag.
    The row maximises the Gaussian likelihood, as in Quandt's test.
    """
    column = int((judgement.beyond_noise / spread)[:-1].argmax())
    errors, path = judgement.errors[:, column], judgement.paths[:, column]
    rows = np.flatnonzero(np.isfinite(errors))
    if not judgement.wrong[column] or len(rows) < 4 * LEAST_ROWS:
        return None
    level = path[rows] - path[rows].mean()
    table = np.column_stack([np.ones(len(rows)), level, np.gradient(level), errors[rows]])
    table /= np.sqrt(np.square(table).mean(axis=0)).clip(1e-300)
    sums = np.cumsum(table[:, :, None] * table[:, None, :], axis=0)
    counts = np.arange(LEAST_ROWS, len(rows) - LEAST_ROWS, 1 + len(rows) // 50_000)
    sides = np.array([sums[counts - 1], sums[-1] - sums[counts - 1]])  # [2, splits, 4, 4]
    lengths = sides[..., 0, 0]
    weights = np.linalg.solve(sides[..., :3, :3] + 1e-9 * np.eye(3), sides[..., :3, 3:])
    raw = sides[..., 3, 3] / lengths
    left = (raw - (weights * sides[..., :3, 3:]).sum(axis=(-2, -1)) / lengths).clip(1e-12)
    best = (lengths * np.log(left)).sum(axis=0).argmin()
    within_reach = min(left[:, best].max(), raw[:, best].min())
    return int(rows[counts[best]]) if raw[:, best].max() > CLEAR**2 * within_reach else None


def divided(runs: Sequence[Segment], row: int, lag: int) -> tuple[list[Segment], list[Segment]]:
    """Returns the runs before that row of the log and those from it on. A change may take `lag` rows to show."""
    end = row - min(lag, row // 2)
    earlier = [run.first(end - run.row) for run in runs if run.row < end]
    later = [run.part(max(0, row - run.row), len(run)) for run in runs if run.row + len(run) > row]
    return earlier, later

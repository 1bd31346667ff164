"""Finding the row at which a plant changed, from the errors of one fit to the whole log."""

import numpy as np

from hytq.calibration.dynamics import memory
from hytq.calibration.findings import Findings
from hytq.calibration.residuals import rms
from hytq.calibration.segments import Segments, held_out, longest

LEAST_ROWS = 100  # to either side of a change
CLEAR = 3.0  # times: how much smaller an error must become


def suspected_row(findings: Findings) -> int | None:
    """Returns the likeliest row of a change in the worst column, if a fit to each side may be much better.

    On each side, the errors are regressed on the replay and its slope, which stand for another offset, gain and lag.
    The row maximises the Gaussian likelihood, as in Quandt's test.
    """
    score = findings.after
    column = findings.excess.argmax()
    rows = np.flatnonzero(np.isfinite(score.errors[:, column]))
    if not score.wrong[column] or len(rows) < 4 * LEAST_ROWS:
        return None
    path = score.paths[rows, column]
    table = np.column_stack([np.ones(len(rows)), path - path.mean(), np.gradient(path), score.errors[rows, column]])
    table /= rms(table).clip(1e-300)
    sums = np.cumsum(table[:, :, None] * table[:, None, :], axis=0)
    splits = np.arange(LEAST_ROWS, len(rows) - LEAST_ROWS, 1 + len(rows) // 50_000)
    sides = np.array([sums[splits - 1], sums[-1] - sums[splits - 1]])  # [2, splits, 4, 4]
    lengths = sides[..., 0, 0]
    weights = np.linalg.solve(sides[..., :3, :3] + 1e-9 * np.eye(3), sides[..., :3, 3:])
    variances = sides[..., 3, 3] / lengths
    unexplained = (variances - (weights * sides[..., :3, 3:]).sum(axis=(-2, -1)) / lengths).clip(1e-12)
    best = (lengths * np.log(unexplained)).sum(axis=0).argmin()
    within_reach = min(unexplained[:, best].max(), variances[:, best].min())
    return int(rows[splits[best]]) if variances[:, best].max() > CLEAR**2 * within_reach else None


def divided(findings: Findings, row: int) -> tuple[Segments, Segments]:
    """Returns the runs before that row and those from it on, without the rows in which a change may not yet show."""
    run = longest(findings.runs)
    lag = memory(findings.fit.predictor, findings.fit.guess.settings(run.run), run).steps or LEAST_ROWS
    end = row - min(lag, row // 2)
    earlier = [run.first(end - run.row) for run in findings.runs if run.row < end]
    later = [run.part(max(0, row - run.row), len(run)) for run in findings.runs if run.row + len(run) > row]
    return held_out(earlier), held_out(later)


def moved(earlier: Findings, later: Findings) -> list[str]:
    """Returns the parameters that clearly differ between two periods."""
    then = earlier.fit.estimates
    now = later.fit.estimates
    shared = [name for name in now if name in then]
    return [name for name in shared if then[name].rules_out(now[name].value) and now[name].rules_out(then[name].value)]


def is_clear(whole: Findings, earlier: Findings, later: Findings) -> bool:
    """Returns whether a parameter has moved, and a fit to each side leaves a much smaller error than one to both."""
    column = whole.excess.argmax()
    with_one_fit = max(rms(side)[column] for side in np.split(whole.after.errors, [later.runs[0].row]))
    with_two = max(earlier.after.overall[column], later.after.overall[column])
    return with_one_fit > CLEAR * with_two and any(name not in later.tried for name in moved(earlier, later))

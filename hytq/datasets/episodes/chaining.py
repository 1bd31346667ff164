"""Logs that store next observations, which show whether each row follows the one before."""

import numpy as np

from hytq.datasets.messages import counted
from hytq.datasets.options import OBSERVATIONS
from hytq.datasets.rows import Nested, Rows, flat, leaves

# Only the first values of each part of an observation are compared, which keeps wide logs quick.
_TO_SEE_A_JUMP = 8
_TO_FIND_A_ROW = 64


def jumps(rows: Rows) -> np.ndarray:
    """Marks the rows within an episode whose next observation is not the observation of the following row."""
    if "next_observation" not in rows:
        return np.zeros(len(rows), bool)
    seen = _signatures(rows["observation"], _TO_SEE_A_JUMP)
    successors = _signatures(rows["next_observation"], _TO_SEE_A_JUMP)
    if seen.shape != successors.shape:  # it is refused later, with its shape
        return np.zeros(len(rows), bool)
    # A NaN is a bad cell, which is dealt with elsewhere.
    misses = np.append(np.abs(successors[:-1] - seen[1:]).max(axis=1), 0)
    inner = _inner(rows)
    jumped = (misses > 0) & inner
    if are_most(rows, jumped):  # the two may have been rounded in different ways
        usual_move = np.nanmedian(np.abs(successors - seen).max(axis=1))
        if np.nanmedian(misses[inner]) < usual_move / 4:
            return (misses > usual_move) & inner
    return jumped


def is_shuffled(rows: Rows) -> bool:
    """Says whether most rows do not follow the one before, in a log that has no steps or times to order them by."""
    return "step" not in rows and not rows.clock and are_most(rows, jumps(rows))


def are_most(rows: Rows, marks: np.ndarray) -> bool:
    """Says whether over half of the rows that end no episode are marked."""
    return 2 * marks.sum() > _inner(rows).sum()


def _inner(rows: Rows) -> np.ndarray:
    return ~(rows.flagged() | rows.last_of_episodes())


def in_episodes(rows: Rows) -> Rows | None:
    """Orders shuffled rows so that each starts where the one before ended, or returns None if they make no episodes.

    That fails if the rows are only a sample of their episodes, or if the same observations occur many times.
    """
    both = np.concatenate([_signatures(rows[name], _TO_FIND_A_ROW) for name in OBSERVATIONS])
    _, states = np.unique(both.view(f"V{both[0].nbytes}"), return_inverse=True)
    sources, targets = states.reshape(2, -1)
    goes_on = ~rows.flagged()
    departures = np.bincount(sources, minlength=len(both))
    arrivals = np.bincount(targets[goes_on], minlength=len(both))
    linked = goes_on & (departures[targets] == 1) & (arrivals[targets] == 1)
    if (goes_on & ~linked).sum() > max((~goes_on).sum(), len(rows) / 20):
        return None

    row_from = np.zeros(len(both), int)
    row_from[sources] = np.arange(len(rows))
    following = np.where(linked, row_from[targets], -1).tolist()
    order = []
    for row in np.setdiff1d(np.arange(len(rows)), following).tolist():
        while row >= 0:
            order.append(row)
            row = following[row]
    if len(order) < len(rows):  # some go round in a circle
        return None
    rows.note(f"its {counted(len(rows), 'row')} were out of order, and are joined into episodes by their observations")
    return rows.take(np.array(order))


def _signatures(observations: Nested, count: int) -> np.ndarray:
    """Returns the first values of each part side by side, as float32 [rows, values]."""
    return np.hstack([flat(part)[:, :count] for part in leaves(observations)], dtype=np.float32, casting="unsafe")

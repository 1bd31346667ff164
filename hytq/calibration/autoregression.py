"""Models of a replay's errors: what their own past predicts of them, and what the actions add to that.

Errors are [rows, outcomes], and NaN where nothing counts. `places` gives each row's step since its replay was last
started from the log, and no error is predicted from one before that.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import fdtrc

MOST_ORDER = 24
MOST_ROWS = 20_000  # on which an autoregression is fitted
LAGS = (0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 63)  # the edges of the spans over which past actions are averaged
HORIZONS = (1, 2, 4, 8, 16, 32, 64)  # readings
LEVEL = 0.001


def _readings(column: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows that count, and how many such rows come before each in its replay."""
    rows = np.flatnonzero(np.isfinite(column))
    replays = np.cumsum(places == 0)[rows]
    return rows, np.arange(len(rows)) - replays.searchsorted(replays)


def _order(ages: np.ndarray) -> int:
    return int(min(MOST_ORDER, len(ages) // 15, np.median(ages) // 2)) if len(ages) else 0


def _past(values: np.ndarray, ages: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Returns [values, lags], with 0 for what lies before a replay's start."""
    return np.where(lags <= ages[:, None], values[(np.arange(len(values))[:, None] - lags).clip(0)], 0)


def _regressed(causes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the residuals and the weights."""
    stride = 1 + len(values) // MOST_ROWS
    weights = np.linalg.lstsq(causes[::stride], values[::stride], rcond=1e-9)[0]
    return values - causes @ weights, weights


def innovations(errors: np.ndarray, places: np.ndarray, ahead: int = 1) -> np.ndarray:
    """Returns what is left of each error after its best linear prediction from `ahead` readings before.

    Least squares on these is the prediction-error method, which feedback in the log does not bias (Ljung, 1999). The
    first readings of a replay serve only to predict the others.
    """
    left = np.full_like(errors, np.nan)
    for at, column in enumerate(errors.T):
        rows, ages = _readings(column, places)
        order = _order(ages)
        past = _past(column[rows], ages, ahead + np.arange(order))
        kept = ages >= order + ahead - 1
        left[rows[kept], at] = _regressed(past[kept], column[rows[kept]])[0]
    return left


def whitener(errors: np.ndarray, places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Returns the innovations of other errors of the same rows, to first order round these. Replays start with none.

    This is Kaufman's variable projection. A filter fitted anew would bend the slopes along a weak direction.
    """
    models = []
    for column in errors.T:
        rows, ages = _readings(column, places)
        lags = 1 + np.arange(_order(ages))
        past = _past(column[rows], ages, lags)
        models.append((rows, ages, lags, past, _regressed(past, column[rows])[1]))

    def whitened(errors: np.ndarray, places: np.ndarray) -> np.ndarray:
        left = errors.copy()
        for column, (rows, ages, lags, past, weights) in zip(left.T, models, strict=True):
            column[rows] = _regressed(past, column[rows] - _past(column[rows], ages, lags) @ weights)[0]
        return left

    return whitened


def detrended(errors: np.ndarray, places: np.ndarray, slope: bool = True) -> np.ndarray:
    """Takes out each replay's offset and `slope`, which is all that a wrong start leaves in an integrating plant."""
    replays = np.cumsum(places == 0) - 1
    starts = np.flatnonzero(places == 0)

    def mean(values: np.ndarray) -> np.ndarray:
        counts = np.add.reduceat(np.isfinite(values), starts, dtype=int)
        return (np.add.reduceat(np.nan_to_num(values), starts) / counts.clip(1))[replays]

    errors = errors - mean(errors)
    if not slope:
        return errors
    times = places[:, None] + 0 * errors
    times -= mean(times)
    return errors - times * mean(times * errors) / mean(times**2).clip(1e-9)


class Influence(NamedTuple):
    """What the recent actions tell of later values, beyond what their own past does.

    Both fields are 0 unless Granger's test finds it at the significance `LEVEL`.
    """

    sizes: np.ndarray  # [HORIZONS, outcomes]: the root mean square of what they add to a prediction so far ahead
    shares: np.ndarray  # [outcomes]: of the variance that the values' own past leaves, one step ahead


def influence(values: np.ndarray, places: np.ndarray, actions: np.ndarray) -> Influence:
    """`actions` are [rows, actions]. Before a replay's start they count as its first ones."""
    result = Influence(np.zeros((len(HORIZONS), values.shape[1])), np.zeros(values.shape[1]))
    causes = _recent((actions - actions.mean(axis=0)) / actions.std(axis=0).clip(1e-12), places)
    for at, column in enumerate(values.T):
        rows, ages = _readings(column, places)
        order = _order(ages)
        kept = ages >= order
        count = int(kept.sum())
        added = causes[rows[kept], : count // 5]
        if not (added.size and np.ptp(column[rows]) > 0):
            continue
        scale = column[rows].std()
        readings = column[rows] / scale
        past = np.column_stack([_past(readings, ages, 1 + np.arange(order)), np.ones(len(rows))])[kept]
        alone, weights = _regressed(past, readings[kept])
        together, _ = _regressed(np.hstack([past, added]), readings[kept])
        terms, freedom = added.shape[1], count - order - 1 - added.shape[1]
        noise = max(together @ together / freedom, 1e-30)
        explained = np.square(alone - together).sum()
        if fdtrc(terms, freedom, explained / terms / noise) < LEVEL:
            real = 1 - terms * noise / explained  # the rest is chance
            result.shares[at] = real * explained / (alone @ alone)
            echo = lfilter([1], [1, *-weights[:order]], np.eye(HORIZONS[-1])[0])
            for row, steps in enumerate(HORIZONS):
                result.sizes[row, at] = scale * np.sqrt(real) * np.convolve(alone - together, echo[:steps]).std()
    return result


def _recent(actions: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the mean of each action over each span of `LAGS`, nearest first."""
    rows = np.arange(len(actions))
    spans = itertools.pairwise(LAGS)
    return np.hstack([np.mean([actions[rows - places.clip(0, lag)] for lag in range(*span)], axis=0) for span in spans])

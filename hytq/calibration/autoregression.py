"""Models of a replay's errors: what their own past predicts of them, and what the actions add to that.

Errors are [rows, outcomes], and NaN where nothing counts. `places` gives each row's step since its replay was last
started from the log, and no error is predicted from one before that.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import inv, toeplitz
from scipy.special import fdtrc

MOST_ORDER = 24
MOST_ROWS = 20_000  # on which an autoregression is fitted
LAGS = (0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 63)  # the edges of the spans over which past actions are averaged
HORIZONS = (1, 2, 4, 8, 16, 32, 64)  # readings
SIGNIFICANCE = 0.001

Filter = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from errors and places, to what is left of the errors


class Series:
    """The rows in which one outcome counts, and the order of an autoregression that they can bear."""

    def __init__(self, column: np.ndarray, places: np.ndarray) -> None:
        self.rows = np.flatnonzero(np.isfinite(column))
        self.values = column[self.rows]
        replays = np.cumsum(places == 0)[self.rows]
        self.ages = np.arange(len(replays)) - replays.searchsorted(replays)  # the readings before each in its replay
        self.order = int(min(MOST_ORDER, len(replays) // 15, np.median(self.ages) // 2)) if len(replays) else 0

    def past(self, values: np.ndarray, ahead: int = 1) -> np.ndarray:
        """Returns [readings, order]: the values from `ahead` readings before, and earlier. 0 lies before a replay."""
        lags = ahead + np.arange(self.order)
        earlier = np.arange(len(values))[:, None] - lags
        return np.where(lags <= self.ages[:, None], values[earlier.clip(0)], 0)


def _weights(causes: np.ndarray, values: np.ndarray) -> np.ndarray:
    stride = 1 + len(values) // MOST_ROWS
    return np.linalg.lstsq(causes[::stride], values[::stride], rcond=1e-9)[0]


def _unexplained(causes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - causes @ _weights(causes, values)


def innovations(errors: np.ndarray, places: np.ndarray, ahead: int = 1) -> np.ndarray:
    """Returns what is left of each error after its best linear prediction from `ahead` readings before.

    Least squares on these is the prediction-error method, which feedback in the log does not bias (Ljung, 1999). The
    first readings of a replay serve only to predict the others.
    """
    result = np.full_like(errors, np.nan)
    for at, column in enumerate(errors.T):
        series = Series(column, places)
        kept = series.ages >= series.order + ahead - 1
        result[series.rows[kept], at] = _unexplained(series.past(series.values, ahead)[kept], series.values[kept])
    return result


def whitener(errors: np.ndarray, places: np.ndarray) -> Filter:
    """Returns a filter that gives the innovations of other errors of the same rows, to first order round these.

    This is Kaufman's variable projection. A filter fitted anew would bend the slopes along a weak direction.
    """
    models = []
    for column in errors.T:
        series = Series(column, places)
        past = series.past(series.values)
        models.append((series, past, _weights(past, series.values)))

    def whitened(errors: np.ndarray, places: np.ndarray) -> np.ndarray:
        result = errors.copy()
        for column, (series, past, weights) in zip(result.T, models, strict=True):
            values = column[series.rows]
            column[series.rows] = _unexplained(past, values - series.past(values) @ weights)
        return result

    return whitened


def centred(errors: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Takes out each replay's offset."""
    return errors - _replay_means(errors, places)


def detrended(errors: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Takes out each replay's offset and slope, which is all that a wrong start leaves in an integrating plant."""
    errors = centred(errors, places)
    times = centred(np.where(np.isnan(errors), np.nan, places[:, None]), places)
    return errors - times * _replay_means(times * errors, places) / _replay_means(times**2, places).clip(1e-9)


def _replay_means(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero(places == 0)
    counts = np.add.reduceat(np.isfinite(values), starts, dtype=int)
    return (np.add.reduceat(np.nan_to_num(values), starts) / counts.clip(1))[np.cumsum(places == 0) - 1]


class Influence(NamedTuple):
    """What the recent actions tell of later values, beyond what their own past does.

    Both fields are 0 unless Granger's test finds it significant.
    """

    sizes: np.ndarray  # [HORIZONS, outcomes]: the root mean square of what they add to a prediction so far ahead
    shares: np.ndarray  # [outcomes]: of the variance that the values' own past leaves, one step ahead


def influence(values: np.ndarray, places: np.ndarray, actions: np.ndarray) -> Influence:
    """Tests each outcome. `actions` are [rows, actions], and before a replay's start they count as its first ones."""
    result = Influence(np.zeros((len(HORIZONS), values.shape[1])), np.zeros(values.shape[1]))
    recent = _recent((actions - actions.mean(axis=0)) / actions.std(axis=0).clip(1e-12), places)
    for at, column in enumerate(values.T):
        series = Series(column, places)
        kept = series.ages >= series.order
        causes = recent[series.rows[kept], : kept.sum() // 5]
        if not (causes.size and np.ptp(series.values)):
            continue
        scale = series.values.std()
        readings = series.values[kept] / scale
        past = np.column_stack([series.past(series.values)[kept] / scale, np.ones(len(readings))])
        weights = _weights(past, readings)
        alone = readings - past @ weights
        together = _unexplained(np.hstack([past, causes]), readings)
        added = alone - together

        count, terms = causes.shape
        freedom = count - len(weights) - terms
        ratio = added @ added / terms / max(together @ together / freedom, 1e-30)
        if fdtrc(terms, freedom, ratio) < SIGNIFICANCE:
            beyond_chance = 1 - 1 / ratio
            result.shares[at] = beyond_chance * (added @ added) / (alone @ alone)
            polynomial = np.pad([1, *-weights[:-1]], (0, HORIZONS[-1]))
            impulse_response = inv(np.triu(toeplitz(polynomial)))[0]
            deviations = [np.convolve(added, impulse_response[:steps]).std() for steps in HORIZONS]
            result.sizes[:, at] = scale * np.sqrt(beyond_chance) * np.array(deviations)
    return result


def _recent(actions: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the mean of each action over each span of `LAGS`, nearest first."""
    rows = np.arange(len(actions))
    spans = itertools.pairwise(LAGS)
    return np.hstack([np.mean([actions[rows - places.clip(0, lag)] for lag in range(*span)], axis=0) for span in spans])

"""How the columns of a log are compared with those of a replay.

The *columns* are those of the observation, and last the reward. What is compared are *outcomes*: the same, but with
each discrete column one-hot, so that the mean of several replays gives its probabilities.
"""

import numpy as np

from hytq.calibration.residuals import rms
from hytq.calibration.segments import Segments, is_skipped, readings_of

ROUNDING = 1e-3  # of a column's spread: replays that are closer than this are the same


class Columns:
    def __init__(self, runs: Segments) -> None:
        spaces = runs[0].spaces
        sizes = np.append(spaces.sizes, 0)
        self.is_discrete = sizes > 0
        self.is_sensor = np.append(spaces.sizes == 0, False)  # a continuous part of the observation
        self.is_logged = np.isfinite(np.vstack([run.columns for run in runs])).any(axis=0)
        self.is_reading = np.append(self.is_logged[:-1], False)
        self.is_measured = self.is_logged & self.is_sensor

        # The spread is the column's deviation, or about 1 if it is discrete, constant or missing.
        values = np.ma.masked_invalid(readings_of(runs))
        deviations = values.std(axis=0).filled(0)
        largest = np.abs(values).max(axis=0).filled(0)
        varies = (deviations > 1e-6 * largest) & ~self.is_discrete
        self.spread = np.where(varies, deviations, np.maximum(1, largest / 100))

        self.source = np.repeat(np.arange(len(sizes)), sizes.clip(1))  # the column that each outcome comes from
        self._firsts = self.source.searchsorted(np.arange(len(sizes)))  # the first outcome of each column
        self._is_level = self.is_discrete[self.source]
        self._levels = np.arange(len(self.source)) + (np.append(spaces.starts, 0) - self._firsts)[self.source]

    def outcomes(self, columns: np.ndarray) -> np.ndarray:
        values = columns[..., self.source]
        return np.where(self._is_level & np.isfinite(values), values == self._levels, values)

    def targets(self, segments: Segments) -> np.ndarray:
        """Returns the outcomes that a replay should give, [rows, outcomes]. They are NaN where nothing counts."""
        return np.where(is_skipped(segments)[:, None], np.nan, self.outcomes(readings_of(segments)))

    def relative(self, outcomes: np.ndarray) -> np.ndarray:
        """Returns the readings as shares of their spread. The reward becomes NaN, so that it counts for nothing."""
        return outcomes / np.where(self.is_reading, self.spread, np.nan)[self.source]

    def means(self, outcomes: np.ndarray) -> np.ndarray:
        """Turns outcomes into columns, in which a discrete one has its mean."""
        return np.add.reduceat(outcomes * np.where(self._is_level, self._levels, 1), self._firsts, axis=-1)

    def pooled(self, errors: np.ndarray) -> np.ndarray:
        """Turns the errors of outcomes into those of columns, in which a discrete one has their norm."""
        norms = np.sqrt(np.add.reduceat(np.square(errors), self._firsts, axis=-1))
        return np.where(self.is_discrete, norms, errors[..., self._firsts])

    def rms(self, errors: np.ndarray, trimmed: bool = False) -> np.ndarray:
        """Returns the root mean square of each column, from errors [..., rows, outcomes]."""
        return rms(self.pooled(errors), trimmed)

    def any_of(self, flags: np.ndarray) -> np.ndarray:
        """Returns which columns have an outcome that is flagged."""
        return np.logical_or.reduceat(flags, self._firsts)

    def distance(self, path: np.ndarray, other: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Returns how far apart two replays are at each step, as a share of the spread of the furthest column."""
        return (np.abs(path - other) / self.spread)[..., among].max(axis=-1, initial=0)

    def differ(self, path: np.ndarray, other: np.ndarray, among: np.ndarray | None = None) -> bool:
        """Returns whether two replays differ by more than rounding, by default in the readings."""
        return bool((self.distance(path, other, self.is_reading if among is None else among) > ROUNDING).any())

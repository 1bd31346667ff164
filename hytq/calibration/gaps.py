"""How far predictions are from a log, column by column, and whether that is more than chance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hytq.calibration.evidence import Evidence, Prediction, paired

TOLERANCE = 0.01  # of the log's spread: a smaller gap is no disagreement
GLITCHES = 0.01  # the share of rows that may be plain wrong, as a stuck sensor's are
FLIPS = 4000
MAX_GROUPS = 32  # of segments, whose signs are flipped together


@dataclass(frozen=True)
class Gaps:
    """Each array has an entry for each column and last for the reward, in units of the log's spread."""

    evidence: Evidence
    prediction: Prediction
    spread: np.ndarray
    exact: bool  # the predictions are the simulator's own, not a regression's

    @cached_property
    def _errors(self) -> np.ndarray:
        return self.evidence.errors(self.prediction.means) / np.repeat(self.spread, self.evidence.widths)

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.evidence.by_column(paired(self._errors, self._errors))

    @cached_property
    def _variances(self) -> np.ndarray:
        variances = self.evidence.by_column(self.prediction.variances.mean(axis=0)) + self._rounding()
        variances[:, -1] *= self.evidence.has_rewards
        return variances / self.spread**2

    def _rounding(self) -> np.ndarray:
        """The variance that comes of saving a column with fewer decimals than the simulator gives."""
        rows, ends = self.evidence, np.cumsum(self.evidence.widths) - 1
        logged = np.column_stack([rows.successors, rows.rewards])
        predicted = logged - rows.errors(self.prediction.means[0])[:, ends]
        variances = np.zeros(len(ends))
        for grain in 10.0 ** np.arange(-4, 1):
            off = [
                np.abs(values / grain - np.round(values / grain)).max(axis=0) > 0.02 for values in (logged, predicted)
            ]
            variances[~off[0] & off[1] & (rows.widths == 1) & (np.ptp(logged, axis=0) > 2.5 * grain)] = grain**2 / 6
        return variances

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self.prediction.weights @ values / max(self.prediction.weights.sum(), 1e-9)

    @property
    def size(self) -> np.ndarray:
        """The root mean square of the log's distance from the simulator's mean outcome."""
        return np.sqrt(self._mean(self._squares).clip(0))

    @property
    def noise(self) -> np.ndarray:
        """What `size` would be for a log of the simulator itself."""
        return np.sqrt(self._mean(self._variances))

    @property
    def persistence(self) -> np.ndarray:
        """The correlation of a row's error with the next one's."""
        errors = self._errors.mean(axis=0) * self.prediction.weights[:, None]
        products = errors[1:] * errors[:-1] * (np.diff(self.evidence.segments) == 0)[:, None]
        return self.evidence.by_column(products.sum(axis=0)) / (
            self.evidence.by_column((errors**2).sum(axis=0)) + 1e-12
        )

    @property
    def late(self) -> np.ndarray:
        """The share of the errors that the action of the step before explains."""
        rows, errors = self.evidence, self._errors.mean(axis=0)[1:]
        earlier = _standardised(rows.points()[:-1, rows.spaces.num_inputs :])
        explained = earlier @ np.linalg.lstsq(earlier, errors, rcond=None)[0]
        return rows.by_column(explained.var(axis=0)) / (rows.by_column(errors.var(axis=0)) + 1e-12)

    @cached_property
    def _groups(self) -> np.ndarray:
        firsts = self.evidence.firsts
        return firsts[:: -(-len(firsts) // MAX_GROUPS)]

    def in_words(self, column: int, name: str) -> str:
        size, noise = self.size[column], self.noise[column]
        if 0.8 * noise < size < 1.2 * noise:
            return f"the errors in {name} are about as large as noise would leave, but they lean one way"
        return f"a step of {name} is off by {size:.0%} of its spread, where noise would leave {noise:.0%}"

    def differs_from(self, other: Prediction) -> np.ndarray:
        """Where another prediction is not the same, and is closer to the log."""
        theirs = replace(self, prediction=other)
        apart = self._errors - theirs._errors.mean(axis=0)
        return (self._mean(self.evidence.by_column(paired(apart, apart))) > TOLERANCE**2) & (theirs.size < self.size)

    def disagreeing(self, significance: float) -> np.ndarray:
        return self.biased(significance) | self._scattered(significance)

    def biased(self, significance: float, least: float = TOLERANCE) -> np.ndarray:
        """Where the errors follow the observation or the action. `significance` covers all columns."""
        rows, roots = self.evidence, np.sqrt(self.prediction.weights)[:, None]
        axes, sizes, _ = np.linalg.svd(_standardised(rows.points()) * roots, full_matrices=False)
        axes = axes[:, sizes > 1e-3 * sizes[0]][:, : max(len(rows) // 10, 2)]
        errors = self._errors.mean(axis=0) * roots
        parts = np.array(
            [a.T @ e for a, e in zip(*(np.split(x, self._groups[1:]) for x in (axes, errors)), strict=True)]
        )
        overlaps = rows.by_column(np.einsum("afo,bfo->abo", parts, parts))
        own = np.einsum("aac->c", overlaps)
        explained = (overlaps.sum(axis=(0, 1)) - own) / max(self.prediction.weights.sum(), 1e-9)
        signs = _signs(len(parts))
        crossed = (signs[:, :, None] * signs[:, None]).reshape(len(signs), -1) @ overlaps.reshape(-1, len(own)) - own
        allowance = 0 if self.exact else 0.1 * self.noise**2  # the regression's errors follow the observation too
        return _rare(crossed, significance) & (explained > least**2 + allowance)

    def _scattered(self, significance: float) -> np.ndarray:
        """Where the errors are clearly larger, or smaller, than the simulator's own noise."""
        excess = (self._squares - self._variances) * self.prediction.weights[:, None]
        rare = _rare(np.abs(_signs(len(self._groups)) @ np.add.reduceat(excess, self._groups)), significance)
        size, noise, factor = self.size**2, self.noise**2, 2 if self.exact else 4
        usual = self._mean(self._squares * (self._squares <= np.quantile(self._squares, 1 - GLITCHES, axis=0)))
        larger, smaller = usual > factor * noise + TOLERANCE**2, self.exact & (noise > 4 * size + TOLERANCE**2)
        # With no noise at all there is no randomness to allow for, so a fault may show in a few segments only.
        certain = self.exact & ~self.prediction.variances.any()
        return (rare & (larger | smaller)) | (certain & larger)


def _standardised(points: np.ndarray) -> np.ndarray:
    deviations = points.std(axis=0)
    return np.column_stack([np.ones(len(points)), (points - points.mean(0)) / np.where(deviations > 0, deviations, 1)])


def _signs(count: int) -> np.ndarray:
    """If the simulator is right, a segment's errors were as likely with the other sign. The first row is the log's."""
    if 2 ** (count - 1) <= FLIPS:
        return 1 - 2 * (np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1)
    return np.vstack([np.ones(count), np.random.default_rng(0).choice([-1, 1], (FLIPS, count))])


def _rare(statistics: np.ndarray, significance: float) -> np.ndarray:
    """For each column, whether its first statistic is beyond what the largest of any column reaches by chance."""
    scores = statistics / (np.sqrt((statistics**2).mean(axis=0)) + 1e-300)
    return (scores.max(axis=1)[:, None] >= scores[0] - 1e-9).mean(axis=0) <= significance

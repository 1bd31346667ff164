"""Replaying every row of a log, and judging its errors against those that noise alone would leave."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hytq.calibration.fitting import Fit
from hytq.calibration.prediction import Guesses, Predictor
from hytq.calibration.residuals import TOLERANCE, rms
from hytq.calibration.schemes import LONG, Scheme
from hytq.calibration.segments import Segments, is_held_out, is_skipped, log_rows, sample, total_steps

MOST_VALUES = 1 << 21  # of the outcomes that one guess is replayed for at once
SAMPLED_ROWS = 8000  # on which noise is measured
STRETCH = 500  # rows, in each of which the error is judged too


class Noise(NamedTuple):
    """The error that noise alone would leave in each column."""

    simulated: np.ndarray  # in a log of the simulator itself
    usual: np.ndarray  # that, or the noise of the log's sensor if it is more
    most: np.ndarray  # that chance may give
    allowed: np.ndarray  # a larger error is a disagreement


@dataclass(frozen=True)
class Score:
    """How far one guess is from the log. Each array's last axis is the columns, and sizes are root mean squares."""

    paths: np.ndarray  # [rows of the log, columns] of the replay. A discrete column has its mean
    errors: np.ndarray  # the same shape, and NaN where nothing counts
    held_out: np.ndarray  # the errors of those rows
    noise: Noise  # on the held-out rows
    overall_noise: Noise

    @cached_property
    def error(self) -> np.ndarray:
        return rms(self.held_out)

    @cached_property
    def overall(self) -> np.ndarray:
        return rms(self.errors)

    @cached_property
    def stretches(self) -> np.ndarray:
        """The error in each stretch without its glitches, [stretches, columns]. It is 0 where few rows count."""
        padded = np.pad(self.errors, [(0, -len(self.errors) % STRETCH), (0, 0)], constant_values=np.nan)
        stretches = padded.reshape(-1, STRETCH, padded.shape[1])
        return np.where(np.isfinite(stretches).sum(axis=1) < STRETCH // 10, 0, rms(stretches, trimmed=True))

    @cached_property
    def wrong_held_out(self) -> np.ndarray:
        return rms(self.held_out, trimmed=True) > self.noise.allowed

    @cached_property
    def wrong_overall(self) -> np.ndarray:
        return rms(self.errors, trimmed=True) > self.overall_noise.allowed

    @property
    def wrong(self) -> np.ndarray:
        """Whether a column's error is beyond noise: on the held-out rows, on all, or by far in one stretch."""
        return self.wrong_held_out | self.wrong_overall | (self.stretches.max(axis=0) > 3 * self.overall_noise.allowed)

    @property
    def a_reading_is_wrong(self) -> bool:
        return bool(self.wrong[:-1].any())

    @property
    def beyond_noise(self) -> np.ndarray:
        """The error on all rows that noise does not account for. It is 0 but in the readings that are wrong."""
        excess = np.where(self.wrong, np.square(self.overall) - np.square(self.noise.usual), 0)
        return np.append(np.sqrt(excess[:-1].clip(0)), 0)


def replay_log(predictor: Predictor, runs: Segments, scheme: Scheme, guesses: Guesses) -> np.ndarray:
    """Returns the paths and the errors of each guess, [2, guesses, rows of the log, columns]."""
    columns = predictor.columns
    results = np.full((2, len(guesses), runs[-1].row + len(runs[-1]), len(columns.spread)), np.nan)
    every_segment = scheme.segments(predictor, runs)
    count = max(1, MOST_VALUES // len(columns.source) * len(every_segment) // total_steps(every_segment))
    for first in range(0, len(every_segment), count):
        segments = every_segment[first : first + count]
        targets = columns.targets(segments)
        predicted = predictor.predicted(guesses, segments, scheme.every)
        errors = scheme.filtered(targets - predicted, segments)
        if scheme.filter:
            predicted = targets - errors
        values = np.array([columns.means(predicted), columns.pooled(errors)])
        # Segments overlap, and a row counts in only one of them.
        kind, guess, row, column = np.nonzero(np.isfinite(values) & ~is_skipped(segments)[:, None])
        results[kind, guess, log_rows(segments)[row], column] = values[kind, guess, row, column]
    return results


def scored_samples(fit: Fit, runs: Segments) -> tuple[Segments, Segments]:
    """Returns some of the scored segments that were fitted, and some that have held-out rows."""
    segments = fit.method.scoring.segments(fit.predictor, runs)
    fitted = [segment for segment in segments if segment.fitted == len(segment)]
    held_out = [segment for segment in segments if segment.fitted < len(segment)]
    return sample(fitted, SAMPLED_ROWS // 2), sample(held_out, SAMPLED_ROWS // 2)


def score(fit: Fit, runs: Segments, guesses: Guesses) -> list[Score]:
    """Scores these guesses on every row, by the fit's method. The sensor's noise is judged at the fit's own guess."""
    predictor = fit.predictor
    scheme = fit.method.scoring
    segments = [segment for group in scored_samples(fit, runs) for segment in group]
    if predictor.plant:  # it has no noise that grows along a run
        segments = [segment.first(segment.skipped + LONG) for segment in segments]
    sensor = predictor.sensor_noise(predictor.errors([fit.guess], segments, scheme.every)[0], segments, scheme.every)
    tolerance = TOLERANCE * predictor.columns.spread
    if fit.method.drifts:  # a short prediction is easier
        tolerance /= 10

    def noise(draws: np.ndarray) -> Noise:
        by_draw = predictor.columns.rms(draws)
        usual = np.fmax(rms(by_draw), sensor)
        most = np.fmax(1.1 * usual, by_draw.max(axis=0))
        return Noise(rms(by_draw), usual, most, np.fmax(np.fmax(1.5 * usual, 1.25 * most), tolerance))

    count = int(np.clip(2 * SAMPLED_ROWS // total_steps(segments), 2, 8))
    noise_rows = is_held_out(segments)
    if noise_rows.sum() <= 20:
        noise_rows[:] = True
    held_out = log_rows(runs)[is_held_out(runs)]
    scores = []
    noise_errors = predictor.noise_errors(guesses, segments, scheme.every, sensor, count)
    for paths, errors, unfiltered in zip(*replay_log(predictor, runs, scheme, guesses), noise_errors, strict=True):
        draws = scheme.filtered(unfiltered, segments)
        scores.append(Score(paths, errors, errors[held_out], noise(draws[:, noise_rows]), noise(draws)))
    return scores

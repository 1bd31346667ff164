"""Replaying every row of a log, and judging its errors against those that noise alone would leave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hytq.calibration import errors as sizes
from hytq.calibration.fitting import Fit
from hytq.calibration.methods import LONG, Method
from hytq.calibration.replay import Settings
from hytq.calibration.schemes import Scheme
from hytq.calibration.segments import Segment, is_held_out, log_rows, logged, sample, sources

MOST_VALUES = 1 << 21  # of the outcomes that one setting is replayed for at once
SAMPLED_ROWS = 8000  # on which noise is measured
STRETCH = 500  # rows, in each of which the error is judged too


@dataclass(frozen=True)
class Judgement:
    """The last axis of each array is the columns, and last the reward. Sizes are root mean squares."""

    paths: np.ndarray  # [rows of the log, columns] of the replay. A discrete column has its mean
    errors: np.ndarray  # the same shape, and NaN where nothing counts
    error: np.ndarray  # on the held-out rows
    held_out_rows: int
    overall: np.ndarray  # on all rows
    stretches: np.ndarray  # [stretches, columns], without rare glitches
    noise: np.ndarray  # of a log of the simulator itself, or of the sensor if that is more
    own_noise: np.ndarray  # the first of those alone
    most_noise: np.ndarray  # that chance may give on the held-out rows
    wrong_on: dict[str, np.ndarray]  # whether the error is beyond noise, by "held out", "all" and "stretch"

    @property
    def wrong(self) -> np.ndarray:
        return np.any([*self.wrong_on.values()], axis=0)

    @property
    def beyond_noise(self) -> np.ndarray:
        """The error on all rows that noise does not account for. It is 0 in a column that is not wrong."""
        return np.sqrt(np.where(self.wrong, np.square(self.overall) - np.square(self.noise), 0).clip(0))


def replayed(
    fit: Fit, runs: Sequence[Segment], scheme: Scheme, candidates: Sequence[Settings]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the paths and the errors of each candidate, [candidates, rows of the log, columns]."""
    spaces, source = fit.predictor.spaces, sources(fit.predictor.spaces)
    paths, errors = np.full((2, len(candidates), runs[-1].row + len(runs[-1]), source[-1] + 1), np.nan)
    firsts = np.flatnonzero(np.diff(source, prepend=-1))
    discrete = np.append(spaces.sizes, 0) > 0
    for segments in _batches(scheme.segments(fit.predictor, runs), MOST_VALUES // len(source)):
        settings = [fit.settings(segments, values) for values in candidates]
        predicted = fit.predictor.predicted(settings, segments, scheme.every)
        left = scheme.viewed(fit.predictor.errors_of(predicted, segments, scheme.every), segments)
        if scheme.view:
            predicted = logged(spaces, segments) - left
        norms = np.sqrt(np.add.reduceat(np.square(left), firsts, axis=-1))
        rows = log_rows(segments)
        for whole, part in ((paths, by_column(fit, predicted)), (errors, np.where(discrete, norms, left[..., firsts]))):
            candidate, row, column = np.nonzero(np.isfinite(part) & (rows >= 0)[:, None])
            whole[candidate, rows[row], column] = part[candidate, row, column]
    return paths, errors


def by_column(fit: Fit, outcomes: np.ndarray) -> np.ndarray:
    """Turns each discrete column's shares into its mean."""
    spaces = fit.predictor.spaces
    values = [start + np.arange(size) if size else [1] for start, size in zip(spaces.starts, spaces.sizes, strict=True)]
    firsts = np.flatnonzero(np.diff(sources(spaces), prepend=-1))
    return np.add.reduceat(outcomes * np.concatenate([*values, [1]]), firsts, axis=-1)


def _batches(segments: Sequence[Segment], rows: int) -> Iterator[list[Segment]]:
    numbers = np.cumsum([*map(len, segments)]) // rows
    for number in np.unique(numbers):
        yield [segments[at] for at in np.flatnonzero(numbers == number)]


def scored_sample(method: Method, runs: Sequence[Segment]) -> list[Segment]:
    """Returns some of the scored segments, from the fitted rows and from the held-out ones."""
    predictor = method.fit.predictor
    segments = method.scoring.segments(predictor, runs)
    fitted = [part for part in segments if part.fitted == len(part)]
    held = [part for part in segments if part.fitted < len(part)]
    return [part for group in (fitted, held) if group for part in sample(group, predictor.spaces, SAMPLED_ROWS // 2)]


def judged(method: Method, runs: Sequence[Segment], candidates: Sequence[Settings]) -> list[Judgement]:
    """The errors must be within the noise on all rows, on the held-out ones, and in each stretch of a long log."""
    fit, scheme = method.fit, method.scoring
    predictor, source = fit.predictor, sources(fit.predictor.spaces)
    columns = np.arange(source[-1] + 1)
    segments = scored_sample(method, runs)
    if predictor.of_plant:  # it has no noise that grows along a run
        segments = [part.first(part.skipped + LONG) for part in segments]
    sampled_held = is_held_out(segments) if is_held_out(segments).sum() > 20 else slice(None)
    plain = predictor.errors([fit.settings(segments)], segments, scheme.every)[0]
    sensor = fit.sensor_noise(segments, scheme.every, plain)
    held = log_rows(runs)[is_held_out(runs) & (log_rows(runs) >= 0)]
    tolerance = sizes.TOLERANCE * predictor.spread / (10 if method.drifts else 1)  # a short prediction is easier
    repeats = int(np.clip(2 * SAMPLED_ROWS // sum(map(len, segments)), 2, 8))

    judgements = []
    for values, paths, errors in zip(candidates, *replayed(fit, runs, scheme, candidates), strict=True):
        draws = predictor.own_errors(fit.settings(segments, values), segments, scheme.every, sensor, repeats)
        draws = scheme.viewed(draws, segments)
        wrong_on, allowed = {}, {}
        for name, rows, sampled in (("all", slice(None), slice(None)), ("held out", held, sampled_held)):
            by_draw = sizes.rms(draws[:, sampled], source)
            own_noise = np.sqrt(np.square(by_draw).mean(axis=0))
            noise = np.fmax(own_noise, sensor)
            most_noise = np.fmax(1.1 * noise, by_draw.max(axis=0))
            allowed[name] = np.fmax(np.fmax(1.5 * noise, 1.25 * most_noise), tolerance)
            wrong_on[name] = sizes.rms(errors[rows], columns, trimmed=True) > allowed[name]
        padded = np.pad(errors, [(0, -len(errors) % STRETCH), (0, 0)], constant_values=np.nan)
        padded = padded.reshape(-1, STRETCH, len(columns))
        stretches = sizes.rms(padded, columns, trimmed=True)
        stretches[np.isfinite(padded).sum(axis=1) < STRETCH // 10] = np.nan
        wrong_on["stretch"] = (stretches > 3 * allowed["all"]).any(axis=0)
        held_error, overall = sizes.rms(errors[held], columns), sizes.rms(errors, columns)
        count = int(np.isfinite(errors[held, :-1]).any(axis=1).sum())
        judgements.append(
            Judgement(paths, errors, held_error, count, overall, stretches, noise, own_noise, most_noise, wrong_on)
        )
    return judgements

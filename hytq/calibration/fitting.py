"""Fitting a simulator's parameters, and each run's start, to replays of a log."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hytq.calibration.autoregression import Influence, influence, whitener
from hytq.calibration.intervals import Estimate, Estimates, estimate
from hytq.calibration.least_squares import Points, Problem, moved
from hytq.calibration.prediction import Guess, Guesses, Predictor
from hytq.calibration.replay import Settings
from hytq.calibration.residuals import PRECISION, are_white, rms
from hytq.calibration.schemes import Method, Scheme
from hytq.calibration.segments import Segments, actions_of, places, sample
from hytq.config.ranges import Ranges

SEARCHED_ROWS = 1000  # these two are four times as many for a model that takes arrays
FITTED_ROWS = 4000
MOST_STARTS = 40  # runs whose starts are fitted at once
OPENING = 50  # rows, but at most a tenth of its run, on which the start of any other run is fitted
WIDENING = 1.15  # of a whitened fit's intervals: on made-up plants, the plain ones held the truth only 90 times in 100

Ends = Mapping[str, tuple[float, float]]
Residuals = Callable[[Guesses], np.ndarray]  # gives [guesses, rows, outcomes]


def is_delay(name: str) -> bool:
    return name == "action_delay" or name.endswith(".delay")


def within(ranges: Ends, values: Mapping[str, float | None]) -> dict[str, float]:
    """Returns the nearest value in each range, or the middle for a value that is None."""
    result = {}
    for name, (low, high) in ranges.items():
        value = values[name]
        result[name] = type(low)(np.clip((low + high) / 2 if value is None else value, low, high))
    return result


class Unknowns:
    """Some parameters, and the starts of the runs in some segments, as a point of a `Problem`."""

    def __init__(self, guess: Guess, ranges: Ends, start_ranges: Ends, segments: Segments) -> None:
        self.box = Ranges({name: (low, high) for name, (low, high) in ranges.items() if low < high}, logarithmic=True)
        self._guess = guess
        self._start_box = Ranges(start_ranges)
        self._runs, numbers = np.unique([segment.run for segment in segments], return_inverse=True)
        self._run_of_row = numbers.repeat([*map(len, segments)])

    def point(self, guess: Guess) -> np.ndarray:
        starts = [_place(self._start_box, guess.settings(run)) for run in self._runs]
        return np.concatenate([_place(self.box, guess.values), *starts])

    def guess(self, point: np.ndarray) -> Guess:
        shared, by_run = np.split(point, [len(self.box.names)])
        values = {**self._guess.values, **_settings(self.box, shared)}
        if not len(by_run):
            return replace(self._guess, values=values)
        starts = dict(self._guess.starts)
        for run, place in zip(self._runs, np.split(by_run, len(self._runs)), strict=True):
            starts[run] = _settings(self._start_box, place)
        usual = self._start_box.settings(np.mean([[*start.values()] for start in starts.values()], axis=0))
        return Guess(values, usual, starts)

    def problem(self, residuals: Residuals, predictor: Predictor) -> Problem:
        def at_points(points: Points) -> np.ndarray:
            return residuals([*map(self.guess, points)])

        jumps = predictor.is_random and (predictor.columns.is_discrete.any() or "noise" in self.box.names)
        return Problem(at_points, self.box, self._run_of_row, len(self._start_box.names), 0.1 if jumps else 1e-3)


def _place(box: Ranges, settings: Settings) -> np.ndarray:
    return box.unit(np.array([settings[name] for name in box.names], float))


def _settings(box: Ranges, place: np.ndarray) -> Settings:
    return box.settings(box.nearest(place))


class Missed(NamedTuple):
    """The response to the actions that is left in a fit's errors. Both are [horizons, outcomes]."""

    sizes: np.ndarray  # as shares of the log's spread
    shares: np.ndarray  # as shares of the log's own response, where it shows one


@dataclass(frozen=True)
class Fit:
    """The best guess so far, and what its errors are like. A method that improves on it returns a new fit."""

    predictor: Predictor
    runs: Segments
    ranges: Ends
    start_ranges: Ends
    nominal: Guess  # where the search began
    guess: Guess
    method: Method = field(default_factory=Method)
    estimates: Estimates = field(default_factory=dict)
    on_reward: bool = False  # whether a parameter acts on the reward alone

    @classmethod
    def first(cls, predictor: Predictor, runs: Segments, ranges: Ends, start_ranges: Ends, nominal: Guess) -> "Fit":
        fixed = {name: Estimate(low, low, low) for name, (low, high) in ranges.items() if low == high}
        return cls(predictor, runs, ranges, start_ranges, nominal, nominal, estimates=fixed)

    def by(self, fitting: Scheme, scoring: Scheme | None = None, **traits: bool) -> "Fit":
        """Returns the same guess under another `Method`."""
        return replace(self, method=Method(fitting, scoring or fitting, **traits))

    def sample(self, rows: int) -> Segments:
        """Returns segments from the rows that the fit may use. With fitted starts, each run's first is among them."""
        scheme = self.method.fitting
        segments = scheme.segments(self.predictor, [run.first(run.fitted) for run in self.runs if run.fitted])
        if self.predictor.takes_arrays:
            rows *= 4
        if not scheme.cuts:
            segments = [segment.first(max(rows, scheme.length)) for segment in segments]
        chosen = sample(segments, rows)
        if not self.start_ranges:
            return chosen
        runs = sorted({segment.run for segment in chosen})
        runs = runs[:: 1 + (len(runs) - 1) // MOST_STARTS]
        return [part for part in segments if part.run in runs and (part.row == part.run or part in chosen)]

    # What the errors are like on the sample. All are those of the readings, as shares of their spread.

    @cached_property
    def segments(self) -> Segments:
        return self.sample(FITTED_ROWS)

    @cached_property
    def _places(self) -> np.ndarray:
        return self.method.fitting.places(self.segments)

    @cached_property
    def raw_errors(self) -> np.ndarray:
        errors = self.predictor.errors([self.guess], self.segments, self.method.fitting.every)
        return self.predictor.columns.relative(errors[0])

    @cached_property
    def errors(self) -> np.ndarray:
        """What the scheme's filter leaves of them."""
        return self.method.fitting.filtered(self.raw_errors[None], self.segments)[0]

    @property
    def is_white(self) -> bool:
        return are_white(self.errors, self._places)

    @cached_property
    def influence(self) -> Influence:
        """That of the actions on the errors."""
        return influence(self.raw_errors, self._places, actions_of(self.segments))

    @cached_property
    def missed(self) -> Missed:
        columns = self.predictor.columns
        logged = influence(columns.relative(columns.targets(self.segments)), self._places, actions_of(self.segments))
        sizes = self.influence.sizes
        return Missed(sizes, sizes / np.where(logged.sizes > 10 * PRECISION, logged.sizes, np.inf))

    # Improving on it

    def searched(self) -> "Fit":
        """Moves to the best of several local minima, on a small sample."""
        segments = self.sample(SEARCHED_ROWS)
        unknowns = Unknowns(self.guess, self.ranges, self.start_ranges, segments)
        here = unknowns.point(self.guess)
        if not len(here):
            return self
        points = [here, unknowns.point(replace(self.guess, values=self.nominal.values))]
        for at, name in enumerate(unknowns.box.names):
            if is_delay(name):  # each time that the actions repeat themselves makes a minimum
                line = [unknowns.guess(moved(here, at, place)) for place in np.linspace(0, 1, 17) ** 2]
                points += map(unknowns.point, line)
        problem = self._of_readings(unknowns, segments, self.method.fitting, 1)
        return replace(self, guess=unknowns.guess(problem.search(points).point))

    def refined(self, evaluations: int = 30) -> "Fit":
        """Moves to the nearest minimum, with each column on the scale of its own errors, and gives it intervals."""
        unknowns = Unknowns(self.guess, self.ranges, self.start_ranges, self.segments)
        here = unknowns.point(self.guess)
        if not len(here):
            return self
        scheme = self.method.fitting
        if self.method.disturbed and not scheme.filter:
            scheme = replace(scheme, filter=whitener(self.raw_errors, self._places))
        columns = self.predictor.columns
        sizes = columns.rms(scheme.filtered(self.raw_errors[None], self.segments)[0], trimmed=True)
        problem = self._of_readings(unknowns, self.segments, scheme, np.fmax(sizes, PRECISION)[columns.source])
        point = problem.descend(here, evaluations).point
        estimates = estimate(problem, point, WIDENING if self.method.disturbed else 1)
        return replace(self, guess=unknowns.guess(point), estimates=self.estimates | estimates)

    def _of_readings(self, unknowns: Unknowns, segments: Segments, scheme: Scheme, scale: np.ndarray | int) -> Problem:
        def residuals(guesses: Guesses) -> np.ndarray:
            return self.predictor.columns.relative(scheme.errors(self.predictor, guesses, segments)) / scale

        return unknowns.problem(residuals, self.predictor)

    def with_unfelt_fitted(self) -> "Fit":
        """Fits the parameters that move no reading, to the reward or else to the size of the noise."""
        if not self._unfelt:
            return self
        predictor = self.predictor
        columns = predictor.columns
        every = self.method.fitting.every
        segments = self.sample(SEARCHED_ROWS)
        errors = predictor.errors([self.guess], segments, every)[0]
        sensor = predictor.sensor_noise(errors, segments, every)
        sizes = np.fmax(columns.rms(errors), PRECISION * columns.spread)[columns.source]

        def of_rewards(guesses: Guesses) -> np.ndarray:
            return predictor.errors(guesses, segments, every)[..., -1:] / columns.spread[-1]

        def of_noise(guesses: Guesses) -> np.ndarray:
            draws = predictor.noise_errors(guesses, segments, every, sensor, 3)
            variances = np.nanmean(np.square(draws), axis=(1, 2))
            return ((np.square(errors) - variances[:, None]) / np.square(sizes) / 10)[..., :-1]

        fit = self._with(
            {name: replace(self.estimates[name], value=self.nominal.values[name]) for name in self._unfelt}
        )
        if np.isfinite(errors[:, -1]).any():
            fit = fit._with_newly_felt(segments, of_rewards)
        on_reward = self.on_reward or fit._unfelt != self._unfelt
        return replace(fit._with_newly_felt(segments, of_noise), on_reward=on_reward)

    @property
    def _unfelt(self) -> Ends:
        return {name: ends for name, ends in self.ranges.items() if not self.estimates[name].felt}

    def _with_newly_felt(self, segments: Segments, residuals: Residuals) -> "Fit":
        if not self._unfelt:
            return self
        unknowns = Unknowns(self.guess, self._unfelt, {}, segments)
        problem = unknowns.problem(residuals, self.predictor)
        estimates = estimate(problem, problem.descend(unknowns.point(self.guess).clip(0.05, 0.95)).point, WIDENING)
        return self._with({name: estimates[name] for name in estimates if estimates[name].felt})

    def _with(self, estimates: Estimates) -> "Fit":
        values = {**self.guess.values, **{name: estimates[name].value for name in estimates}}
        return replace(self, guess=replace(self.guess, values=values), estimates=self.estimates | estimates)

    def with_all_starts(self) -> "Fit":
        """Fits the start of each run that no sample has held, on its first rows."""
        if not self.start_ranges:
            return self
        unseen = [run for run in self.runs if run.run not in self.guess.starts]
        openings = [run.first(min(OPENING, max(5, len(run) // 10), self.method.scoring.every)) for run in unseen]
        fit = self
        for first in range(0, len(openings), MOST_STARTS):
            fit = fit._with_starts_of(openings[first : first + MOST_STARTS])
        return fit

    def _with_starts_of(self, openings: Segments) -> "Fit":
        """Weighs an error of 5% of the spread as much as a start that is half of its range from the usual one."""
        unknowns = Unknowns(self.guess, {}, self.start_ranges, openings)
        usual = unknowns.point(self.guess)

        def residuals(guesses: Guesses) -> np.ndarray:
            errors = self.predictor.columns.relative(self.predictor.errors(guesses, openings, OPENING))
            offsets = np.array([*map(unknowns.point, guesses)]) - usual
            priors = np.zeros((*errors.shape[:2], len(self.start_ranges)))
            priors[:, places(openings) == 0] = offsets.reshape(len(guesses), len(openings), -1)
            return np.concatenate([errors / 0.05, priors / 0.5], axis=2)

        return replace(self, guess=unknowns.guess(unknowns.problem(residuals, self.predictor).descend(usual).point))


def largest_error(errors: np.ndarray) -> float:
    """Returns the root mean square of the outcome that is furthest off."""
    return np.nan_to_num(rms(errors)).max()

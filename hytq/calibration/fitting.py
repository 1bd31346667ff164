"""Fitting a simulator's parameters, and each run's start, to replays of a log."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hytq.calibration import errors as sizes
from hytq.calibration.autoregression import whitener
from hytq.calibration.intervals import Estimate, estimates
from hytq.calibration.prediction import BySegment, Predictor
from hytq.calibration.replay import Settings
from hytq.calibration.schemes import Scheme
from hytq.calibration.search import Problem
from hytq.calibration.segments import Segment, actions_of, places, sample, sources
from hytq.config.ranges import Ranges

SEARCHED_ROWS, FITTED_ROWS = 1000, 4000  # or four times as many, of a model that takes arrays
MOST_STARTS = 40  # runs whose starts are fitted at once
OPENING = 50  # rows, but at most a tenth of its run, on which the start of any other run is fitted

Ends = Mapping[str, tuple[float, float]]
Errors = Callable[[list[BySegment]], np.ndarray]


def is_delay(name: str) -> bool:
    return name == "action_delay" or name.endswith(".delay")


class Fit:
    """The best values so far. `nominal` holds the simulator's own value of every parameter and start."""

    def __init__(self, predictor: Predictor, ranges: Ends, starts: Ends, nominal: Settings) -> None:
        self.predictor = predictor
        self.values = {name: low for name, (low, high) in ranges.items() if low == high}
        self.found = {name: Estimate(low, low, low, True) for name, low in self.values.items()}
        self.on_reward = False  # whether a parameter acts on the reward alone
        self._nominal = nominal
        self._box = Ranges({name: ends for name, ends in ranges.items() if name not in self.found}, logarithmic=True)
        self._starts = Ranges(starts)
        self._started: dict[int, np.ndarray] = {}  # in the unit cube, by run
        self._sources = sources(predictor.spaces)
        self.scale = predictor.spread[self._sources]  # of each outcome
        self.values |= self._box.settings(self._box.nearest(_placed(self._box, nominal)))

    def settings(self, segments: Sequence[Segment], values: Settings | None = None) -> BySegment:
        shared = dict(self.values if values is None else values)
        usual = self._usual_start()
        return [shared | self._start_settings(self._started.get(part.run, usual)) for part in segments]

    def errors(self, segments: Sequence[Segment], scheme: Scheme) -> np.ndarray:
        return scheme.errors(self.predictor, [self.settings(segments)], segments)[0]

    def sample(self, runs: Sequence[Segment], scheme: Scheme, rows: int = FITTED_ROWS) -> list[Segment]:
        """Returns segments from the rows that the fit may use. With fitted starts, each run's first is one."""
        segments = scheme.segments(self.predictor, [run.first(run.fitted) for run in runs if run.fitted])
        rows *= 4 if self.predictor.replay.takes_arrays else 1
        if not scheme.cuts:
            segments = [part.first(max(rows, scheme.length)) for part in segments]
        chosen = sample(segments, self.predictor.spaces, rows)
        if not self._starts.names:
            return chosen
        numbers = sorted({part.run for part in chosen})
        numbers = numbers[:: 1 + (len(numbers) - 1) // MOST_STARTS]
        return [part for part in segments if part.run in numbers and (part.row == part.run or part in chosen)]

    def search(self, runs: Sequence[Segment], scheme: Scheme) -> None:
        """Moves to the best of several local minima, on a small sample."""
        if not (self._box.names or self._starts.names):
            return
        segments = self.sample(runs, scheme, SEARCHED_ROWS)
        here = self._point(segments)
        guesses = [here, np.append(_placed(self._box, self._nominal), here[len(self._box.names) :])]
        for at, name in enumerate(self._box.names):
            if is_delay(name):  # each time that the actions repeat themselves makes a minimum
                line = np.tile(here, (17, 1))
                line[:, at] = np.linspace(0, 1, 17) ** 2
                line[:, : len(self._box.names)] = self._box.snapped(line[:, : len(self._box.names)])
                guesses += [*line]
        self._keep(segments, self._of_readings(segments, scheme, self.scale).search(guesses))

    def refine(self, segments: Sequence[Segment], scheme: Scheme, evaluations: int = 30) -> None:
        """Moves to the nearest minimum, with each column on the scale of its own errors, and gives it intervals."""
        if not (self._box.names or self._starts.names):
            return
        if scheme.whitens:
            scheme = replace(scheme, view=whitener(self.errors(segments, scheme), scheme.places(segments)))
        size = sizes.rms(self.errors(segments, scheme), self._sources, trimmed=True)[self._sources]
        problem = self._of_readings(segments, scheme, np.fmax(size, sizes.PRECISION * self.scale))
        point = problem.descend(self._point(segments), evaluations)[0]
        self._keep(segments, point)
        if self._box.names:
            self.found |= estimates(problem, point, scheme.widening)

    def copy(self) -> "Fit":
        twin = copy.copy(self)
        twin.values, twin.found, twin._started = dict(self.values), dict(self.found), dict(self._started)
        return twin

    def fit_the_unfelt(self, runs: Sequence[Segment], scheme: Scheme) -> None:
        """A parameter that moves no reading may act on the reward, or set the size of the noise."""
        if all(estimate.felt for estimate in self.found.values()):
            return
        predictor, every = self.predictor, scheme.every
        segments = self.sample(runs, scheme, SEARCHED_ROWS)
        left = predictor.errors([self.settings(segments)], segments, every)[0]
        sensor = self.sensor_noise(segments, every, left)
        usual = np.fmax(sizes.rms(left, self._sources), sizes.PRECISION * predictor.spread)[self._sources][:-1]

        def of_rewards(candidates: list[BySegment]) -> np.ndarray:
            return predictor.errors(candidates, segments, every)[..., -1:] / self.scale[-1]

        def of_noise(candidates: list[BySegment]) -> np.ndarray:
            draws = [predictor.own_errors(settings, segments, every, sensor, 3)[..., :-1] for settings in candidates]
            variances = np.nan_to_num(np.nanmean(np.square(draws), axis=(1, 2)))
            return (np.square(left[:, :-1]) - variances[:, None]) / np.square(usual) / 10

        for errors in (of_rewards, of_noise):
            box = self._box.only(np.array([not self.found[name].felt for name in self._box.names]))
            self.values |= box.settings(box.nearest(_placed(box, self._nominal)))
            self.found |= {name: replace(self.found[name], value=self.values[name]) for name in box.names}
            if box.names and (errors is of_noise or np.isfinite(left[:, -1]).any()):
                problem = self._problem(box, segments, errors, starts=False)
                point = problem.descend(_placed(box, self.values).clip(0.05, 0.95))[0]
                felt = {name: estimate for name, estimate in estimates(problem, point, 1.15).items() if estimate.felt}
                self.found |= felt
                self.values |= {name: estimate.value for name, estimate in felt.items()}
                self.on_reward |= bool(felt) and errors is of_rewards

    def fit_other_starts(self, runs: Sequence[Segment], every: int) -> None:
        """Fits the start of each run that no fit has seen, on its first rows. A prior holds it near the others."""
        openings = [run.first(min(OPENING, max(5, len(run) // 10))) for run in runs if run.run not in self._started]
        for first in range(0, len(openings) if self._starts.names else 0, MOST_STARTS):
            self._fit_openings(openings[first : first + MOST_STARTS], every)

    def _fit_openings(self, segments: Sequence[Segment], every: int) -> None:
        usual = np.tile(self._usual_start(), len(segments))
        firsts = np.flatnonzero(places(segments) == 0)

        def errors(candidates: list[BySegment]) -> np.ndarray:
            return self.predictor.errors(candidates, segments, every)[..., :-1] / self.scale[:-1] / 0.05

        def with_prior(points: Sequence[np.ndarray]) -> np.ndarray:
            residuals = problem.residuals(points)
            pulls = np.zeros((*residuals.shape[:2], problem.starts))
            pulls[:, firsts] = (np.array(points) - usual).reshape(len(points), len(segments), -1) / 0.5
            return np.concatenate([residuals, pulls], axis=2)

        problem = self._problem(Ranges({}), segments, errors)
        self._keep_starts(segments, replace(problem, residuals=with_prior).descend(usual)[0])

    def sensor_noise(self, segments: Sequence[Segment], every: int, errors: np.ndarray) -> np.ndarray:
        """Returns the noise of the log's readings by column, from the errors of free runs of `every` steps."""
        spaces, steps = self.predictor.spaces, places(segments) % every
        errors = sizes.without_echoes(errors, actions_of(spaces, segments))
        noise = sizes.sensor_noise(errors, steps if every > 3 else 0 * steps)
        return sizes.rms(noise[None], self._sources) * (np.append(spaces.sizes, 0) == 0)

    def _of_readings(self, segments: Sequence[Segment], scheme: Scheme, scale: np.ndarray) -> Problem:
        def errors(candidates: list[BySegment]) -> np.ndarray:
            return (scheme.errors(self.predictor, candidates, segments) / scale)[..., :-1]

        return self._problem(self._box, segments, errors)

    def _problem(self, box: Ranges, segments: Sequence[Segment], errors: Errors, starts: bool = True) -> Problem:
        """A point holds the parameters of the box, and then with `starts` the start of each run."""
        runs, run_of = np.unique([part.run for part in segments], return_inverse=True)

        def candidate(point: np.ndarray) -> BySegment:
            shared, own_starts = np.split(point, [len(box.names)])
            values = self.values | box.settings(box.nearest(shared))
            if not starts:
                return self.settings(segments, values)
            by_run = [values | self._start_settings(start) for start in own_starts.reshape(len(runs), -1)]
            return [by_run[number] for number in run_of]

        jumpy = self.predictor.random and (self.predictor.spaces.sizes.any() or "noise" in box.names)
        return Problem(
            lambda points: errors([*map(candidate, points)]),
            box,
            np.repeat(run_of, [*map(len, segments)]),
            len(self._starts.names) if starts else 0,
            0.1 if jumpy else 1e-3,
        )

    def _usual_start(self) -> np.ndarray:
        return np.mean([*self._started.values()], axis=0) if self._started else _placed(self._starts, self._nominal)

    def _start_settings(self, start: np.ndarray) -> dict[str, float]:
        return self._starts.settings(self._starts.nearest(start)) if len(start) else {}

    def _point(self, segments: Sequence[Segment]) -> np.ndarray:
        usual = self._usual_start()
        starts = [self._started.get(run, usual) for run in sorted({part.run for part in segments})]
        return np.concatenate([_placed(self._box, self.values), *starts])

    def _keep(self, segments: Sequence[Segment], point: np.ndarray) -> None:
        shared, starts = np.split(point, [len(self._box.names)])
        self.values |= self._box.settings(self._box.nearest(shared))
        self._keep_starts(segments, starts)

    def _keep_starts(self, segments: Sequence[Segment], starts: np.ndarray) -> None:
        runs = sorted({part.run for part in segments})
        if len(starts):
            self._started |= zip(runs, starts.reshape(len(runs), -1), strict=True)


def _placed(box: Ranges, settings: Settings) -> np.ndarray:
    return box.unit(np.array([settings[name] for name in box.names], float).clip(box.low, box.high))

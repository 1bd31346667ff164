"""Fitting a simulator's parameters, and each run's start, to replays of a log."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hytq.calibration import errors as sizes
from hytq.calibration.intervals import Estimate, estimates
from hytq.calibration.prediction import BySegment, Predictor
from hytq.calibration.replay import WHOLE, Settings
from hytq.calibration.search import Problem
from hytq.calibration.segments import Segment, places, sources, thinned
from hytq.config.ranges import Ranges

SEARCHED_ROWS, FITTED_ROWS = 1000, 4000
WHITE = 0.15  # one-step errors whose correlation is within this of 0 are new at each step
PRECISION = 1e-4  # of the log's spread: smaller errors are not told apart
FIRST_STEPS = 8  # steps of the first replays, where single ones cannot be played
OPENING = 50  # rows, but at most a tenth of its run, on which the start of a held-out run is fitted

Ends = Mapping[str, tuple[float, float]]
Errors = Callable[[list[BySegment]], np.ndarray]


@dataclass(frozen=True)
class Judgement:
    """The root mean square errors of each column, and last of the reward."""

    error: np.ndarray
    noise: np.ndarray  # of a log of the simulator itself, or of the sensor if that is more
    own_noise: np.ndarray  # the first of those alone
    wrong: np.ndarray  # whether the error is beyond what the noise would leave


class Fit:
    """`nominal` holds the simulator's own value of every parameter and start."""

    def __init__(self, predictor: Predictor, ranges: Ends, starts: Ends, nominal: Settings) -> None:
        self.predictor, self._nominal, self._sources = predictor, nominal, sources(predictor.spaces)
        self.values = {name: low for name, (low, high) in ranges.items() if low == high}
        self.found = {name: Estimate(low, low, low, True) for name, low in self.values.items()}
        self._box = Ranges({name: ends for name, ends in ranges.items() if name not in self.found}, logarithmic=True)
        self._starts, self._scale = Ranges(starts), predictor.spread[self._sources]
        self.values |= self._box.settings(self._box.nearest(_placed(self._box, nominal)))
        self._started: dict[int, np.ndarray] = {}  # in the unit cube, by run
        self.every, self.by_steps, self.on_reward = WHOLE, False, False

    def _problem(self, box: Ranges, segments: Sequence[Segment], errors: Errors, starts: bool = True) -> Problem:
        def residuals(points: Sequence[np.ndarray]) -> np.ndarray:
            candidates: list[BySegment] = []
            for point in points:
                shared = self.values | box.settings(box.nearest(point[: len(box.names)]))
                own = point[len(box.names) :].reshape(len(segments), -1) if starts else map(self._start, segments)
                candidates.append([shared | self._starts.settings(self._starts.nearest(unit)) for unit in own])
            return errors(candidates)

        jumpy = self.predictor.random and (self.predictor.spaces.sizes.any() or "noise" in box.names)
        runs = np.repeat(np.arange(len(segments)), [*map(len, segments)])
        return Problem(residuals, box, runs, len(self._starts.names) * starts, 0.1 if jumpy else 1e-3)

    def _start(self, segment: Segment) -> np.ndarray:
        """Its own if that has been fitted, or else the mean of the others."""
        usual = np.mean([*self._started.values()], axis=0) if self._started else _placed(self._starts, self._nominal)
        return self._started.get(_identity(segment), usual)

    def _point(self, box: Ranges, segments: Sequence[Segment]) -> np.ndarray:
        return np.concatenate([_placed(box, self.values), *map(self._start, segments)])

    def _keep(self, box: Ranges, segments: Sequence[Segment], point: np.ndarray) -> None:
        self.values |= box.settings(box.nearest(point[: len(box.names)]))
        if len(point) > len(box.names):
            self._started |= zip(
                map(_identity, segments), point[len(box.names) :].reshape(len(segments), -1), strict=True
            )

    def settings(self, segments: Sequence[Segment], values: Settings | None = None) -> BySegment:
        shared = dict(self.values if values is None else values)
        return [shared | self._starts.settings(self._starts.nearest(self._start(one))) for one in segments]

    def errors(self, segments: Sequence[Segment], every: int) -> np.ndarray:
        return self.predictor.errors([self.settings(segments)], segments, every)[0]

    def _of_readings(
        self, segments: Sequence[Segment], every: int, scale: np.ndarray, view: Callable = lambda x: x
    ) -> Problem:
        return self._problem(
            self._box, segments, lambda own: (view(self.predictor.errors(own, segments, every)) / scale)[..., :-1]
        )

    def run(self, segments: Sequence[Segment]) -> None:
        """Short replays first, since a long one that is far off shows no way back."""
        predictor, box, few = self.predictor, self._box, self._some(segments, SEARCHED_ROWS)
        fitting = bool(box.names or self._starts.names)
        if predictor.sets == "whole":
            if fitting:
                self._keep(box, few, self._of_readings(few, 1, self._scale).search([self._point(box, few)]))
            one_step = self.errors(few, 1)[:, :-1]
            exact = ~(np.nanmax(np.abs(np.nan_to_num(one_step)), axis=0) > 10 * PRECISION * self._scale[:-1])
            self.by_steps = bool((exact | (np.abs(sizes.correlation(one_step, places(few))) < WHITE)).all())
        elif fitting and len(few) >= 3:
            self._keep(box, few, self._of_readings(few, FIRST_STEPS, self._scale).search([self._point(box, few)]))
        self.every = predictor.free_steps(self.settings(few)[0])
        if not fitting:
            return
        if not self.by_steps:
            guesses = [
                self._point(box, few),
                np.append(_placed(box, self._nominal), self._point(box, few)[len(box.names) :]),
            ]
            self._keep(box, few, self._of_readings(few, self.every, self._scale).search(guesses))
            self.every = predictor.free_steps(self.settings(few)[0])
        self.refine(segments)

    def _some(self, segments: Sequence[Segment], rows: int) -> list[Segment]:
        parts = [one.first(one.fitted) for one in segments if one.fitted]
        return thinned(parts, rows, 40 if self._starts.names else 400)

    def refine(self, segments: Sequence[Segment], far: bool = False) -> None:
        """From the present values to the nearest best ones, with their intervals. If they may be `far`, so are the
        sizes of the errors, and a first descent mends those."""
        every, parts = 1 if self.by_steps else self.every, self._some(segments, FITTED_ROWS)
        for _ in range(1 + far):
            problem, point = self._refined(parts, every, lambda x: x)
        left = self.errors(parts, every)
        if (
            not self.by_steps
            and sizes.correlation(left, places(parts))[:-1].max() > WHITE
            and not self.judged(parts).wrong[:-1].any()
        ):
            problem, point = self._refined(parts, every, sizes.Whitener(left, places(parts)))
        if self._box.names:
            self.found |= estimates(problem, point)
            self._the_rest(self._some(segments, SEARCHED_ROWS), every)

    def _refined(self, segments: Sequence[Segment], every: int, view: Callable) -> tuple[Problem, np.ndarray]:
        """With each column on the scale of its own errors."""
        own = sizes.rms(view(self.errors(segments, every)), self._sources, trimmed=True)[self._sources]
        problem = self._of_readings(segments, every, np.fmax(own, PRECISION * self._scale), view)
        self._keep(self._box, segments, point := problem.descend(self._point(self._box, segments))[0])
        return problem, point

    def _the_rest(self, segments: Sequence[Segment], every: int) -> None:
        """A parameter that moves no reading may act on the reward, or set the size of the noise."""
        predictor, left = self.predictor, self.errors(segments, every)
        sensor = self._sensor(segments)
        squares = np.square(left[:, :-1])
        usual = np.fmax(np.square(sizes.rms(left, self._sources)), np.square(PRECISION * predictor.spread))[
            self._sources
        ][:-1]

        def of_rewards(own: list[BySegment]) -> np.ndarray:
            return predictor.errors(own, segments, every)[..., -1:] / self._scale[-1]

        def of_noise(own: list[BySegment]) -> np.ndarray:
            made = [
                np.square(predictor.own_errors(one, segments, every, sensor, 3)[..., :-1]).mean(axis=0) for one in own
            ]
            return (
                (
                    squares
                    - np.array([np.nan_to_num(one).sum(axis=0) / np.isfinite(one).sum(axis=0).clip(1) for one in made])[
                        :, None
                    ]
                )
                / usual
                / 10
            )

        for errors in (of_rewards, of_noise):
            box = self._box.only(np.array([not self.found[name].felt for name in self._box.names]))
            self.values |= box.settings(box.nearest(_placed(box, self._nominal)))
            self.found |= {name: replace(self.found[name], value=self.values[name]) for name in box.names}
            if box.names and (errors is of_noise or np.isfinite(left[:, -1]).any()):
                problem = self._problem(box, segments, errors, starts=False)
                point = problem.descend(_placed(box, self.values).clip(0.05, 0.95))[0]
                found = {name: one for name, one in estimates(problem, point, 1.15).items() if one.felt}
                self.found, self.values = self.found | found, self.values | {name: x.value for name, x in found.items()}
                self.on_reward |= bool(found) and errors is of_rewards

    def fit_starts(self, segments: Sequence[Segment]) -> None:
        """Of runs that the fit has not seen, on their first rows. If those tell little, it is as in the others."""
        new = [
            one.first(min(OPENING, max(5, len(one) // 10))) for one in segments if _identity(one) not in self._started
        ]
        if new and self._starts.names:
            none, usual = Ranges({}), self._point(Ranges({}), new)
            problem = self._problem(
                none, new, lambda own: self.predictor.errors(own, new, self.every)[..., :-1] / self._scale[:-1] / 0.05
            )
            fitted, firsts = problem.residuals, np.flatnonzero(places(new) == 0)

            def with_prior(points: Sequence[np.ndarray]) -> np.ndarray:
                residuals = fitted(points)
                pulls = np.zeros((*residuals.shape[:2], problem.starts))
                pulls[:, firsts] = (np.array(points) - usual).reshape(len(points), len(new), -1) / 0.5
                return np.concatenate([residuals, pulls], axis=2)

            self._keep(none, new, replace(problem, residuals=with_prior).descend(usual)[0])

    def _sensor(self, segments: Sequence[Segment]) -> np.ndarray:
        """The noise of the log's readings, by column."""
        steps, actions = places(segments) % self.every, np.concatenate([one.actions for one in segments])
        actions = self.predictor.spaces.simulator_actions(actions).reshape(len(steps), -1)
        errors = sizes.without_echoes(self.errors(segments, self.every), actions)
        own = sizes.sensor_noise(errors, steps if self.every > 3 else 0 * steps)
        return sizes.rms(own[None], self._sources) * (np.append(self.predictor.spaces.sizes, 0) == 0)

    def sensor_is_noisy(self, segments: Sequence[Segment]) -> bool:
        """Whether one-step errors are much undone at the next step, which is a sensor's mark."""
        errors = self.errors(segments, 1)
        large = sizes.rms(errors, self._sources)[self._sources] > 10 * PRECISION * self._scale
        undone = sizes.correlation(errors, places(segments)) < -2 * WHITE
        return bool((large & undone & (self._sensor(segments)[self._sources] > 0.02 * self._scale))[:-1].any())

    def judged(
        self, segments: Sequence[Segment], values: Settings | None = None, rows: np.ndarray | None = None
    ) -> Judgement:
        """A free run, at the fitted values or at others. It must be within the noise on all rows, and on `rows`."""
        predictor, settings, sensor = self.predictor, self.settings(segments, values), self._sensor(segments)
        errors = predictor.errors([settings], segments, self.every)[0]
        own, wrong = predictor.own_errors(settings, segments, self.every, sensor, 8), np.zeros(len(sensor), bool)
        for part in [slice(None), *([] if rows is None else [rows])]:
            draws = sizes.rms(own[:, part], self._sources)
            noise = np.fmax(np.sqrt(np.square(draws).mean(axis=0)), sensor)
            allowed = np.fmax(np.fmax(1.5 * noise, 1.25 * draws.max(axis=0)), sizes.TOLERANCE * predictor.spread)
            wrong |= sizes.rms(errors[part], self._sources, trimmed=True) > allowed
        return Judgement(sizes.rms(errors[part], self._sources), noise, np.sqrt(np.square(draws).mean(axis=0)), wrong)


def _placed(box: Ranges, settings: Settings) -> np.ndarray:
    return box.unit(np.array([settings[name] for name in box.names], float).clip(box.low, box.high))


def _identity(segment: Segment) -> int:
    """The same for a run and for its first part."""
    return segment.actions.__array_interface__["data"][0]

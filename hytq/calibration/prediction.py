"""What a simulator predicts for a log, and how far its own noise would put a log from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hytq.calibration import residuals
from hytq.calibration.columns import Columns
from hytq.calibration.replay import SEED, Play, Replayer, Settings
from hytq.calibration.segments import Segment, Segments, actions_of, places
from hytq.calibration.starts import Access, interpolation, try_access
from hytq.simulators.shifts.parameters import Parameters

DRAWS = 4  # replays of a random simulator whose mean is its prediction
RESETS = 256  # among which those nearest to the log's start are found


@dataclass(frozen=True)
class Guess:
    """A value for each parameter, and a start for each run of the log."""

    values: Settings
    usual_start: Settings = field(default_factory=dict)  # of a run that has none of its own
    starts: Mapping[int, Settings] = field(default_factory=dict)  # by run

    def settings(self, run: int) -> Settings:
        return {**self.values, **self.starts.get(run, self.usual_start)}


Guesses = Sequence[Guess]


class Predictor:
    """In its methods, the state is set from the log after each `every` steps, if it can be set."""

    def __init__(
        self,
        parameters: Parameters,
        runs: Segments,
        disturbances: Sequence[str],
        typical: Guess,
        access: Access | None = None,
    ) -> None:
        """Tries the simulator at the `typical` guess: whether its state can be set, and whether it is random."""
        self.plant = parameters.base.plant
        self.takes_arrays = bool(self.plant and self.plant.model.takes_arrays)  # so more replays cost little more
        self.columns = Columns(runs)
        self.replay = Replayer(parameters, disturbances, self.columns)
        self.longest_runs = sorted(runs, key=len)[-8:]
        run = self.longest_runs[-1]
        self._typical = typical.settings(run.run)
        self.access = access or try_access(self.replay, self._typical, run)
        self.replay.sets_state = self.access.some

        first, *others = self.replay([Play(self._typical, run.first(40), seed=SEED + draw) for draw in range(DRAWS)])
        self.is_random = self.columns.differ(first, np.array(others), self.columns.is_logged)
        self.resets: np.ndarray | None = None  # the first columns of each seed, if those alone choose the start
        if self.is_random and not (self.access.some or typical.usual_start):
            resets = self.replay.first_columns(self._typical, SEED + np.arange(RESETS))
            if np.ptp(resets[:, self.columns.is_reading], axis=0).any():
                self.resets = resets

    def seeds(self, segment: Segment, number: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Returns the seeds for a segment, and the weights with which their replays are averaged."""
        if self.resets is None:
            count = DRAWS if self.is_random else 1
            return SEED + DRAWS * number + np.arange(count), np.full(count, 1 / count)
        columns = self.columns
        offsets = columns.relative(columns.outcomes(self.resets) - columns.outcomes(segment.columns[0]))
        nearest, weights = interpolation(offsets[:, np.isfinite(offsets[0])])
        return SEED + nearest, weights

    def starts_far(self, run: Segment) -> bool:
        """Returns whether the simulator starts clearly away from the run's first readings."""
        seeds, weights = self.seeds(run)
        offsets = weights @ self.replay.first_columns(self._typical, seeds) - run.columns[0]
        return bool((np.abs(offsets) > self.columns.spread / 2)[self.columns.is_sensor].any())

    def predicted(self, guesses: Guesses, segments: Segments, every: int) -> np.ndarray:
        """Returns the mean outcomes of the replays, [guesses, rows, outcomes]."""
        starts = [(segment, *self.seeds(segment, number)) for number, segment in enumerate(segments)]
        plays = [
            Play(guess.settings(segment.run), segment, every, seed)
            for guess in guesses
            for segment, seeds, _ in starts
            for seed in seeds.tolist()
        ]
        paths = map(self.columns.outcomes, self.replay(plays))
        means = [sum(weight * next(paths) for weight in weights) for _ in guesses for _, _, weights in starts]
        return np.vstack(means).reshape(len(guesses), -1, len(self.columns.source))

    def errors(self, guesses: Guesses, segments: Segments, every: int) -> np.ndarray:
        """Returns the log less the prediction, [guesses, rows, outcomes]. It is NaN where nothing counts."""
        return self.columns.targets(segments) - self.predicted(guesses, segments, every)

    def sensor_noise(self, errors: np.ndarray, segments: Segments, every: int) -> np.ndarray:
        """Returns the noise of the log's readings by column, from the errors of free runs of `every` steps."""
        if every <= 3:  # too few to tell
            return np.zeros_like(self.columns.spread)
        errors = residuals.without_echoes(self.columns.pooled(errors), actions_of(segments))
        return residuals.sensor_noise(errors, places(segments) % every) * self.columns.is_sensor

    def noise_errors(
        self, guesses: Guesses, segments: Segments, every: int, sensor: np.ndarray, draws: int
    ) -> np.ndarray:
        """Returns what `errors` would give for noisy logs of the simulator itself, [guesses, draws, rows, outcomes].

        `sensor` is the noise of the readings from which the state is set.
        """
        rng = np.random.default_rng(0)
        noisy = [replace(segment, columns=segment.columns.copy()) for segment in [*segments] * draws]
        for segment in noisy:
            segment.columns[:, :-1] += sensor[:-1] * rng.standard_normal(segment.columns[:, :-1].shape)
        seeds = SEED + 10**6 + np.arange(len(noisy))
        plays = [
            Play(guess.settings(segment.run), segment, every, seed, noisy=True)
            for guess in guesses
            for segment, seed in zip(noisy, seeds.tolist(), strict=True)
        ]
        logs = self.columns.outcomes(np.vstack(self.replay(plays)))
        starts = segments
        if self.resets is not None:  # each of those logs starts elsewhere, and so has a prediction of its own
            starts = noisy
            for segment, first in zip(noisy, self.replay.first_columns(self._typical, seeds), strict=True):
                segment.columns[0] = first
        targets = self.columns.targets(segments)
        shape = len(guesses), -1, *targets.shape
        errors = logs.reshape(shape) - self.predicted(guesses, starts, every).reshape(shape)
        return np.where(np.isnan(targets), np.nan, errors)

    def close(self) -> None:
        self.replay.close()

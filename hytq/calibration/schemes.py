"""The ways to compare a log with its replays: how it is cut, when the state is set, and what errors count."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hytq.calibration.autoregression import Filter
from hytq.calibration.prediction import Guesses, Predictor
from hytq.calibration.replay import ONCE
from hytq.calibration.segments import Segments, cut, places

LONG = 1000  # steps of a fitted free run


@dataclass(frozen=True)
class Scheme:
    length: int = LONG  # the most steps of a segment that count
    lead: int = 0  # the steps before them in which the simulator forgets a start that the log does not show
    every: int = ONCE  # the steps after which the state is set from the log again
    filter: Filter | None = None  # what is left of the errors to count
    overlap: int = 0  # the first steps of a segment that the filter uses up
    cuts: bool = True  # whether a replay can start in the middle of a run

    def segments(self, predictor: Predictor, runs: Segments) -> Segments:
        if self.every < ONCE and not predictor.access.some:  # the rest of each run cannot be reached
            return [run.first(self.every) for run in runs]
        return cut(runs, self.length, self.lead, self.overlap) if self.cuts else runs

    def places(self, segments: Segments) -> np.ndarray:
        """Returns each row's step since the state was last set. The errors of single steps form one series."""
        return places(segments) % self.every if self.every > 1 else places(segments)

    def errors(self, predictor: Predictor, guesses: Guesses, segments: Segments) -> np.ndarray:
        """Returns [guesses, rows, outcomes]."""
        return self.filtered(predictor.errors(guesses, segments, self.every), segments)

    def filtered(self, errors: np.ndarray, segments: Segments) -> np.ndarray:
        if self.filter is None:
            return errors
        steps = self.places(segments)
        return np.array([self.filter(of_guess, steps) for of_guess in errors])


class Method(NamedTuple):
    """How a log is fitted, and how the fit is scored. `methods.py` chooses one."""

    fitting: Scheme = Scheme()
    scoring: Scheme = Scheme()
    by_steps: bool = False  # the errors of single steps are independent
    disturbed: bool = False  # the errors last and do not follow the actions, so their innovations are fitted
    drifts: bool = False  # a free run drifts away, so a short prediction is scored

"""The ways to compare a log with its replays: how it is cut, when the state is set, and what errors count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hytq.calibration.prediction import BySegment, Predictor
from hytq.calibration.replay import WHOLE
from hytq.calibration.segments import Segment, cut, places

View = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of errors and places, as in `autoregression`


@dataclass(frozen=True)
class Scheme:
    length: int  # the most steps of a segment that count
    lead: int = 0  # the steps before them in which the simulator forgets a start that the log does not show
    every: int = WHOLE  # the steps after which the state is set from the log again
    view: View | None = None  # what is left of the errors to count
    overlap: int = 0  # the first steps of a segment that the view uses up
    whitens: bool = False  # whether a fit counts the errors' innovations in place of a view
    widening: float = 1.0  # of the intervals
    cuts: bool = True  # whether a replay can start in the middle of a run

    def segments(self, predictor: Predictor, runs: Sequence[Segment]) -> list[Segment]:
        if not predictor.sets and self.every < WHOLE:  # its replays can start only where the runs do
            return [run.first(self.every) for run in runs]
        return cut(runs, self.length, self.lead, self.overlap) if self.cuts else list(runs)

    def places(self, segments: Sequence[Segment]) -> np.ndarray:
        """Returns each row's step since the state was last set. The errors of single steps form one series."""
        return places(segments) % self.every if self.every > 1 else places(segments)

    def errors(self, predictor: Predictor, candidates: Sequence[BySegment], segments: Sequence[Segment]) -> np.ndarray:
        """Returns [candidates, rows, outcomes]."""
        return self.viewed(predictor.errors(candidates, segments, self.every), segments)

    def viewed(self, errors: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
        if self.view is None:
            return errors
        steps = self.places(segments)
        return np.array([self.view(candidate, steps) for candidate in errors])

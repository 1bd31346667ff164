"""What a study found about one period of a log, and the conclusions that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hytq.calibration.fitting import Ends, Fit
from hytq.calibration.intake import Intake
from hytq.calibration.intervals import Estimates
from hytq.calibration.scoring import Score
from hytq.calibration.segments import Segments
from hytq.config.ranges import Ranges
from hytq.runs.correction import Correction

# A simulator has the wrong structure if, at some horizon, it misses this share of the log's response to the actions,
# and that comes to this share of the column's spread.
MISSED_SHARE = 2 / 3
MISSED_SIZE = 0.05
LOST = 0.5  # of a column's spread: a fit whose error is larger does not follow the log
LARGE = 1 / 3  # of a column's spread: a larger error has to be enclosed by the family
ENCLOSED = 0.95  # of the held-out readings


@dataclass(frozen=True)
class Findings:
    intake: Intake
    runs: Segments
    fit: Fit
    nominal: Mapping[str, float | None]  # the parameters as given
    tried: list[str]  # the dead times that were found with no range given
    unlogged: Ends  # the disturbances that training draws from a range, and that the log does not show
    before: Score  # as given
    fitted: Score  # with the fitted parameters
    after: Score  # with any correction too
    final: Score  # the same, unless the held-out rows were then fitted too
    correction: Correction | None = None
    beside_correction: Estimates = field(default_factory=dict)  # with the correction taking up the rest
    doublings: int = 0  # of the intervals, beyond the first
    enclosed: float | None = None  # the share of the held-out readings that `widened` encloses, if that was measured

    @property
    def columns(self) -> list[int]:
        """Those that the verdict is about. The reward is one only if a parameter acts on it alone."""
        reward = [len(self.intake.names) - 1] if self.fit.on_reward else []
        return self.intake.observed + reward

    def named(self, chosen: np.ndarray) -> list[str]:
        return [self.intake.names[at] for at in self.columns if chosen[at]]

    @property
    def spread(self) -> np.ndarray:
        return self.fit.predictor.columns.spread

    @property
    def excess(self) -> np.ndarray:
        """By column, the error beyond noise as a share of the spread."""
        return self.final.beyond_noise / self.spread

    @property
    def moved(self) -> list[str]:
        """The parameters whose given values the log rules out."""
        return [name for name, x in self.nominal.items() if x is not None and self.fit.estimates[name].rules_out(x)]

    @property
    def matches(self) -> bool:
        """Whether the simulator as given agrees with the log."""
        return not (self.named(self.before.wrong) or self.moved)

    @property
    def missed(self) -> np.ndarray:
        """By column, whether the simulator does not respond to the actions as the log does."""
        sizes, shares = self.fit.missed
        outcomes = ((sizes > MISSED_SIZE) & (shares > MISSED_SHARE)).any(axis=0)
        return self.fit.predictor.columns.any_of(outcomes) & self.final.wrong

    @property
    def lost(self) -> np.ndarray:
        """By column, whether the fit does not follow the log, even with the disturbances that the family has."""
        excused = self.unlogged and self._disturbed and self.encloses
        return (self.excess > LOST) & (not excused)

    @property
    def _disturbed(self) -> bool:
        return self.fit.method.disturbed and not any(estimate.at_end for estimate in self.fit.estimates.values())

    @property
    def encloses(self) -> bool:
        return (self.enclosed or 0) >= ENCLOSED

    @property
    def trusted(self) -> bool:
        """Whether the fitted values are the plant's, and do not make up for something that the simulator lacks."""
        return not self.missed.any() and (self._disturbed or not self.lost.any())

    @property
    def narrows(self) -> bool:
        """Whether the log may narrow the given ranges, which it may only if the fit follows it."""
        return not (self.missed | self.lost).any()

    @property
    def widened(self) -> Ends:
        """Twice the intervals, and then doubled `doublings` times."""
        factor = 2**self.doublings
        result = {}
        for name, ends in self.fit.ranges.items():
            estimate = (self.fit.estimates | self.beside_correction)[name]
            scale = Ranges({name: ends}, logarithmic=True)
            middle, *interval = scale.unit(np.array([[estimate.value], [estimate.low], [estimate.high]]))
            places = middle + 2 * factor * (interval - middle) + (factor - 1) * np.array([[-0.01], [0.01]])
            values = [scale.settings(point)[name] for point in scale.nearest(places.clip(0, 1))]
            values.append(self.fit.guess.values[name])
            result[name] = min(values), max(values)
        return result

    @property
    def family(self) -> Ends:
        """The ranges for training."""
        if self.narrows:
            return self.widened
        return {**self.fit.ranges, **{name: self.widened[name] for name in self.tried}}

    @property
    def misfit(self) -> np.ndarray:
        """By column, whether an error is left that the family does not explain."""
        return self.missed | self.lost | ((self.excess > LARGE) & (not (self.narrows and self.encloses)))

    @property
    def noisier(self) -> np.ndarray:
        """By column, whether the log's sensor is noisier than the simulator's."""
        return self.final.noise.usual > 1.3 * self.final.noise.simulated + 0.02 * self.spread

    @property
    def transitions(self) -> bool:
        """Whether the log's rows are steps of the problem that training solves."""
        complete = all(np.isfinite(run.columns[:-1, :-1]).all() for run in self.runs) and not self.intake.disturbances
        return complete and (self.fit.method.by_steps or not self.named(self.final.wrong | self.noisier))

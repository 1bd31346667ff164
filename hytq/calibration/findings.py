"""What a study found about one period of a log, and the conclusions that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hytq.calibration.enclosure import ENCLOSED, Enclosure
from hytq.calibration.fitting import Ends
from hytq.calibration.intake import Intake
from hytq.calibration.methods import Method
from hytq.calibration.scoring import Judgement
from hytq.calibration.segments import Segment, sources
from hytq.runs.correction import Correction

# A simulator has the wrong structure if, at some horizon, it misses this share of the log's response to the actions,
# and that comes to this share of the column's spread.
MISSED_SHARE, MISSED_SIZE = 2 / 3, 0.05
LOST = 0.5  # of a column's spread: a fit whose error is larger does not follow the log
LARGE = 1 / 3  # of it: a larger error has to be enclosed by the family


@dataclass(frozen=True)
class Findings:
    intake: Intake
    runs: Sequence[Segment]
    method: Method
    ranges: Ends
    nominal: Mapping[str, float | None]
    tried: list[str]  # the dead times that were found with no range given
    before: Judgement  # as given
    fitted: Judgement  # with the fitted parameters
    after: Judgement  # with any correction too
    final: Judgement  # the same, unless the held-out rows were then fitted too
    correction: Correction | None
    enclosure: Enclosure
    has_unlogged: bool = False  # whether the family has a disturbance that the log does not show

    @property
    def columns(self) -> list[int]:
        """Those that the verdict is about. The reward is one only if a parameter acts on it alone."""
        reward = [len(self.intake.names) - 1] if self.method.fit.on_reward else []
        return [*self.intake.observed, *reward]

    def named(self, chosen: np.ndarray) -> list[str]:
        return [self.intake.names[at] for at in self.columns if chosen[at]]

    @property
    def spread(self) -> np.ndarray:
        return self.method.fit.predictor.spread

    @property
    def moved(self) -> list[str]:
        """The parameters whose given values the log rules out."""
        estimates = self.method.fit.found
        return [name for name, x in self.nominal.items() if x is not None and estimates[name].rules_out(x)]

    @property
    def missed(self) -> np.ndarray:
        """By column, whether the simulator does not respond to the actions as the log does."""
        sizes, shares, _ = self.method.missed
        outcomes = np.flatnonzero(((sizes > MISSED_SIZE) & (shares > MISSED_SHARE)).any(axis=0))
        return (
            np.isin(np.arange(len(self.spread)), sources(self.method.fit.predictor.spaces)[outcomes]) & self.final.wrong
        )

    @property
    def lost(self) -> np.ndarray:
        """By column, whether the fit does not follow the log, even with the disturbances that the family has."""
        excused = self.has_unlogged and self._disturbed and self._enclosed
        return np.append(self.final.beyond_noise[:-1] > LOST * self.spread[:-1], False) & (not excused)

    @property
    def _disturbed(self) -> bool:
        return self.method.disturbed and not any(estimate.at_end for estimate in self.method.fit.found.values())

    @property
    def _enclosed(self) -> bool:
        return (self.enclosure.share or 0) >= ENCLOSED

    @property
    def trusted(self) -> bool:
        """Whether the fitted values are the plant's, and do not make up for something that the simulator lacks."""
        return not self.missed.any() and (self._disturbed or not self.lost.any())

    @property
    def narrows(self) -> bool:
        """A fit that does not follow the log narrows none of the given ranges."""
        return self.trusted and not self.lost.any()

    @property
    def family(self) -> Ends:
        if self.narrows:
            return self.enclosure.family
        return {name: self.enclosure.family[name] if name in self.tried else x for name, x in self.ranges.items()}

    @property
    def misfit(self) -> np.ndarray:
        """By column, whether an error is left that the family does not explain."""
        large = np.append(self.final.beyond_noise[:-1] > LARGE * self.spread[:-1], False)
        return self.missed | self.lost | (large & (not (self.narrows and self._enclosed)))

    @property
    def noisier(self) -> np.ndarray:
        """By column, whether the log's sensor is noisier than the simulator's."""
        return np.append((self.final.noise > 1.3 * self.final.own_noise + 0.02 * self.spread)[:-1], False)

    @property
    def transitions(self) -> bool:
        """Whether the log's rows are steps of the problem that training solves."""
        complete = all(np.isfinite(run.columns[:-1]).all() for run in self.runs) and not self.intake.disturbances
        like_its_own = not self.named(self.final.wrong | self.noisier)
        return complete and (like_its_own or self.method.by_steps)

"""The point of a family at which a controller comes nearest to breaking each limit.

The search is guided by each episode's peak, and not by whether it breaks the limit, which is rare and so says little.
It surveys the whole box, and then climbs from the hardest episodes, one parameter at a time. A climb keeps its
episode's seed, so that only the plant changes. A loop often fails in two opposite ways, as with too little gain and too
much, and the survey may show only one. So one more climb starts from the far side of the family.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hytq.config.ranges import Ranges
from hytq.scenarios import Scenarios

Peaks = Callable[[Scenarios], np.ndarray]  # how far each episode passes each limit, [episodes, limits]

CLOSE_VALUES = 9  # of a parameter, in a scan between the neighbours of its worst value so far
FINEST = 5e-4  # of a range: the spacing at which those scans end
HARDEST = 8  # episodes that are kept for each limit


@dataclass(frozen=True)
class WorstCase:
    points: np.ndarray  # [limits, parameters]
    scenarios: Scenarios  # fresh episodes at those points, which played no part in choosing them
    peaks: np.ndarray  # of those episodes, [points, episodes, limits], for each point that differs from the others
    plants: int  # that were tried
    spacing: float  # of the scans across each whole range, as a share of it

    @property
    def hardest(self) -> Scenarios:
        """The episodes that came nearest to each limit."""
        order = np.argsort(-self.peaks.reshape(len(self.scenarios.seeds), -1), axis=0, kind="stable")
        return self.scenarios.take(np.unique(order[:HARDEST]))


def find(
    peaks_of: Peaks, ranges: Ranges, limits: int, effort: int, episodes: int, rng: np.random.Generator
) -> WorstCase:
    """Finds each limit's worst point, and plays `episodes` fresh ones there. `effort` is the survey's size."""
    search = _Search(peaks_of, ranges, effort, rng)
    points = search.worst_points() if ranges.names else np.zeros((limits, 0))
    scenarios = repeated(points, episodes, rng)
    peaks = peaks_of(scenarios).reshape(-1, episodes, limits)
    return WorstCase(points, scenarios, peaks, len(search.tried), 1 / (search.values - 1))


def repeated(points: np.ndarray, episodes: int, rng: np.random.Generator) -> Scenarios:
    """Returns fresh episodes at each of the points that differ."""
    distinct = np.array([*dict.fromkeys(map(tuple, points))])
    return Scenarios.at(np.repeat(distinct, episodes, axis=0), rng)


def survey(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns `count` places in a unit cube of `size` dimensions: half spread evenly, and half at its corners."""
    from scipy.stats import qmc  # half a second to import

    spread = qmc.Sobol(max(1, size), seed=rng).random(count // 2)[:, :size]
    return np.vstack([spread, spread.round()])


class _Search:
    """It works on places in the unit cube, which stand for the family's points."""

    def __init__(self, peaks_of: Peaks, ranges: Ranges, effort: int, rng: np.random.Generator) -> None:
        self._peaks_of = peaks_of
        self._ranges = ranges
        self._effort = effort
        self._rng = rng
        self._size = len(ranges.names)
        self.values = 1 + max(4, effort // 2 // max(1, self._size))  # of a parameter in a scan
        self.tried: set[bytes] = set()

    def worst_points(self) -> np.ndarray:
        """Returns the worst point of each limit, [limits, parameters]."""
        surveyed = Scenarios.at(survey(self._size, self._effort, self._rng), self._rng)
        peaks = self._play(surveyed.points, surveyed.seeds)
        starts = np.argsort(-peaks, axis=0, kind="stable")[: 3 if self._effort > 128 else 2]
        limits = np.tile(np.arange(peaks.shape[1]), len(starts) + 1)  # the one that each climb is after
        climbs = surveyed.take(starts.ravel()).then(self._opposite(surveyed.take(starts[0])))
        places = climbs.points
        seeds = climbs.seeds
        for _ in range(2):
            places = self._climbed(places, seeds, limits, 1, self.values)
        spacing = 1 / (self.values - 1)
        while spacing > FINEST and (places != places.round()).any():
            places = self._climbed(places, seeds, limits, 2 * spacing, CLOSE_VALUES)
            spacing *= 2 / (CLOSE_VALUES - 1)
        finalists = np.unique(np.vstack([places, surveyed.points[starts[0]]]), axis=0)
        return self._ranges.points(self._riskiest(finalists))

    def _opposite(self, hardest: Scenarios) -> Scenarios:
        """Moves each parameter to where each limit's hardest episode is mildest, and takes the hardest one there."""
        limits = np.arange(len(hardest.seeds))
        values, peaks = self._scanned(hardest.points, hardest.seeds, limits, 1, CLOSE_VALUES)
        places = np.take_along_axis(values, peaks.argmin(axis=2)[..., None], axis=2)[..., 0]
        seeds = self._rng.integers(2**31, size=self._effort // 4)
        return Scenarios(places, seeds[self._play(places[:, None], seeds)[limits, :, limits].argmax(axis=1)])

    def _climbed(
        self, places: np.ndarray, seeds: np.ndarray, limits: np.ndarray, span: float, count: int
    ) -> np.ndarray:
        """Moves to the worst change of a single parameter, or to the worst changes of all of them together."""
        climbs = np.arange(len(places))
        values, peaks = self._scanned(places, seeds, limits, span, count)
        together = np.take_along_axis(values, peaks.argmax(axis=2)[..., None], axis=2)[..., 0]
        strongest = np.eye(self._size, dtype=bool)[peaks.max(axis=2).argmax(axis=1)]
        options = np.stack([places, np.where(strongest, together, places), together], axis=1)
        return options[climbs, self._play(options, seeds[:, None])[climbs, :, limits].argmax(axis=1)]

    def _scanned(
        self, places: np.ndarray, seeds: np.ndarray, limits: np.ndarray, span: float, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Tries `count` values of each parameter alone, over `span` of its range.

        Returns the values and their peaks, each [climbs, parameters, count].
        """
        lowest = np.clip(places - span / 2, 0, 1 - span)
        values = lowest[:, :, None] + np.linspace(0, span, count)
        changed = np.eye(self._size, dtype=bool)[:, None, :]
        scans = np.where(changed, values[..., None], places[:, None, None, :])
        return values, self._play(scans, seeds[:, None, None])[np.arange(len(places)), :, :, limits]

    def _riskiest(self, places: np.ndarray) -> np.ndarray:
        """Returns each limit's place where most of the same episodes break it, or else where they come nearest."""
        seeds = self._rng.integers(2**31, size=self._effort // 4)
        peaks = np.sort(self._play(places[:, None], seeds), axis=1)
        tails = peaks[:, -max(1, len(seeds) // 16) :].mean(axis=1)
        return places[np.lexsort([tails, (peaks > 0).sum(axis=1)], axis=0)[-1]]

    def _play(self, places: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Returns the peaks [..., limits] at places [..., parameters], with seeds that are broadcast against them."""
        shape = np.broadcast_shapes(places.shape[:-1], seeds.shape)
        points = self._ranges.points(np.broadcast_to(places, (*shape, self._size)).reshape(-1, self._size))
        self.tried.update(point.tobytes() for point in points)
        return self._peaks_of(Scenarios(points, np.broadcast_to(seeds, shape).ravel())).reshape(*shape, -1)

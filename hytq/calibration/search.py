"""Robust least squares over a box of parameters, from several starts, with SciPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import qmc

from hytq.config.ranges import Ranges

OUTLIER = 3.0  # deviations, past which an error counts in proportion and no longer by its square
STARTS = 3  # local searches, at most


@dataclass
class Problem:
    """A point has a place in the unit cube for each parameter of `box`, and then for each start of each run.

    `residuals` gives [points, rows, outcomes], scaled, and NaN where nothing counts. `runs` numbers each row's run.
    """

    residuals: Callable[[Sequence[np.ndarray]], np.ndarray]
    box: Ranges
    runs: np.ndarray
    starts: int = 0  # of each run
    step: float = 1e-3  # of the finite differences

    def costs(self, points: Sequence[np.ndarray]) -> np.ndarray:
        squares = np.square(np.nan_to_num(self.residuals(points)) / OUTLIER)
        return (2 * OUTLIER**2 * (np.sqrt(1 + squares) - 1)).sum(axis=(1, 2))

    def slopes(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and their Jacobian [rows, outcomes, point]. A start is nudged in every run at once."""
        shared, own = len(self.box.names), np.arange(len(point))
        groups = [own == at for at in np.flatnonzero(~self.box.whole)]
        groups += [(own >= shared) & ((own - shared) % self.starts == at) for at in range(self.starts)]
        nudges = np.where(point > 0.5, -self.step, self.step)
        first, *others = np.nan_to_num(self.residuals([point, *(point + group * nudges for group in groups)]))
        jacobian = np.zeros((*first.shape, len(point)))
        for group, other in zip(groups, others, strict=True):
            for at in np.flatnonzero(group):
                rows = self.runs == (at - shared) // self.starts if at >= shared else slice(None)
                jacobian[rows, :, at] = (other - first)[rows] / nudges[at]
        return first, jacobian

    def descend(self, point: np.ndarray, evaluations: int = 30) -> tuple[np.ndarray, float]:
        """A local minimum, and its cost. Whole numbers move one at a time, while that helps."""
        point, cost = self._continuous(point, evaluations)
        for at in np.flatnonzero(self.box.whole):
            for direction in (-1, 1):
                while 0 <= point[at] + direction * self.box.grain[at] <= 1 + 1e-9:
                    moved = np.clip(point + direction * self.box.grain[at] * (np.arange(len(point)) == at), 0, 1)
                    if (found := self._continuous(moved, evaluations))[1] >= cost:
                        break
                    point, cost = found
        return point, cost

    def _continuous(self, point: np.ndarray, evaluations: int) -> tuple[np.ndarray, float]:
        free = np.append(~self.box.whole, np.ones(len(point) - len(self.box.names), bool))
        if not free.any():
            return point, float(self.costs([point])[0])

        def whole(values: np.ndarray) -> np.ndarray:
            (result := point.copy())[free] = values
            return result

        @lru_cache(maxsize=1)  # one pass gives both, since the replays run side by side
        def linearised(values: bytes) -> tuple[np.ndarray, np.ndarray]:
            return self.slopes(whole(np.frombuffer(values)))

        found = least_squares(
            lambda values: linearised(values.tobytes())[0].flatten(),
            point[free].clip(1e-4, 1 - 1e-4),
            lambda values: linearised(values.tobytes())[1].reshape(-1, len(point))[:, free],
            bounds=(0, 1),
            loss="soft_l1",
            f_scale=OUTLIER,
            ftol=1e-5,
            xtol=1e-7,
            gtol=1e-12,
            max_nfev=evaluations,
        )
        return whole(found.x), 2 * found.cost

    def search(self, guesses: Sequence[np.ndarray]) -> np.ndarray:
        """The best of several local minima, from the guesses and an even spread. It stops when two agree."""
        shared, first = len(self.box.names), guesses[0]
        spread = qmc.Sobol(max(1, shared), seed=0).random_base2((4 * shared + 3).bit_length())[:, :shared]
        spread_points = [np.append(self.box.snapped(point), first[shared:]) for point in spread[: 64 * shared]]
        points = [*{point.round(9).tobytes(): point for point in [*guesses, *spread_points]}.values()]
        found: list[tuple[np.ndarray, float]] = []
        for at in np.argsort(self.costs(points), kind="stable")[:STARTS]:
            found.append(self.descend(points[at], 20))
            best, *others = sorted(cost for _, cost in found)
            if best < 1e-8 * len(self.runs) or (others and others[0] < 1.01 * best):
                break
        return min(found, key=lambda one: one[1])[0]

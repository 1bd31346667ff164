"""Robust least squares over a box of parameters, from several starts, with SciPy."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from hytq.config.ranges import Ranges

OUTLIER = 3.0  # deviations, past which an error counts in proportion and no longer by its square
SETTLED = 0.03  # standard errors: a descent ends when its next Gauss-Newton step is shorter
MOST_DESCENTS = 3  # of one search

Points = Sequence[np.ndarray]


class Minimum(NamedTuple):
    point: np.ndarray
    cost: float


class Problem:
    """A point has a place in the unit cube for each parameter of the `box`, and then for each start of each run."""

    def __init__(
        self, residuals: Callable[[Points], np.ndarray], box: Ranges, runs: np.ndarray, starts: int, step: float
    ) -> None:
        self.residuals = residuals  # gives [points, rows, outcomes], scaled, and NaN where nothing counts
        self.box = box
        self.runs = runs  # the run of each row, counted from 0
        self.starts = starts  # of each run
        self.step = step  # of the finite differences
        self.linearised = lru_cache(2)(self._linearised)  # SciPy asks for each part, and the intervals for both again

    def costs(self, points: Points) -> np.ndarray:
        """Returns the soft L1 loss of each point."""
        squares = np.square(np.nan_to_num(self.residuals(points)) / OUTLIER)
        return OUTLIER**2 * (np.sqrt(1 + squares) - 1).sum(axis=(1, 2))

    def _linearised(self, *places: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the residuals [rows, outcomes], and their Jacobian [rows, outcomes, coordinates].

        SciPy's own differences would replay one point after another. These run side by side, and nudge a start in
        every run at once.
        """
        point = np.array(places)
        shared = len(self.box.names)
        groups = [np.array([at]) for at in np.flatnonzero(~self.box.whole)]
        groups += [np.arange(shared + start, len(point), self.starts) for start in range(self.starts)]
        nudges = np.where(point > 0.5, -self.step, self.step)
        nudged = [moved(point, group, (point + nudges)[group]) for group in groups]
        residuals, *others = np.nan_to_num(self.residuals([point, *nudged]))
        jacobian = np.zeros((*residuals.shape, len(point)))
        for group, other in zip(groups, others, strict=True):
            coordinates = group[self.runs % len(group)]  # the one that acts on each row
            jacobian[np.arange(len(residuals)), :, coordinates] = (other - residuals) / nudges[coordinates, None]
        return residuals, jacobian

    def descend(self, point: np.ndarray, evaluations: int = 30) -> Minimum:
        """Returns a local minimum. Whole numbers move one at a time, for as long as that helps."""
        best = self._descend_continuous(point, evaluations)
        for at in np.flatnonzero(self.box.whole):
            for stride in (-self.box.grain[at], self.box.grain[at]):
                while -1e-9 <= best.point[at] + stride <= 1 + 1e-9:
                    trial = self._descend_continuous(moved(best.point, at, best.point[at] + stride), evaluations)
                    if trial.cost >= best.cost:
                        break
                    best = trial
        return best

    def _descend_continuous(self, point: np.ndarray, evaluations: int) -> Minimum:
        free = np.setdiff1d(np.arange(len(point)), np.flatnonzero(self.box.whole))
        if not len(free):
            return Minimum(point, self.costs([point])[0])

        def jacobian(values: np.ndarray) -> np.ndarray:
            """Returns zeros, at which SciPy stops, once the next step would be far within the noise."""
            errors, slopes = self.linearised(*moved(point, free, values))
            slopes = slopes.reshape(-1, len(point))[:, free]
            return np.zeros_like(slopes) if _is_settled(errors.ravel(), slopes) else slopes

        result = least_squares(
            lambda values: self.linearised(*moved(point, free, values))[0].flatten(),
            point[free].clip(1e-4, 1 - 1e-4),
            jacobian,
            bounds=(0, 1),
            loss="soft_l1",
            f_scale=OUTLIER,
            ftol=1e-5,
            xtol=1e-7,
            gtol=1e-12,
            max_nfev=evaluations,
        )
        return Minimum(moved(point, free, result.x), result.cost)

    def search(self, points: Points) -> Minimum:
        """Descends from the best of these points and of a Latin hypercube, until two minima agree."""
        shared = len(self.box.names)
        count = 2 ** (4 * shared + 3).bit_length()
        spread = (np.random.default_rng(0).random((count, shared)).argsort(axis=0) + 0.5) / count
        points = [*points, *(np.append(self.box.snapped(place), points[0][shared:]) for place in spread)]
        points = [*{point.round(9).tobytes(): point for point in points}.values()]
        minima = []
        for at in np.argsort(self.costs(points), kind="stable")[:MOST_DESCENTS]:
            minima.append(self.descend(points[at], 20))
            best, *others = sorted(minima, key=lambda minimum: minimum.cost)
            if best.cost < 5e-9 * len(self.runs) or (others and others[0].cost < 1.01 * best.cost):
                break
        return best


def loss_weights(errors: np.ndarray) -> np.ndarray:
    """Returns the factors with which plain least squares has the same minimum as the soft L1 loss."""
    return (1 + np.square(errors / OUTLIER)) ** -0.25


def _is_settled(errors: np.ndarray, slopes: np.ndarray) -> bool:
    weights = loss_weights(errors)
    errors = errors * weights
    slopes = slopes * weights[:, None]
    gain = slopes @ np.linalg.lstsq(slopes, errors, rcond=None)[0]
    return gain @ gain * np.count_nonzero(errors) < SETTLED**2 * (errors @ errors)


def moved(point: np.ndarray, coordinates: np.ndarray | int, places: np.ndarray | float) -> np.ndarray:
    point = point.copy()
    point[coordinates] = places
    return point

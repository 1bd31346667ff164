"""How surely a log tells each parameter: a jackknife over blocks of rows that are longer than the errors last."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog
from scipy.special import stdtrit

from hytq.calibration.errors import lasting_steps
from hytq.calibration.search import OUTLIER, Problem

CONFIDENCE = 0.95
LEAST_MARGIN = 5e-4  # of the range: no interval is narrower to either side
FEWEST, MOST = 6, 40  # blocks
PRIOR = 1e-2  # a direction that changes nothing gets a variance of 1 over this, far longer than the box


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    identified: bool
    tangled: bool = False  # the log tells only a combination of this and others
    felt: bool = True  # it changes something that the log shows
    at_end: bool = False  # the log asks for a value outside the range

    def rules_out(self, value: float) -> bool:
        """Clearly so: at twice the interval's width."""
        return self.identified and abs(value - self.value) > 2 * max(self.high - self.value, self.value - self.low)


def blocks(residuals: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """A number for each row. With many runs, each block is whole runs."""
    if (count := len(np.unique(runs))) >= 12:
        return np.unique(runs, return_inverse=True)[1] * min(count, MOST) // count
    return np.arange(len(runs)) * int(np.clip(len(runs) / (4 * lasting_steps(residuals)), FEWEST, MOST)) // len(runs)


def estimates(problem: Problem, point: np.ndarray, inflation: float = 1.0) -> dict[str, Estimate]:
    box, shared = problem.box, len(problem.box.names)
    residuals, jacobian = problem.slopes(point)
    counted = np.abs(jacobian).any(axis=(1, 2)) | residuals.any(axis=1)
    residuals, jacobian = residuals[counted], jacobian[counted]
    groups = np.repeat(blocks(residuals, problem.runs[counted]) if counted.any() else [], residuals.shape[1])
    weights = (1 + np.square(residuals.ravel() / OUTLIER)) ** -0.25
    errors, slopes = residuals.ravel() * weights, jacobian.reshape(-1, len(point)) * weights[:, None]
    slopes, of_starts = slopes[:, :shared], slopes[:, shared:]
    slopes = slopes - of_starts @ np.linalg.lstsq(of_starts, slopes, rcond=1e-6)[0] if problem.starts else slopes
    covariance, beyond, count = _jackknife(errors, slopes, groups)

    own, quantile = point[:shared], stdtrit(max(count - 1, 1), (1 + CONFIDENCE) / 2) * inflation
    variances, axes = np.linalg.eigh(covariance)
    variances, margins = variances.clip(1e-20), quantile * np.sqrt(covariance.diagonal())
    lows, highs = _extents(own, axes, quantile * np.sqrt(variances))
    lows = np.minimum(np.maximum(lows, own - margins), own - LEAST_MARGIN)
    highs = np.maximum(np.minimum(highs, own + margins), own + LEAST_MARGIN)
    sloped = np.abs(slopes).max(axis=0, initial=0) > 0
    for at in np.flatnonzero(~sloped):
        lows[at], highs[at] = _plateau(problem, point, at)
    margins, felt = np.where(sloped, margins, highs - lows), sloped | (highs - lows < 1)

    # Tangled: it is uncertain mostly along a direction as long as the box, and would not be with the others known.
    loose = axes**2 @ (variances * (variances > 0.25)) > 0.9 * covariance.diagonal()
    alone = quantile / np.sqrt(axes**2 @ (1 / variances))
    tangled = sloped & loose & (alone < 0.3 * margins) & (margins > 0.03)
    tangled &= tangled.sum() > 1
    # A range that was narrow to begin with need not shrink.
    tight = box.nearest(highs) - box.nearest(lows) <= 0.2 * np.abs(box.nearest(own))
    identified = ((margins < 0.25) | (tight & (margins < 1))) & ~tangled & felt
    at_end = (np.abs(beyond) > np.maximum(margins, 0.01)) & (np.minimum(own, 1 - own) < 0.02)
    flags = np.column_stack([identified, tangled, felt, at_end]).tolist()
    values = zip(*(box.settings(box.nearest(unit)).values() for unit in (own, lows, highs)), strict=True)
    return {name: Estimate(*ends, *own) for name, ends, own in zip(box.names, values, flags, strict=True)}


def _jackknife(errors: np.ndarray, slopes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The covariance; the step that the fit would still take with no bounds; and the number of blocks."""
    norms = np.where(slopes.any(axis=0), np.linalg.norm(slopes, axis=0), 1)
    left, sizes, right = np.linalg.svd(slopes / norms, full_matrices=False)
    told = sizes > 3e-3  # below that, a direction's slope is the error of the finite differences
    slopes, flat = (left * sizes * told) @ right * norms, np.linalg.qr((right[~told] / norms).T)[0]
    curvature, pull = slopes.T @ slopes + PRIOR * np.eye(len(norms)), slopes.T @ errors
    parts = [(slopes[groups == group], errors[groups == group]) for group in np.unique(groups)]
    moves = np.array([np.linalg.solve(curvature - x.T @ x, pull - x.T @ y) for x, y in parts]).reshape(-1, len(norms))
    centred = moves - moves.sum(axis=0) / max(1, len(moves))
    covariance = centred.T @ centred * (1 - 1 / max(1, len(moves))) + flat @ flat.T / PRIOR
    return covariance, np.linalg.solve(curvature, pull), len(parts)


def _plateau(problem: Problem, point: np.ndarray, at: int) -> tuple[float, float]:
    """How far a parameter with no slope can go before the fit is worse."""
    line = np.arange(0, 1 + 1e-9, max(problem.box.grain[at], 1 / 32)) if problem.box.whole[at] else np.linspace(0, 1, 9)
    tried = np.unique([*line, point[at]])
    own, *costs = problem.costs([point, *(np.where(np.arange(len(point)) == at, x, point) for x in tried)])
    worse = tried[np.array(costs) > own * (1 + 4 / len(problem.runs)) + 1e-9]
    below, above = worse[worse < point[at]].max(initial=-1), worse[worse > point[at]].min(initial=2)
    if problem.box.whole[at]:
        return tried[tried > below].min(), tried[tried < above].max()
    return max(below, 0), min(above, 1)


def _extents(point: np.ndarray, axes: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each parameter can go inside the box, while the move along each axis stays within its margin."""
    limits = np.vstack([axes.T, -axes.T]), np.tile(margins + 1e-6, 2), None, None, np.column_stack([-point, 1 - point])
    lows, highs = ([linprog(sign * goal, *limits).x @ goal for goal in np.eye(len(point))] for sign in (1, -1))
    return point + lows, point + highs

"""How surely a log tells each parameter: a jackknife over blocks of rows that are longer than the errors last.

All lengths here are in the unit cube of the parameters' ranges.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog
from scipy.special import stdtrit

from hytq.calibration.least_squares import Problem, loss_weights, moved

CONFIDENCE = 0.95
LEAST_MARGIN = 5e-4  # no interval is narrower to either side
FEWEST_BLOCKS = 6
MOST_BLOCKS = 40
PRIOR = 1e-2  # a direction that changes nothing gets a variance of 1 over this, far longer than the cube


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    identified: bool = True
    tangled: bool = False  # the log tells only a combination of this and others
    felt: bool = True  # it changes something that the log shows
    at_end: bool = False  # the log asks for a value outside the range

    def rules_out(self, value: float) -> bool:
        """Returns whether the value is clearly wrong, by twice the interval's width."""
        return self.identified and abs(value - self.value) > 2 * max(self.high - self.value, self.value - self.low)


Estimates = dict[str, Estimate]


def estimate(problem: Problem, point: np.ndarray, widening: float) -> Estimates:
    """Returns an interval for each parameter round this minimum, `widening` times as wide as the jackknife's."""
    box = problem.box
    if not box.names:
        return {}
    best = point[: len(box.names)]
    errors, slopes, blocks = _linear_model(problem, point)
    covariance, unbounded_step = _jackknife(errors, slopes, blocks)
    quantile = widening * stdtrit(max(len(np.unique(blocks)) - 1, 1), (1 + CONFIDENCE) / 2)
    margins = quantile * np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance)
    variances = variances.clip(1e-20)
    below, above = np.minimum(_room(best, axes, quantile * np.sqrt(variances)), margins).clip(LEAST_MARGIN)
    lows = best - below
    highs = best + above

    has_slope = slopes.any(axis=0)
    for at in np.flatnonzero(~has_slope):
        lows[at], highs[at] = _plateau(problem, point, at)
        margins[at] = highs[at] - lows[at]
    felt = has_slope | (margins < 1)

    # A tangled one is uncertain mostly along a direction as long as the cube, and would not be with the others known.
    is_loose = axes**2 @ (variances * (variances > 0.25)) > 0.9 * covariance.diagonal()
    margins_alone = quantile / np.sqrt(axes**2 @ (1 / variances))
    tangled = has_slope & is_loose & (margins_alone < 0.3 * margins) & (margins > 0.03)
    tangled &= tangled.sum() > 1
    # A range that was narrow to begin with need not shrink.
    is_tight = box.nearest(highs) - box.nearest(lows) <= 0.2 * np.abs(box.nearest(best))
    identified = (margins < np.where(is_tight, 1, 0.25)) & ~tangled
    at_end = (np.abs(unbounded_step) > margins.clip(0.01)) & (np.minimum(best, 1 - best) < 0.02)

    numbers = [box.settings(box.nearest(places)).values() for places in (best, lows, highs)]
    flags = np.array([identified, tangled, felt, at_end]).tolist()
    return dict(zip(box.names, map(Estimate, *numbers, *flags), strict=True))


def _linear_model(problem: Problem, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the errors as the loss weighs them, their slopes beyond what the starts can do, and the block of each."""
    residuals, jacobian = problem.linearised(*point)
    counted = jacobian.any(axis=(1, 2)) | residuals.any(axis=1)
    residuals = residuals[counted]
    weights = loss_weights(residuals)
    weighted = (jacobian[counted] * weights[..., None]).reshape(-1, len(point))
    slopes, of_starts = np.hsplit(weighted, [len(problem.box.names)])
    slopes = slopes - of_starts @ np.linalg.lstsq(of_starts, slopes, rcond=1e-6)[0]
    return (residuals * weights).ravel(), slopes, _blocks(residuals, problem.runs[counted]).repeat(residuals.shape[1])


def _blocks(residuals: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Returns the number of each row's block. With many runs, each block is whole runs."""
    names, numbers = np.unique(runs, return_inverse=True)
    if len(names) >= 2 * FEWEST_BLOCKS:
        return numbers * min(len(names), MOST_BLOCKS) // len(names)
    lasting = max([1.0, *(_autocorrelation_time(column) for column in residuals.T if column.any())])
    return np.arange(len(runs)) * int(np.clip(len(runs) / (4 * lasting), FEWEST_BLOCKS, MOST_BLOCKS)) // len(runs)


def _autocorrelation_time(errors: np.ndarray) -> float:
    """Returns the sum of the autocorrelations to either side, up to the first negative one."""
    spectrum = np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2
    correlations = np.fft.irfft(spectrum)[: len(errors)] / (errors @ errors)
    return 2 * correlations[np.minimum.accumulate(correlations) >= 0].sum() - 1


def _jackknife(errors: np.ndarray, slopes: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the covariance of the parameters, and the step that the fit would still take if it had no bounds."""
    norms = np.where(slopes.any(axis=0), np.linalg.norm(slopes, axis=0), 1)
    left, sizes, right = np.linalg.svd(slopes / norms, full_matrices=False)
    is_told = sizes > 3e-3  # below that, a direction's slope is the error of the finite differences
    slopes = (left * sizes * is_told) @ right * norms
    untold, _ = np.linalg.qr((right[~is_told] / norms).T)

    def step(kept: np.ndarray) -> np.ndarray:
        curvature = slopes[kept].T @ slopes[kept] + PRIOR * np.eye(len(norms))
        return np.linalg.solve(curvature, slopes[kept].T @ errors[kept])

    steps = np.array([step(blocks != block) for block in np.union1d(blocks, [0])])
    return (len(steps) - 1) * np.cov(steps.T, bias=True) + untold @ untold.T / PRIOR, step(blocks >= 0)


def _room(point: np.ndarray, axes: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Returns how far down and up each parameter can go in the cube, within the margin along each axis."""
    sides = np.vstack([axes.T, -axes.T])
    bounds = np.column_stack([-point, 1 - point])
    goals = np.vstack([np.eye(len(point)), -np.eye(len(point))])
    return -np.reshape([linprog(goal, sides, np.tile(margins + 1e-6, 2), bounds=bounds).fun for goal in goals], (2, -1))


def _plateau(problem: Problem, point: np.ndarray, at: int) -> tuple[float, float]:
    """Returns how far to either side a parameter with no slope can go before the fit is worse."""
    is_whole = problem.box.whole[at]
    tried = np.union1d(np.arange(0, 1 + 1e-9, max(problem.box.grain[at], 1 / 32) if is_whole else 1 / 8), point[at])
    best, *costs = problem.costs([point, *(moved(point, at, place) for place in tried)])
    worse = tried[np.array(costs) > best * (1 + 4 / len(problem.runs)) + 1e-9]
    below = worse[worse < point[at]].max(initial=-1)
    above = worse[worse > point[at]].min(initial=2)
    if is_whole:
        return tried[tried > below].min(), tried[tried < above].max()
    return max(below, 0), min(above, 1)

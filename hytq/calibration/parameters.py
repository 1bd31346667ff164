"""Which values of the uncertain parameters fit a log, how surely, and which of them it cannot tell."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog
from scipy.special import stdtrit

from hytq.calibration.evidence import Evidence, paired
from hytq.calibration.predictors import Predictor
from hytq.calibration.search import Misfit, Optimum, solve
from hytq.config.ranges import Ranges

CONFIDENCE = 0.95
LEAST_MARGIN = 5e-4  # of the range: no interval is narrower to either side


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


def estimate(
    predictor: Predictor, evidence: Evidence, ranges: Mapping[str, tuple[float, float]], nominal: Mapping[str, float]
) -> dict[str, Estimate]:
    """The mean outcomes settle what they can. A parameter that they leave alone may still set the noise's size."""
    found = {name: Estimate(low, low, high, True) for name, (low, high) in ranges.items() if low == high}
    box = Ranges({name: ends for name, ends in ranges.items() if name not in found}, logarithmic=True)
    spread, start = np.repeat(evidence.spread, evidence.widths), np.array([nominal[name] for name in box.names], float)

    regressed = not predictor.sets_state

    def settings(unit: np.ndarray) -> dict[str, float]:
        return {name: one.value for name, one in found.items()} | box.settings(box.nearest(unit))

    def of_means(unit: np.ndarray) -> Misfit:
        prediction = predictor.at(settings(unit))(evidence)
        noise = np.sqrt(2 * prediction.variances.max(axis=(0, 1))) / spread * predictor.noisy
        return Misfit(evidence.errors(prediction.means) / spread, prediction.weights, noise, regressed)

    def of_variances(unit: np.ndarray) -> Misfit:
        prediction = predictor.at(settings(unit))(evidence)
        errors = (squares - prediction.variances) / spread**2
        errors[..., -1] *= evidence.has_rewards
        # A large square is no outlier, and each row has a simulated square of its own.
        return Misfit(errors, prediction.weights, np.full(len(spread), 1e6), regressed=False)

    if box.names:
        solution = solve(of_means, box, _placed(box, start), evidence, predictor.spacing)
        found |= _estimates(solution, box, evidence)
        unsettled = np.array([not (found[name].identified or found[name].tangled) for name in box.names])
        if predictor.noisy and unsettled.any():
            errors = of_means(solution.point).errors * spread
            box, squares = box.only(unsettled), paired(errors, errors)
            by_noise = _estimates(
                solve(of_variances, box, _placed(box, start[unsettled]), evidence, 0.15), box, evidence
            )
            found |= {name: one for name, one in by_noise.items() if one.identified}
    return {name: found[name] for name in ranges}


def _placed(box: Ranges, point: np.ndarray) -> np.ndarray:
    return box.unit(point.clip(box.low, box.high))


def _estimates(solution: Optimum, box: Ranges, evidence: Evidence) -> dict[str, Estimate]:
    point, covariance = solution.point, solution.covariance
    quantile = stdtrit(len(evidence.firsts) - 1, (1 + CONFIDENCE) / 2)
    variances, axes = np.linalg.eigh(covariance)
    margins = quantile * np.sqrt(covariance.diagonal())
    lows, highs = _extents(point, axes, quantile * np.sqrt(variances))
    lows = np.minimum(np.maximum(lows, point - margins), point - LEAST_MARGIN)
    highs = np.maximum(np.minimum(highs, point + margins), point + LEAST_MARGIN)
    lows, highs = np.where(solution.felt, [lows, highs], solution.limits)
    felt = solution.felt | (highs - lows < 1)

    # Tangled: it is uncertain mostly along a direction as long as the box, and would not be with the others known.
    loose = axes**2 @ (variances * (variances > 0.25)) > 0.9 * covariance.diagonal()
    alone = quantile / np.sqrt(axes**2 @ (1 / variances))
    tangled = solution.felt & loose & (alone < 0.3 * margins) & (margins > 0.03)
    tangled &= tangled.sum() > 1
    # A range that was narrow to begin with need not shrink.
    tight = box.nearest(highs) - box.nearest(lows) <= 0.2 * np.abs(box.nearest(point))
    identified = ((margins < 0.25) | (tight & (margins < 1))) & ~tangled
    at_end = (np.abs(solution.beyond) > np.maximum(margins, 0.01)) & (np.minimum(point, 1 - point) < 0.02)
    flags = np.column_stack([identified, tangled, felt, at_end]).tolist()
    values = zip(*(box.settings(box.nearest(unit)).values() for unit in (point, lows, highs)), strict=True)
    return {name: Estimate(*ends, *own) for name, ends, own in zip(box.names, values, flags, strict=True)}


def _extents(point: np.ndarray, axes: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each parameter can go inside the box, while the move along each axis stays within its margin."""
    limits = np.vstack([axes.T, -axes.T]), np.tile(margins + 1e-6, 2), None, None, np.column_stack([-point, 1 - point])
    lows, highs = ([linprog(sign * goal, *limits).x @ goal for goal in np.eye(len(point))] for sign in (1, -1))
    return point + lows, point + highs

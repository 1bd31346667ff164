"""Robust least squares over a box of parameters, by Gauss-Newton steps, with errors from the jackknife."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import lsq_linear

from hytq.calibration.evidence import Evidence, paired
from hytq.config.ranges import Ranges

MAX_STEPS = 12
OUTLIER = 5.0  # deviations, past which an error counts in proportion and no longer by its square
PRECISION = 1e-3  # of the log's spread: smaller errors are not told apart
FLAT = 1e-6  # an eigenvalue of the slopes' correlations below this is a direction that changes nothing


@dataclass(frozen=True)
class Misfit:
    errors: np.ndarray  # [estimates, N, outcomes], in units of the log's spread
    weights: np.ndarray  # [N]
    noise: np.ndarray  # [outcomes]: the largest error that the simulator's own noise makes
    regressed: bool  # each estimate is one regression's, so its errors do not average out over the rows


@dataclass(frozen=True)
class Optimum:
    """In the box's units."""

    point: np.ndarray
    covariance: np.ndarray  # as wide as the box in a direction that changes nothing
    beyond: np.ndarray  # how far past the box's ends the log would go
    felt: np.ndarray  # whether each parameter changes the predictions near the point
    limits: np.ndarray  # [2, parameters]: how far one that is not felt there can go before it is


class _Loss:
    """Huber's, on the scale of the errors at one point."""

    def __init__(self, misfit: Misfit, evidence: Evidence) -> None:
        def pooled(values: np.ndarray) -> np.ndarray:
            return np.repeat(evidence.by_column(values), evidence.widths)

        sizes = np.abs(misfit.errors.mean(axis=0))[misfit.weights >= misfit.weights.max() / 2]
        usual = np.quantile(sizes, 0.8, axis=0) / 1.28  # a normal error's deviation
        self._cut = np.sqrt(pooled(np.maximum(OUTLIER * np.maximum(usual, PRECISION), misfit.noise) ** 2))
        self._variance = pooled((np.minimum(sizes, self._cut) ** 2).mean(axis=0)) + PRECISION**2
        self._rows = misfit.weights[:, None]
        self.counted = np.ones(len(self._cut), bool)  # an outcome that no parameter moves would only add noise

    def _damping(self, errors: np.ndarray) -> np.ndarray:
        return self._cut / np.maximum(np.abs(errors.mean(axis=0)), self._cut)

    def weights(self, errors: np.ndarray) -> np.ndarray:
        return self._rows * self._damping(errors) / self._variance

    def __call__(self, errors: np.ndarray) -> float:
        terms = self.weights(errors) * (2 - self._damping(errors)) * paired(errors, errors)
        return float(terms[:, self.counted].sum())


class _Linear:
    """The errors near a point, as linear in the parameters."""

    def __init__(self, errors: np.ndarray, slopes: np.ndarray, firsts: np.ndarray, regressed: bool) -> None:
        """errors [estimates, N, outcomes] and slopes [estimates, N, outcomes, parameters], both weighted"""
        count = len(errors)
        self.felt = slopes.any(axis=(0, 1, 2))
        rows = [paired(slopes, slopes[..., [one]]).sum(axis=1) for one in range(slopes.shape[-1])]
        self._curvatures = np.add.reduceat(np.stack(rows, axis=1), firsts)  # by segment
        self._pulls = np.add.reduceat(-paired(slopes, errors[..., None]).sum(axis=1), firsts)
        each = np.einsum("gno,nop->gp", errors, slopes.mean(axis=0)) + np.einsum("no,gnop->gp", errors.mean(0), slopes)
        self._sampling = (each - each.mean(axis=0)) / np.sqrt(count * max(count - 1, 1))

        curvature = self._curvatures.sum(axis=0)
        sizes = np.sqrt(np.where(self.felt, curvature.diagonal(), 1.0))
        energies, axes = np.linalg.eigh(curvature / np.outer(sizes, sizes))
        scatter = (slopes @ (axes / sizes[:, None])).var(axis=0).sum(axis=(0, 1)) if regressed else 0
        firm = energies > np.maximum(max(FLAT, -3 * energies[0]), scatter)
        self._flat = np.linalg.qr(axes[:, ~firm] / sizes[:, None])[0]
        self._whitener = axes[:, firm] / np.sqrt(energies[firm]) / sizes[:, None]
        self._root = (axes[:, firm] * np.sqrt(energies[firm]) * sizes[:, None]).T

    def step(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The best move within these bounds, and a short one where the log does not care."""
        matrix = np.vstack([self._root, 0.3 * np.eye(len(low))])
        target = np.r_[self._pulls.sum(axis=0) @ self._whitener, np.zeros(len(low))]
        return lsq_linear(matrix, target, (low - 1e-12, high + 1e-12), method="bvls").x

    def size(self, step: np.ndarray) -> float:
        """Roughly in standard errors."""
        return float(np.linalg.norm(self._root @ step))

    def covariance(self, step: np.ndarray) -> np.ndarray:
        """The jackknife's over segments, plus what the simulator's finitely many draws add."""
        whitener, count = self._whitener, len(self._pulls)
        pulls = (self._pulls - self._curvatures @ step) @ whitener
        rest = (1 + 1e-3) * np.eye(whitener.shape[1]) - whitener.T @ self._curvatures @ whitener
        moves = (np.linalg.pinv(rest) @ (pulls - pulls.mean(axis=0))[..., None])[..., 0] @ whitener.T
        sampling = self._sampling @ whitener @ whitener.T
        covariance = moves.T @ moves * (count - 1) / count + sampling.T @ sampling + self._flat @ self._flat.T
        variances, axes = np.linalg.eigh(covariance)
        return (axes * variances.clip(1e-12, 1)) @ axes.T


def _real(slopes: np.ndarray, evidence: Evidence, regressed: bool) -> np.ndarray:
    """Which outcomes each parameter moves, [outcomes, parameters]. What the estimates do not agree on is noise."""

    def total(values: np.ndarray) -> np.ndarray:
        return evidence.by_column(values.sum(axis=0).T).T

    signal, scatter = total(paired(slopes, slopes)), slopes.var(axis=0)
    noise_floor = 4 * np.sqrt(2 * total(scatter**2)) / max(len(slopes) - 1, 1)
    if regressed:  # some of a regression's error is in every estimate, so a faint slope yields to a clear one
        noise_floor = total(scatter) * ((signal / (total(scatter) + 1e-9)).max(axis=0) / 10).clip(1, 20)
    return np.repeat(signal > noise_floor + 1e-9, evidence.widths, axis=0)


def solve(
    misfit_at: Callable[[np.ndarray], Misfit], box: Ranges, start: np.ndarray, evidence: Evidence, spacing: float
) -> Optimum:
    """`spacing` is the distance over which slopes are measured: the noisier the predictions, the longer."""
    rng, count = np.random.default_rng(0), 2 * len(box.names) + 2
    others = (rng.permuted(np.tile(np.arange(count), (len(box.names), 1)), axis=1).T + 0.5) / count
    point = box.snapped(start)
    misfit = misfit_at(point)
    loss = _Loss(misfit, evidence)
    for other in map(box.snapped, others):
        if loss((tried := misfit_at(other)).errors) < loss(misfit.errors):
            point, misfit = other, tried

    spacings = np.maximum(spacing, box.grain)
    for steps_left in reversed(range(MAX_STEPS)):
        loss = _Loss(misfit, evidence)
        slopes, nearby = [], []
        for one, middle in enumerate(np.where(box.whole, point, point.clip(spacing, 1 - spacing))):
            below, above = (_moved(box, point, one, middle + sign * spacings[one]) for sign in (-1, 1))
            lower, upper = misfit_at(below), misfit_at(above)
            slopes.append((upper.errors - lower.errors) / (above - below)[one])
            nearby += [(below, lower), (above, upper)] if box.whole[one] else []
        roots = np.sqrt(loss.weights(misfit.errors))
        weighted = np.stack(slopes, axis=-1) * roots[..., None]
        real = _real(weighted, evidence, misfit.regressed)
        linear, loss.counted = (
            _Linear(misfit.errors * roots, weighted * real, evidence.firsts, misfit.regressed),
            real.any(axis=1),
        )
        step = _step(linear, box, point)
        if linear.size(step) > 1 and np.abs(step).max() > spacing / 20 and steps_left:
            for share in (1, 0.3, 0.1):
                nearby.append((other := box.snapped(point + share * step), misfit_at(other)))
                if loss(nearby[-1][1].errors) < loss(misfit.errors):
                    break
        other, tried = min(nearby, key=lambda pair: loss(pair[1].errors), default=(point, misfit))
        if not steps_left or loss(tried.errors) >= loss(misfit.errors) - 1:
            break
        point, misfit = other, tried

    step = step if (np.abs(step) <= spacings).all() else 0 * step  # as far as the slopes were seen to hold
    free = point + linear.step(*np.outer([-10, 10], np.ones(len(box.names))))
    point, limits = box.snapped(point + step), np.outer([0.0, 1.0], np.ones(len(box.names)))
    loss.counted[:] = True

    def fits(one: int, value: float) -> bool:
        return loss(misfit_at(_moved(box, point, one, value)).errors) < loss(misfit.errors) + 0.2 * len(evidence)

    for one in np.flatnonzero(~linear.felt):
        point[one] = start[one] if fits(one, start[one]) else point[one]
        if len(misfit.errors) == 1:  # a limit that the log never reaches is bounded on one side
            limits[:, one] = [_furthest(partial(fits, one), point[one], end) for end in (0, 1)]
    return Optimum(point, linear.covariance(step), free - free.clip(0, 1), linear.felt, limits)


def _moved(box: Ranges, point: np.ndarray, one: int, value: float) -> np.ndarray:
    return box.snapped(np.where(np.arange(len(box.names)) == one, value, point))


def _furthest(fits: Callable[[float], bool], good: float, end: float) -> float:
    for _ in range(0 if fits(end) else 8):
        middle = (good + end) / 2
        good, end = (middle, end) if fits(middle) else (good, middle)
    return end


def _step(linear: _Linear, box: Ranges, point: np.ndarray) -> np.ndarray:
    """Whole numbers are rounded first, and the others then make up for that."""
    rounded = box.snapped(point + linear.step(-point, 1 - point)) - point
    return linear.step(np.where(box.whole, rounded, -point), np.where(box.whole, rounded, 1 - point))

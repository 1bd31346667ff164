"""Integrating many copies of an ODE over one step, each with its own error control, so that none affects another.

Dormand and Prince's explicit pair 5(4) serves until a copy proves stiff, and then the Rosenbrock method Rodas3 (Sandu
et al., 1997). SciPy's solvers would take one copy at a time, or one step size for all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

STIFF_AFTER, MOST_SUBSTEPS = 20, 20_000  # within one step

Rates = Callable[[np.ndarray], np.ndarray]  # of states [S, n]
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def _dormand_prince(rates: Rates, x: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slopes = [rates(x)]
    for weights in _STAGES:
        slopes.append(rates(new := x + h * _combined(weights, slopes)))
    return new, h * _combined(_ERROR, slopes)


def _combined(weights: tuple[float, ...], slopes: list[np.ndarray]) -> np.ndarray:
    total = weights[0] * slopes[0]
    for weight, slope in zip(weights[1:], slopes[1:], strict=True):
        if weight:
            total += weight * slope
    return total


def _rodas3(rates: Rates, x: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, nudges, eye = rates(x), 1e-7 * (np.abs(x) + 1e-4), np.eye(len(x))
    jacobian = np.array([(rates(x + eye[:, [at]] * nudges) - first) / nudges[at] for at in range(len(x))]).T
    matrix = np.nan_to_num(eye * (2 / h)[:, None, None] - jacobian, posinf=0, neginf=0)

    def solved(right: np.ndarray) -> np.ndarray:
        return np.linalg.solve(matrix, right.T[..., None])[..., 0].T

    k1 = solved(first)
    k2 = solved(first + 4 * k1 / h)
    k3 = solved(rates(x + 2 * k1) + (k1 - k2) / h)
    k4 = solved(rates(x + 2 * k1 + k3) + (k1 - k2 - 8 / 3 * k3) / h)
    return x + 2 * k1 + k3 + k4, k4


class Progress(NamedTuple):
    """Of each copy, along the last axis."""

    x: np.ndarray  # the states
    peaks: np.ndarray  # the largest size that each state has had
    sizes: np.ndarray  # of the next substep
    stiff: np.ndarray


def advance(rates_of: Callable[[Any], Rates], copies: Progress, seconds: float, tolerance: float) -> None:
    """Moves the copies on, in place. One that cannot be integrated becomes NaN.

    `rates_of` gives the equations of some copies. A substep may be off by `tolerance` times a state's peak.
    """
    (x, peaks, sizes, stiff), left = copies, np.full(len(copies.sizes), seconds)
    with np.errstate(all="ignore"):
        for count in range(MOST_SUBSTEPS):
            if not (going := left > 0).any():
                return
            stiff |= going & (count >= STIFF_AFTER)
            for method, order, chosen in ((_dormand_prince, 5, going & ~stiff), (_rodas3, 3, going & stiff)):
                if not chosen.any():
                    continue
                rows: Any = slice(None) if chosen.all() else np.flatnonzero(chosen)
                old, h = x[:, rows], np.minimum(sizes[rows], left[rows])
                new, error = method(rates_of(rows), old, h)
                reached = np.maximum(peaks[:, rows], np.abs(new))
                size = (np.abs(error) / (tolerance * (reached + 1e-6))).max(axis=0)
                good, cut = size <= 1, h < sizes[rows]
                wanted = h * np.fmin(np.fmax(0.9 * size ** (-1 / order), 0.2), 5)
                sizes[rows] = np.where(good & cut, np.maximum(sizes[rows], wanted), wanted)
                lost = wanted < 1e-14 * seconds
                x[:, rows] = np.where(good, new, np.where(lost, np.nan, old))
                peaks[:, rows] = np.where(good, reached, peaks[:, rows])
                left[rows] = np.where(good, left[rows] - h, np.where(lost, 0, left[rows]))
    x[:, left > 0] = np.nan

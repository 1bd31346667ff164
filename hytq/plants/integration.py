"""Integrating many copies of an ODE over one step, each with its own error control, so that none affects another.

Dormand and Prince's explicit pair 5(4) serves until a copy proves stiff, and then the Rosenbrock method Rodas3 (Sandu
et al., 1997). SciPy's solvers would take one copy at a time, or one step size for all.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

STIFF_AFTER = 20  # substeps within one step
MOST_SUBSTEPS = 20_000

Rates = Callable[[np.ndarray], np.ndarray]  # of states [S, n]
Terms = Callable[[], np.ndarray]  # computes a, b, c, d, e [5, S, n] of x(θ) = a + θ(b + (1−θ)(c + θ(d + (1−θ)e)))

_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DENSE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


class Substep(NamedTuple):
    """One attempt by some copies."""

    copies: np.ndarray
    accepted: np.ndarray
    start: np.ndarray
    terms: Terms


class Progress(NamedTuple):
    """What the integrator knows of each copy, along the last axis."""

    x: np.ndarray  # the states
    scales: np.ndarray  # the largest size that each state has had
    sizes: np.ndarray  # of the next substep
    stiff: np.ndarray


def advance(
    rates_of: Callable[[np.ndarray], Rates],
    progress: Progress,
    seconds: np.ndarray,
    tolerance: float,
    record: Callable[[Substep], None],
) -> None:
    """Moves the copies on, in place. One that cannot be integrated becomes NaN.

    `rates_of` gives the equations of some copies. A substep may be off by `tolerance` times a state's scale.
    """
    x, scales, sizes, stiff = progress
    left = seconds.copy()
    with np.errstate(all="ignore"):
        for count in range(MOST_SUBSTEPS):
            going = left > 0
            if not going.any():
                return
            if count >= STIFF_AFTER:
                stiff |= going
            for method, order, chosen in ((_dormand_prince, 5, going & ~stiff), (_rodas3, 3, going & stiff)):
                rows = np.flatnonzero(chosen)
                if not len(rows):
                    continue
                old = x.take(rows, axis=1)
                h = np.minimum(sizes[rows], left[rows])
                new, error, terms = method(rates_of(rows), old, h)
                reached = np.maximum(scales[:, rows], np.abs(new))
                size = (np.abs(error) / (tolerance * (reached + 1e-6))).max(axis=0)
                good = size <= 1
                wanted = h * np.fmin(np.fmax(0.9 * size ** (-1 / order), 0.2), 5)
                sizes[rows] = np.where(good & (h < sizes[rows]), np.maximum(sizes[rows], wanted), wanted)
                lost = wanted < 1e-14 * seconds[rows]
                x[:, rows] = np.where(good, new, np.where(lost, np.nan, old))
                scales[:, rows] = np.where(good, reached, scales[:, rows])
                left[rows] = np.where(good, left[rows] - h, np.where(lost, 0, left[rows]))
                record(Substep(rows, good, old, terms))
    x[:, left > 0] = np.nan


def _dormand_prince(rates: Rates, x: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray, Terms]:
    slopes = [rates(x)]
    for weights in _STAGES:
        new = x + h * _combine(weights, slopes)
        slopes.append(rates(new))

    def terms() -> np.ndarray:
        change = new - x
        second = h * slopes[0] - change
        return np.array([x, change, second, change - h * slopes[-1] - second, h * _combine(_DENSE, slopes)])

    return new, h * _combine(_ERROR, slopes), terms


def _combine(weights: Sequence[float], slopes: list[np.ndarray]) -> np.ndarray:
    total = weights[0] * slopes[0]
    for weight, slope in zip(weights[1:], slopes[1:], strict=True):
        if weight:
            total += weight * slope
    return total


def _rodas3(rates: Rates, x: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray, Terms]:
    slope = rates(x)
    nudges = 1e-7 * (np.abs(x) + 1e-4)
    eye = np.eye(len(x))
    jacobian = np.array([(rates(x + eye[:, [at]] * nudges) - slope) / nudges[at] for at in range(len(x))]).T
    matrix = np.nan_to_num(eye * (2 / h)[:, None, None] - jacobian, posinf=0, neginf=0)

    def solve(right: np.ndarray) -> np.ndarray:
        return np.linalg.solve(matrix, right.T[..., None])[..., 0].T

    k1 = solve(slope)
    k2 = solve(slope + 4 * k1 / h)
    k3 = solve(rates(x + 2 * k1) + (k1 - k2) / h)
    k4 = solve(rates(x + 2 * k1 + k3) + (k1 - k2 - 8 / 3 * k3) / h)
    change = 2 * k1 + k3 + k4
    # The method would leap over a fast transient, and its peak, with no error at the end. The parabola through the
    # substep bends by k2 − 3·k1, and the part of that bend which the method damps is an error too.
    bend = k2 - 3 * k1
    error = np.maximum(np.abs(k4), np.abs(solve(2 * bend / h) - bend) / 8)
    return x + change, error, lambda: np.array([x, change, 5 * k1 - k2 - change, 0 * x, 0 * x])

"""Integrating many copies of an ODE over one step, each with its own error control, so that none affects another.

Dormand and Prince's explicit pair 5(4) serves until a copy proves stiff, and then the Rosenbrock method Rodas3 (Sandu
et al., 1997). SciPy's solvers would take one copy at a time, or one step size for all.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

MOST_SUBSTEPS = 20_000  # these four count the attempts within one step
MOST_UNDEFINED = 500  # that meet rates which are not finite
REVIEW_EVERY = 20  # to see which copies are stiff or stuck
LENIENT_AFTER = 1_000

Rows = np.ndarray | slice  # some of the copies
Rates = Callable[[np.ndarray], np.ndarray]  # of states [S, n]
Terms = Callable[[], np.ndarray]  # computes a, b, c, d, e [5, S, n] of x(θ) = a + θ(b + (1−θ)(c + θ(d + (1−θ)e)))
Attempt = tuple[np.ndarray, np.ndarray, Terms]  # the new states, their error, and the path to them


def _weights(*values: float) -> np.ndarray:
    return np.reshape(values, (-1, 1, 1))


_STAGES = (
    _weights(1 / 5),
    _weights(3 / 40, 9 / 40),
    _weights(44 / 45, -56 / 15, 32 / 9),
    _weights(19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    _weights(9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    _weights(35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = _weights(71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DENSE = _weights(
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
    terms: Terms


class Progress(NamedTuple):
    """What the integrator knows of each copy, along the last axis."""

    x: np.ndarray  # the states
    origins: np.ndarray  # where they started
    scales: np.ndarray  # how far from there each has been
    sizes: np.ndarray  # of the next substep
    stiff: np.ndarray


def advance(
    rates_of: Callable[[Rows], Rates],
    progress: Progress,
    seconds: np.ndarray,
    tolerance: float,
    roots: list[int],
    record: Callable[[Substep], None],
) -> np.ndarray:
    """Moves the copies on, in place. Returns which could not be integrated: those stay where they got stuck.

    `rates_of` gives the equations of some copies. A substep may be off by `tolerance` times a state's scale, so that
    neither its unit nor its zero matters. That cannot be met at a jump in the rates of a state which has barely moved.
    So a very short substep, and a copy that has needed very many, are measured against the state's size.
    `roots` are the states whose rates are not smooth at 0, where the estimate of the error is far too low.
    """
    x, origins, scales, sizes, stiff = progress
    copies = np.arange(len(seconds))
    left = seconds * np.isfinite(x).all(axis=0)
    undefined = np.zeros(len(seconds), int)  # the attempts that met rates which are not finite
    stuck = np.zeros(len(seconds), bool)

    def attempt(method: Callable[..., Attempt], order: int, rows: Rows) -> None:
        """Tries one substep of these copies, keeps it where its error allows, and chooses the size of the next."""
        old = x[:, rows].copy()
        h = np.minimum(sizes[rows], left[rows])
        new, error, terms = method(rates_of(rows), old, scales[:, rows], h)
        for at in roots:
            error[at] *= np.where(np.minimum(old[at], new[at]) < np.maximum(old[at], new[at]) / 2, 30, 1)
        reached = np.maximum(scales[:, rows], np.abs(new - origins[:, rows]))
        yardstick = reached + 1e-4 * np.abs(new) + 1e-300  # the second term is below what float32 shows
        very_short = h < 1e-9 * seconds[rows]
        if np.count_nonzero(very_short):
            yardstick += very_short * _size_of(new)
        excess = (np.abs(error) / yardstick).max(axis=0) / tolerance
        accepted = excess <= 1

        x[:, rows] = np.where(accepted, new, old)
        scales[:, rows] = np.where(accepted, reached, scales[:, rows])
        left[rows] -= accepted * h
        undefined[rows] += np.isnan(excess)
        record(Substep(copies[rows], accepted, terms))
        wanted = h * np.fmin(np.fmax(0.9 * excess ** (-1 / order), 0.2), 5)
        # A substep that the end of the step cut short is no reason to shorten the next.
        sizes[rows] = np.where(accepted & (h < sizes[rows]), np.maximum(sizes[rows], wanted), wanted)

    for count in range(1, MOST_SUBSTEPS + 1):
        going = (left > 0) & ~stuck
        if not np.count_nonzero(going):
            break
        if count % REVIEW_EVERY == 0:
            stuck |= (sizes < 1e-14 * seconds) | (undefined > MOST_UNDEFINED)
            slow = np.flatnonzero(going & ~stiff & (left > REVIEW_EVERY * sizes))
            stiff[slow] = _fastest_rate(rates_of(slow), x[:, slow], scales[:, slow]) * sizes[slow] > 1
        if count == LENIENT_AFTER:
            np.maximum(scales, going * _size_of(x), out=scales)
        for method, order, chosen in ((_dormand_prince, 5, going & ~stiff), (_rodas3, 3, going & stiff)):
            if number := np.count_nonzero(chosen):
                attempt(method, order, slice(None) if number == len(chosen) else np.flatnonzero(chosen))
    return left > 0


def _size_of(x: np.ndarray) -> np.ndarray:
    return np.abs(x) + 1e-6


def _jacobian(rates: Rates, x: np.ndarray, scales: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Returns [n, S, S] by forward differences. An entry that is not finite becomes 0."""
    nudges = 1e-7 * (np.abs(x) + 1e-4 * np.where(scales > 0, scales, 1))
    columns = [(rates(x + unit[:, None] * nudges) - slope) / nudges[at] for at, unit in enumerate(np.eye(len(x)))]
    return np.nan_to_num(np.array(columns).T, posinf=0, neginf=0)


def _fastest_rate(rates: Rates, x: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Returns the Jacobian's spectral radius. Near its inverse, an explicit substep is held back by stability alone."""
    if not x.size:
        return np.zeros(0)
    return np.abs(np.linalg.eigvals(_jacobian(rates, x, scales, rates(x)))).max(axis=1)


def _dormand_prince(rates: Rates, x: np.ndarray, scales: np.ndarray, h: np.ndarray) -> Attempt:
    slopes = np.empty((1 + len(_STAGES), *x.shape))
    slopes[0] = rates(x)
    for stage, weights in enumerate(_STAGES, 1):
        new = x + h * _combine(weights, slopes)
        slopes[stage] = rates(new)

    def terms() -> np.ndarray:
        change = new - x
        second = h * slopes[0] - change
        return np.array([x, change, second, change - h * slopes[-1] - second, h * _combine(_DENSE, slopes)])

    return new, h * _combine(_ERROR, slopes), terms


def _combine(weights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Returns the weighted sum of the first slopes. A matrix product would round differently for each batch size."""
    return np.add.reduce(weights * slopes[: len(weights)])


def _rodas3(rates: Rates, x: np.ndarray, scales: np.ndarray, h: np.ndarray) -> Attempt:
    slope = rates(x)
    matrix = np.eye(len(x)) * (2 / h)[:, None, None] - _jacobian(rates, x, scales, slope)
    singular = np.linalg.slogdet(matrix)[0] == 0
    matrix[singular] = np.eye(len(x))
    inverse = np.linalg.inv(matrix).T.copy()
    inverse[..., singular] = np.nan  # so that the attempt is rejected, and a shorter one is made

    def solve(right: np.ndarray) -> np.ndarray:
        return reduce(np.add, inverse * right[:, None])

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

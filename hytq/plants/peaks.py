"""The extremes of states and outputs between the ends of a step, from the integrator's dense output."""

from collections.abc import Callable

import numpy as np

from hytq.plants.integration import Substep

MOST_KEPT = 1 << 18  # states in the substeps that wait to be looked at
_GRID = np.linspace(0, 1, 9)[:, None]  # shares of a substep

Outputs = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from states [S, n] and their copies [n], to [outputs, n]


class Peaks:
    """It keeps the substeps of one stretch, and looks inside them only when it is asked or has many."""

    def __init__(self, shape: tuple[int, int], outputs: Outputs | None) -> None:
        self._outputs = outputs
        self._substeps: list[Substep] = []
        self._kept = 0
        self._lowest = np.full(shape, np.inf)  # [states and then outputs, copies]
        self._highest = np.full(shape, -np.inf)

    def add(self, substep: Substep) -> None:
        self._substeps.append(substep)
        self._kept += substep.start.size
        if self._kept > MOST_KEPT:
            self._look_inside()

    def extremes(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the lowest and highest values, [copies, signals]. `ends` are the signals after the last substep."""
        self._look_inside()
        return np.minimum(self._lowest.T, ends), np.maximum(self._highest.T, ends)

    def _look_inside(self) -> None:
        if not self._substeps:
            return
        with np.errstate(all="ignore"):
            copies = np.concatenate([substep.copies[substep.accepted] for substep in self._substeps])
            terms = np.concatenate([substep.terms().compress(substep.accepted, -1) for substep in self._substeps], -1)
            lowest, highest = _of_states(terms)
            if self._outputs:
                low, high = _of_outputs(terms, copies, self._outputs)
                lowest = np.vstack([lowest, low])
                highest = np.vstack([highest, high])
            places = (np.arange(len(lowest))[:, None] * self._lowest.shape[1] + copies).ravel()
            np.fmin.at(self._lowest.reshape(-1), places, lowest.ravel())
            np.fmax.at(self._highest.reshape(-1), places, highest.ravel())
        self._substeps = []
        self._kept = 0


def _of_states(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the extremes [states, substeps]. A substep's end is left out, since it is the next one's start."""
    start, change, second, third, fourth = terms
    lowest = start.copy()
    highest = start.copy()
    turning = np.flatnonzero(np.abs(change) < np.abs(second) + np.abs(third) + 0.2 * np.abs(fourth))
    curves = terms.reshape(len(terms), 1, -1).take(turning, axis=-1)
    lowest.flat[turning], highest.flat[turning] = _search(lambda shares: _interpolate(curves, shares))
    return lowest, highest


def _of_outputs(terms: np.ndarray, copies: np.ndarray, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    def curve(shares: np.ndarray) -> np.ndarray:
        states = _interpolate(terms, shares)
        values = outputs(np.hstack([*states]), np.tile(copies, len(states)))
        return values.reshape(len(values), len(states), len(copies)).swapaxes(0, 1)

    return _search(curve)


def _interpolate(terms: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns the states [K, S, n] at shares [K, n] of the substeps whose `terms` are [5, S, n]."""
    start, change, second, third, fourth = terms
    done = shares[:, None]
    left = 1 - done
    return start + done * (change + left * (second + done * (third + left * fourth)))


def _search(curve: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the extremes [signals, n] of a curve that maps shares [K, n] to values [K, signals, n].

    It is sampled on a grid, and then at the vertex of the parabola round each best sample. So every value is one that
    the curve really takes, and a signal that saturates is never said to pass its bound.
    """
    samples = curve(_GRID)
    best = np.stack([samples.argmin(axis=0), samples.argmax(axis=0)]).clip(1, len(_GRID) - 2)
    before, middle, after = (np.take_along_axis(samples, best + shift, axis=0) for shift in (-1, 0, 1))
    offsets = np.fmin(np.fmax((before - after) / (2 * (before - 2 * middle + after)), -1), 1)
    vertices = np.concatenate((best + offsets) / (len(_GRID) - 1))
    values = np.concatenate([samples, curve(vertices)])
    return np.fmin.reduce(values), np.fmax.reduce(values)

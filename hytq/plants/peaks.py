"""The extremes of states and outputs between the ends of a step, from the integrator's dense output."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hytq.plants.integration import Substep

MOST_KEPT = 1 << 18  # values in the substeps that wait to be looked at
NEGLIGIBLE = 1e-4  # of what a state spans in a step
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
        self._kept += len(substep.copies) * len(self._lowest)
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
            copies = np.concatenate([substep.copies for substep in self._substeps])
            terms = np.concatenate([substep.terms() for substep in self._substeps], axis=-1)
            accepted = np.concatenate([substep.accepted for substep in self._substeps])
            if not accepted.all():
                copies = copies[accepted]
                terms = terms.compress(accepted, axis=-1)
            places = np.arange(len(self._lowest))[:, None] * self._lowest.shape[1] + copies
            states = terms.shape[1]
            self._look_at_states(terms.reshape(len(terms), -1), places[:states].ravel())
            if self._outputs:
                lowest, highest = _search(partial(_outputs_at, self._outputs, terms, copies))
                self._note(places[states:], lowest, highest)
        self._substeps = []
        self._kept = 0

    def _look_at_states(self, terms: np.ndarray, places: np.ndarray) -> None:
        """Searches only the substeps in which a state may turn, and by that pass its extremes so far."""
        start, change = terms[:2]
        self._note(places, start, start)
        bend = np.abs(terms[2:]).sum(axis=0)  # the path is within a quarter of this of a straight line
        turning = np.flatnonzero(np.abs(change) < bend)
        lowest = self._lowest.take(places[turning])
        highest = self._highest.take(places[turning])
        middle = start[turning] + change[turning] / 2
        reach = np.abs(change[turning]) / 2 + bend[turning] / 4 - NEGLIGIBLE * (highest - lowest)
        chosen = turning[(middle + reach > highest) | (middle - reach < lowest)]
        if len(chosen):
            self._note(places[chosen], *_search(partial(_interpolate, terms.take(chosen, axis=1)[:, None])))

    def _note(self, places: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> None:
        np.fmin.at(self._lowest.ravel(), places.ravel(), lowest.ravel())
        np.fmax.at(self._highest.ravel(), places.ravel(), highest.ravel())


def _outputs_at(outputs: Outputs, terms: np.ndarray, copies: np.ndarray, shares: np.ndarray) -> np.ndarray:
    states = _interpolate(terms, shares)
    values = outputs(np.hstack([*states]), np.tile(copies, len(states)))
    return values.reshape(len(values), len(states), len(copies)).swapaxes(0, 1)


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
    best = np.array([samples.argmin(axis=0), samples.argmax(axis=0)]).clip(1, len(_GRID) - 2)
    width = samples[0].size
    places = best * width + np.arange(width).reshape(samples.shape[1:])
    before, middle, after = samples.take([places - width, places, places + width])
    offsets = np.fmin(np.fmax((before - after) / (2 * (before - 2 * middle + after)), -1), 1)
    vertices = np.concatenate((best + offsets) / (len(_GRID) - 1))
    values = np.concatenate([samples, curve(vertices)])
    return np.fmin.reduce(values), np.fmax.reduce(values)

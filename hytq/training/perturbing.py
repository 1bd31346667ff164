"""How large each kind of perturbation is in training: the usual size, or less if that costs the policy too much.

The critic gives the cost at no step of the simulator. By the performance difference lemma, what a policy loses a step
through an error is the mean, over its states, of Q(s, its action) − Q(s, the action that the error makes of it).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hytq.learner.target_policies import ValuedPolicy
from hytq.perturbations import KINDS, Errors, Perturbations
from hytq.policies.arrays import Rows, rows_of
from hytq.policies.memory import Window
from hytq.transitions import Transitions

BEGINS = 0.25  # the share of a run that has no caution of any kind
FULL = 0.55  # the share of a run from which the sizes are full, and stay as they are
# The most that each kind may cost, as a share of the mean reward. A delay's errors soon undo each other, which the
# critic does not see, so its estimate runs high.
COSTS = dict.fromkeys(KINDS, 0.1) | {"action_delay": 0.4}
SHRINKING = 0.8  # from one size that is tried to the next
TRIES = 20
ROWS = 2048


def strength(share_done: float) -> float:
    """Returns how much of their sizes the perturbations have. A policy must first learn the task without them."""
    return float(np.clip((share_done - BEGINS) / (FULL - BEGINS), 0, 1))


def sized(usual: Perturbations, most: float, costs: "Costs") -> Perturbations:
    """Returns each of the usual sizes times `most`, or times less if that would cost too much."""
    factors = {}
    for kind in KINDS:
        tried = most * SHRINKING ** np.arange(TRIES)
        affordable = (factor for factor in tried if costs(usual.only(kind).scaled(factor)) <= COSTS[kind])
        factors[kind] = next(affordable, 0.0)
    return usual.scaled(**factors)


def deviations(rows: Transitions) -> np.ndarray:
    return rows.columns(rows.places[:: 1 + len(rows) // 50_000]).std(axis=0, dtype=float)


class Costs:
    """Estimates what perturbations cost a policy, as a share of the mean reward of some of its recent rows."""

    def __init__(self, policy: ValuedPolicy, window: Window, rows: Transitions) -> None:
        """`policy` reads the window's wide columns, and `rows` are as the actors made them."""
        self._policy = policy
        self._window = window
        self._rows = rows[-ROWS:]
        self._unit = float(np.abs(rows.rewards).mean()) or 1.0
        self._seen = window.rows(self._rows).observations
        self._actions = self._chosen(self._seen)
        self._value = self._mean_value(self._actions)

    def __call__(self, sizes: Perturbations) -> float:
        if not sizes:
            return 0.0
        rows = self._rows
        stretches = np.cumsum(np.diff(rows.places, prepend=-2) != 1)  # of rows in a row, which share their errors
        errors = sizes.draw(stretches)
        actions = self._chosen(self._window.rows(self._misread(errors)).observations)
        if self._window.spaces.continuous:
            actions = errors.applied_to_actions(self._window.spaces, self._delayed(actions, errors, stretches))
        return (self._value - self._mean_value(actions)) / self._unit

    def _misread(self, errors: Errors) -> Transitions:
        rows = self._rows
        columns = rows.columns(np.arange(len(rows.frames))).astype(float)
        noise = np.random.default_rng(0).standard_normal(errors.noise.shape)
        columns[rows.places] += errors.bias + errors.noise * noise
        spaces = self._window.spaces
        return replace(rows, frames=spaces.frames(columns.astype(spaces.dtype)))

    def _delayed(self, actions: np.ndarray, errors: Errors, stretches: np.ndarray) -> np.ndarray:
        """Blends the two actions that lie nearest to each row's delay."""
        numbers = np.arange(len(actions))
        first = stretches.searchsorted(stretches)
        lags = range(int(np.ceil(errors.delay.max())) + 1)
        shares = [np.maximum(0, 1 - abs(errors.delay - lag)) for lag in lags]
        return np.sum([shares[lag] * actions[np.maximum(numbers - lag, first)] for lag in lags], axis=0)

    def _chosen(self, columns: np.ndarray) -> np.ndarray:
        mask = self._rows.extras.get("mask")
        return self._by_step(lambda h, rows: self._policy.choose(columns[rows], h, rows_of(mask, rows)))

    def _mean_value(self, actions: np.ndarray) -> float:
        return float(self._by_step(lambda h, rows: self._policy.value_of(self._seen[rows], h, actions[rows])).mean())

    def _by_step(self, function: Callable[[int, Rows], np.ndarray]) -> np.ndarray:
        return self._policy.by_step(lambda h, rows: [function(h, rows)], self._rows.steps, len(self._rows))[0]

"""The tabular class: both fits are exact, in float64, on every distinct row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.functions import Function
from hytq.learner.cache import Pool
from hytq.learner.function_class import Objective, Rows, State, peak
from hytq.spaces import Spaces
from hytq.transitions import Transitions


class Tabular:
    dtype = np.float64

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._shape = (spaces.num_states or 0, spaces.num_actions)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, autograph=False, reduce_retracing=True)  # the number of rows varies

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Transitions, Rows]:
        data, weights = pool.distinct
        states, successors = self._spaces.states(data.observations), self._spaces.states(data.next_observations)
        return data, Rows(states, data.actions, data.rewards.astype(float), successors, 1.0 - data.terminated, weights)

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        return {"table": np.zeros(self._shape)}

    def predict(self, state: State, inputs: tf.Tensor) -> tf.Tensor:
        return tf.gather(state["table"], inputs)

    def maximise(
        self, state: State, rows: Rows, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        seen, pair = tf.unique(self._pairs(rows))
        ones = tf.ones_like(seen, tf.float64)
        g = peak(lambda g: rows.weights * objective(tf.gather(g, pair), slice(None)), low * ones, high * ones, 52)
        return state, tf.gather(g, pair)  # the next fit is exact too, so it needs nothing from this one

    def regress(self, state: State, rows: Rows, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        pairs, size = self._pairs(rows), self._shape[0] * self._shape[1]
        totals, weights = (tf.math.unsorted_segment_sum(x, pairs, size) for x in (rows.weights * targets, rows.weights))
        means = tf.math.divide_no_nan(totals, weights)  # a pair never seen has Q = 0
        return {"table": tf.reshape(means, self._shape)}, tf.gather(means, pairs)

    def _pairs(self, rows: Rows) -> tf.Tensor:
        return rows.inputs * self._shape[1] + tf.cast(rows.actions, tf.int64)

    def vector(self, state: State) -> np.ndarray:
        return np.asarray(state["table"]).ravel()

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        return Function("tabular", {"table": vectors.reshape(-1, *self._shape)}, slots)

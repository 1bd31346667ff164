"""The tabular class: both fits are exact, in float64, on every distinct row."""

import numpy as np
import tensorflow as tf

from hytq.learner.fitting.cache import Drawn, Pool
from hytq.learner.fitting.function_class import Objective, Rows, State, peak
from hytq.policies.functions import Function
from hytq.spaces import Spaces


class Tabular:
    dtype = np.float64
    xla = True

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._shape = (spaces.num_states or 0, spaces.num_actions)

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Rows]:
        """Inputs are (state, number among the pairs seen). Weightless rows pad them, as each size needs compiling."""
        data, weights, _ = pool.distinct
        size = 256
        while size < len(weights):
            size *= 4
        data, weights = data.take(np.arange(size) % len(weights)), np.pad(weights, (0, size - len(weights)))
        states, successors = self._spaces.states(data.columns), self._spaces.states(data.next_columns)
        inputs = np.column_stack([states, np.unique(states * self._shape[1] + data.actions, return_inverse=True)[1]])
        rewards = data.rewards.astype(np.float64)
        return data, Rows(inputs, data.actions, rewards, successors[:, None], 1.0 - data.terminated, weights)

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        return {"table": np.zeros(self._shape)}

    def predict(self, state: State, inputs: tf.Tensor) -> tf.Tensor:
        return tf.gather(state["table"], inputs[:, 0])

    def maximise(
        self, state: State, rows: Rows, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        pair, ones = rows.inputs[:, 1], tf.ones_like(rows.weights)
        g = peak(lambda g: rows.weights * objective(tf.gather(g, pair), slice(None)), low * ones, high * ones, 52)
        return state, tf.gather(g, pair)  # the next fit is exact too, so it needs nothing from this one

    def regress(self, state: State, rows: Rows, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        pairs = rows.inputs[:, 0] * self._shape[1] + tf.cast(rows.actions, tf.int64)
        size = self._shape[0] * self._shape[1]
        totals, weights = (tf.math.unsorted_segment_sum(x, pairs, size) for x in (rows.weights * targets, rows.weights))
        means = tf.math.divide_no_nan(totals, weights)  # a pair never seen has Q = 0
        return {"table": tf.reshape(means, self._shape)}, tf.gather(means, pairs)

    def vector(self, state: State) -> np.ndarray:
        return np.asarray(state["table"]).ravel()

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        return Function("tabular", {"table": vectors.reshape(-1, *self._shape)}, slots)

"""The `linear` class: fixed random features, and least squares in closed form."""

from collections.abc import Callable

import tensorflow as tf

from hytq.files import under
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.function_class import Objective, Sample, chosen
from hytq.learner.fitting.neural import Neural

RIDGE = 0.1  # in rows. It pulls towards the last fit, so it steadies a fit without biasing the fixed point.
ASCENT_STEPS = 20


class Linear(Neural):
    duelling = False
    xla = False  # a few large operations, whose shapes depend on the data

    def _solver(self, state: State, sample: Sample) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """Features with a constant, [B, F+1], and the map from residuals [B] to their ridge fit, [F+1, actions]."""
        features = self._features(under("weights", state), sample.inputs)
        features = tf.concat([features, tf.ones_like(features[:, :1])], axis=1)
        exact = tf.cast(features, tf.float64)
        parts = tf.dynamic_partition(exact, sample.actions, self._outputs)
        grams = tf.stack([tf.matmul(part, part, transpose_a=True) for part in parts])
        factors = tf.linalg.cholesky(grams + RIDGE * tf.eye(exact.shape[1], dtype=tf.float64))

        def solve(residuals: tf.Tensor) -> tf.Tensor:
            products = exact * tf.cast(residuals[:, None], tf.float64)
            moments = tf.math.unsorted_segment_sum(products, sample.actions, self._outputs)
            return tf.cast(tf.transpose(tf.linalg.cholesky_solve(factors, moments[:, :, None])[:, :, 0]), tf.float32)

        return features, solve

    def _moved(self, state: State, change: tf.Tensor) -> State:
        """The function with `change`, [F+1, actions], added to its head and bias."""
        parts = {"weights/head": change[:-1], "weights/bias": change[-1]}
        return state | {name: state[name] + part / state["scale"] for name, part in parts.items()}

    def _fit(self, state: State, sample: Sample, targets: tf.Tensor) -> State:
        _, solve = self._solver(state, sample)
        return self._moved(state, solve(targets - self.q(state, sample.inputs, sample.actions)))

    def _ascend(self, state: State, sample: Sample, objective: Objective) -> State:
        """Gradient steps preconditioned by the Gram matrices. Their length shrinks, since CVaR's slope never does."""
        features, solve = self._solver(state, sample)
        g, moved = self.q(state, sample.inputs, sample.actions), 0.0
        for step in range(ASCENT_STEPS):
            with tf.GradientTape() as tape:
                tape.watch(g)
                total = tf.reduce_sum(objective(g, sample))
            direction = solve(tape.gradient(total, g))
            change = chosen(features @ direction, sample.actions)
            length = state["scale"] / 2 * 0.8**step / (tf.sqrt(tf.reduce_mean(tf.square(change))) + 1e-12)
            g, moved = g + length * change, moved + length * direction
        return self._moved(state, moved)

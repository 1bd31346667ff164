"""The classes whose head is solved in closed form: `linear` and `latent`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from hytq.learner.function_class import Objective, Rows, State, chosen
from hytq.learner.neural import Neural

RIDGE = 1e-2  # in rows: the weight of the head's prior against the data


class SolvedHead(Neural):
    def _solver(self, state: State, rows: Rows) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """Features with a constant, [B, F+1], and the map from residuals [B] to their ridge fit, [F+1, actions]."""
        features = self._network.features(tf.experimental.numpy, self._named(state["weights"]), rows.inputs)
        features = tf.concat([features, tf.ones_like(features[:, :1])], axis=1)
        taken = tf.one_hot(rows.actions, self._spaces.num_actions)
        exact = tf.cast(features, tf.float64)
        factors = tf.linalg.cholesky(self._grams(exact, rows) + RIDGE * tf.eye(exact.shape[1], dtype=tf.float64))

        def solve(residuals: tf.Tensor) -> tf.Tensor:
            moments = tf.matmul(tf.cast(taken * residuals[:, None], tf.float64), exact, transpose_a=True)
            return tf.cast(tf.transpose(tf.linalg.cholesky_solve(factors, moments[:, :, None])[:, :, 0]), tf.float32)

        return features, solve

    def _grams(self, features: tf.Tensor, rows: Rows) -> tf.Tensor:
        """ΦᵀΦ over each action's rows, [actions, F+1, F+1]."""
        taken = tf.one_hot(rows.actions, self._spaces.num_actions, dtype=features.dtype)
        return tf.einsum("ba,bij->aij", taken, features[:, :, None] * features[:, None, :])

    def _moved(self, state: State, change: tf.Tensor) -> State:
        """The state with `change`, [F+1, actions], added to its head and bias."""
        return {**state, "weights": state["weights"] + tf.pad(tf.reshape(change, [-1]), [[self._head, 0]])}


class Linear(SolvedHead):
    """Fixed features. The ridge pulls towards the last fit, so it steadies a fit without biasing the fixed point."""

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, autograph=False)  # a few large operations, which gain nothing from XLA

    def _grams(self, features: tf.Tensor, rows: Rows) -> tf.Tensor:
        parts = tf.dynamic_partition(features, rows.actions, self._spaces.num_actions)
        return tf.stack([tf.matmul(part, part, transpose_a=True) for part in parts])

    def _fit(self, state: State, rows: Rows, targets: tf.Tensor) -> State:
        _, solve = self._solver(state, rows)
        return self._moved(state, solve(targets - self._at(state, rows)) / state["scale"])

    def _ascend(self, state: State, rows: Rows, objective: Objective) -> State:
        """Gradient steps preconditioned by the Gram matrices, each as long as is best among a range of lengths."""
        features, solve = self._solver(state, rows)
        g = self._at(state, rows)
        lengths = tf.constant([0.0] + [4.0**power for power in range(-6, 2)]) * state["scale"]
        for _ in range(4):
            with tf.GradientTape() as tape:
                tape.watch(g)
                total = tf.reduce_sum(objective(g, slice(None)))
            direction = solve(tape.gradient(total, g))
            change = chosen(features @ direction, rows.actions)
            size = tf.sqrt(tf.reduce_mean(tf.square(change))) + 1e-12
            gains = tf.reduce_mean(objective(g + lengths[:, None] * change / size, slice(None)), axis=1)
            length = lengths[tf.argmax(gains)] / size
            g, state = g + length * change, self._moved(state, length * direction / state["scale"])
        return state


class Latent(SolvedHead):
    """The encoder starts from the last fit's; the head starts anew, so an action never tried is worth about 0."""

    def regress(self, state: State, rows: Rows, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        scale = tf.reduce_max(tf.abs(targets)) + 1e-12
        state = self._solved({**state, "shift": tf.zeros(()), "scale": scale}, rows, targets)
        state = self._solved(self._fit(state, rows, targets), rows, targets)
        return state, self._at(state, rows)

    def _solved(self, state: State, rows: Rows, targets: tf.Tensor) -> State:
        _, solve = self._solver(state, rows)
        head = tf.reshape(solve(targets / state["scale"]), [-1])
        return {**state, "weights": tf.concat([state["weights"][: self._head], head], 0)}

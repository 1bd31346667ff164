"""The `linear` class: fixed random features, and least squares in closed form."""

from collections.abc import Callable

import tensorflow as tf

from hytq.learner.divergences import Divergence, Outcomes
from hytq.learner.fitting.function_class import Examples
from hytq.learner.fitting.neural import Neural
from hytq.learner.losses import at_actions
from hytq.learner.state import Fit

RIDGE = 0.1  # in rows. It pulls towards the last fit, so it steadies a fit without biasing the fixed point.
ASCENT_STEPS = 20


class Linear(Neural):
    duelling = False
    xla = False  # a few large operations, whose shapes depend on the data

    def _solver(self, fit: Fit, examples: Examples) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """Returns the features and a constant, [B, F+1], and the map from residuals to their ridge fit, [F+1, A]."""
        features = self._features(fit.weights, examples.inputs)
        features = tf.concat([features, tf.ones_like(features[:, :1])], axis=1)
        exact = tf.cast(features, tf.float64)
        parts = tf.dynamic_partition(exact, examples.actions, self._outputs)
        grams = tf.stack([tf.matmul(part, part, transpose_a=True) for part in parts])
        factors = tf.linalg.cholesky(grams + RIDGE * tf.eye(exact.shape[1], dtype=tf.float64))

        def solve(residuals: tf.Tensor) -> tf.Tensor:
            products = exact * tf.cast(residuals[:, None], tf.float64)
            moments = tf.math.unsorted_segment_sum(products, examples.actions, self._outputs)
            return tf.cast(tf.transpose(tf.linalg.cholesky_solve(factors, moments[:, :, None])[:, :, 0]), tf.float32)

        return features, solve

    def _regress(
        self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor, kappa: tf.Tensor | None
    ) -> Fit:
        _, solve = self._solver(fit, examples)
        return _moved(fit, solve(targets - self._values(fit, examples)))

    def _ascend(
        self, fit: Fit, examples: Examples, divergence: Divergence, outcomes: Outcomes, rate_scale: tf.Tensor
    ) -> Fit:
        """Gradient steps preconditioned by the Gram matrices. Their length shrinks, since CVaR's slope never does."""
        features, solve = self._solver(fit, examples)
        g = self._values(fit, examples)
        move = 0.0
        for step in range(ASCENT_STEPS):
            with tf.GradientTape() as tape:
                tape.watch(g)
                total = tf.reduce_sum(divergence.target(g, outcomes))
            direction = solve(tape.gradient(total, g))
            change = at_actions(features @ direction, examples.actions)
            length = fit.scale / 2 * 0.8**step / (tf.sqrt(tf.reduce_mean(tf.square(change))) + 1e-12)
            g += length * change
            move += length * direction
        return _moved(fit, move)


def _moved(fit: Fit, change: tf.Tensor) -> Fit:
    """Returns the function with `change`, [F+1, actions], added to its head and its bias."""
    head = fit.weights["head"] + change[:-1] / fit.scale
    bias = fit.weights["bias"] + change[-1] / fit.scale
    return fit._replace(weights=fit.weights | {"head": head, "bias": bias})

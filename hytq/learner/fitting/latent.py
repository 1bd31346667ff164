"""The `latent` class: a softmax encoder over a few states, and a value for each state and action.

Least squares alone is content with a soft encoder and a large head. That passes the observations' noise on to the
values, where the maximum turns it into a bias that grows with each step. So the loss also charges for the variance of
Q over the encoder's states, which is 0 for an encoder that is sure.
"""

import tensorflow as tf

from hytq.learner.fitting.function_class import Examples
from hytq.learner.fitting.neural import TINY, Neural
from hytq.learner.losses import at_actions
from hytq.learner.state import Fit, Weights

VARIANCE_WEIGHT = 0.05
PRIOR = 0.1  # in rows: the pull of each value towards 0, which is thus the value of an action never tried
DECAY = 0.9  # of the encoder between fits: one that is too sure has no gradient with which to correct itself
ALTERNATIONS = 4


class Latent(Neural):
    """The encoder starts from the last fit's. The head is solved in closed form, before and after it is trained."""

    duelling = False

    def fit_q(
        self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor, kappa: tf.Tensor | None = None
    ) -> tuple[Fit, tf.Tensor]:
        scale = tf.reduce_max(tf.abs(targets)) + TINY
        scaled = targets / scale
        spread = tf.math.reduce_variance(scaled) + 1e-6  # Adam remembers slopes, so they keep their size as values grow

        def loss(weights: Weights, inputs: tf.Tensor, actions: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
            probabilities = self._features(weights, inputs)
            head = tf.stop_gradient(weights["head"])
            mean = at_actions(probabilities @ head, actions)
            variance = at_actions(probabilities @ tf.square(head), actions) - tf.square(mean)
            return (tf.square(mean - wanted) + VARIANCE_WEIGHT * variance) / spread

        softened = fit.weights | {"encoder": DECAY * fit.weights["encoder"]}
        fit = self._with_best_head(fit._replace(weights=softened, shift=tf.zeros(()), scale=scale), examples, scaled)
        fields = examples.inputs, examples.actions, scaled
        for _ in range(ALTERNATIONS):
            fit = self.descend(fit, loss, fields, self.fitting.fit_steps // ALTERNATIONS, rate_scale)
            fit = self._with_best_head(fit, examples, scaled)
        return fit, tf.reduce_mean(tf.square(self._values(fit, examples) - targets))

    def _with_best_head(self, fit: Fit, examples: Examples, targets: tf.Tensor) -> Fit:
        """Returns the fit with the head that minimises the loss for its encoder."""
        probabilities = self._features(fit.weights, examples.inputs)
        taken = tf.one_hot(examples.actions, self._outputs)
        grams = tf.einsum("ba,bij->aij", taken, probabilities[:, :, None] * probabilities[:, None, :])
        grams = (1 - VARIANCE_WEIGHT) * grams + tf.linalg.diag(VARIANCE_WEIGHT * tf.reduce_sum(grams, axis=2) + PRIOR)
        moments = tf.matmul(taken * targets[:, None], probabilities, transpose_a=True)
        head = tf.transpose(tf.linalg.cholesky_solve(tf.linalg.cholesky(grams), moments[:, :, None])[:, :, 0])
        return fit._replace(weights=fit.weights | {"head": head, "bias": tf.zeros(self._outputs)})

"""The `latent` class: a softmax encoder over a few states, and a value for each state and action.

Least squares alone is content with a soft encoder and a large head. That passes the observations' noise on to the
values, where the maximum turns it into a bias that grows with each step. So the loss also charges for the variance of
Q over the encoder's states, which is 0 for an encoder that is sure.
"""

import tensorflow as tf

from hytq.files import under
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.function_class import Sample, chosen
from hytq.learner.fitting.neural import TINY, Neural

VARIANCE_WEIGHT = 0.05
PRIOR = 0.1  # in rows: the pull of each value towards 0, which is thus the value of an action never tried
DECAY = 0.9  # of the encoder between fits: one that is too sure has no gradient with which to correct itself


class Latent(Neural):
    """The encoder starts from the last fit's. The head is solved in closed form, before and after it is trained."""

    duelling = False

    def regress(self, state: State, sample: Sample, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        scale = tf.reduce_max(tf.abs(targets)) + TINY
        scaled = targets / scale
        spread = tf.math.reduce_variance(scaled) + 1e-6  # Adam remembers slopes, so they keep their size as values grow

        def loss(weights: State, inputs: tf.Tensor, actions: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
            probabilities, head = self._features(weights, inputs), tf.stop_gradient(weights["head"])
            mean, square = chosen(probabilities @ head, actions), chosen(probabilities @ tf.square(head), actions)
            return (tf.square(mean - wanted) + VARIANCE_WEIGHT * (square - tf.square(mean))) / spread

        state = state | {"weights/encoder": DECAY * state["weights/encoder"], "shift": tf.zeros(()), "scale": scale}
        for _ in range(4):
            state = self._solved(state, sample, scaled)
            state = self.descend(state, (sample.inputs, sample.actions, scaled), loss, self.fitting.fit_steps // 4)
        state = self._solved(state, sample, scaled)
        return state, self.q(state, sample.inputs, sample.actions)

    def _solved(self, state: State, sample: Sample, targets: tf.Tensor) -> State:
        """The head that minimises the loss for this encoder."""
        probabilities = self._features(under("weights", state), sample.inputs)
        taken = tf.one_hot(sample.actions, self._outputs)
        grams = tf.einsum("ba,bij->aij", taken, probabilities[:, :, None] * probabilities[:, None, :])
        grams = (1 - VARIANCE_WEIGHT) * grams + tf.linalg.diag(VARIANCE_WEIGHT * tf.reduce_sum(grams, axis=2) + PRIOR)
        moments = tf.matmul(taken * targets[:, None], probabilities, transpose_a=True)
        head = tf.transpose(tf.linalg.cholesky_solve(tf.linalg.cholesky(grams), moments[:, :, None])[:, :, 0])
        return state | {"weights/head": head, "weights/bias": tf.zeros(self._outputs)}

"""The `latent` class: a softmax encoder over a few states, and a value for each state and action.

Least squares alone is content with a soft encoder and a large head. That passes the observations' noise on to the
values, where the maximum turns it into a bias that grows with each step. So the loss also charges for the variance of
Q over the encoder's states, which is 0 for an encoder that is sure.
"""

import tensorflow as tf

from hytq.learner.fitting.function_class import Rows, State, chosen
from hytq.learner.fitting.neural import Neural

DOUBT = 0.05  # the weight of that variance
PRIOR = 0.1  # in rows: the pull of each value towards 0, which is thus the value of an action never tried
DECAY = 0.9  # of the encoder between fits: one that is too sure has no gradient with which to correct itself


class Latent(Neural):
    """The encoder starts from the last fit's. The head is solved in closed form, before and after it is trained."""

    own_share = None

    def regress(self, state: State, rows: Rows, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        scale = tf.reduce_max(tf.abs(targets)) + 1e-12
        scaled = targets / scale

        def loss(weights: tf.Tensor, x: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
            chances, head = self._features(weights, x), tf.stop_gradient(self._named(weights)["head"])
            actions = tf.gather(rows.actions, batch)
            mean, square = chosen(chances @ head, actions), chosen(chances @ tf.square(head), actions)
            return tf.square(mean - tf.gather(scaled, batch)) + DOUBT * (square - tf.square(mean))

        state = {**state, "weights": DECAY * state["weights"], "shift": tf.zeros(()), "scale": scale}
        for _ in range(4):
            state = self.descend(self._solved(state, rows, scaled), rows.inputs, loss, max(1, self.fitting.steps // 4))
        state = self._solved(state, rows, scaled)
        return state, self._at(state, rows)

    def _solved(self, state: State, rows: Rows, targets: tf.Tensor) -> State:
        """The head that minimises the loss for this encoder."""
        chances = self._features(state["weights"], rows.inputs)
        taken = tf.one_hot(rows.actions, self._spaces.num_actions)
        grams = tf.einsum("ba,bij->aij", taken, chances[:, :, None] * chances[:, None, :])
        grams = (1 - DOUBT) * grams + tf.linalg.diag(DOUBT * tf.reduce_sum(grams, axis=2) + PRIOR)
        moments = tf.matmul(taken * targets[:, None], chances, transpose_a=True)
        head = tf.transpose(tf.linalg.cholesky_solve(tf.linalg.cholesky(grams), moments[:, :, None])[:, :, 0])
        parts = [state["weights"][: self._head], tf.reshape(head, [-1]), tf.zeros(self._spaces.num_actions)]
        return {**state, "weights": tf.concat(parts, 0)}

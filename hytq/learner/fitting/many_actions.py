"""A network for more actions than a minibatch has rows. A gradient step touches only the actions of its minibatch."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.fitting import adam
from hytq.learner.fitting.neural import ADVANTAGE, HEAD, Neural, RowLoss
from hytq.learner.state import Fit, Weights
from hytq.policies.arrays import ArrayModule
from hytq.spaces import Spaces


class ManyActions(Neural):
    def __init__(self, spaces: Spaces, fitting: Fitting, continual: bool) -> None:
        super().__init__(spaces, fitting, continual)
        self.backups_a_call = 1

    def _rows_a_backup(self, buffer: ReplayBuffer) -> int:
        """Each row costs a maximum over all actions, so a small buffer is drawn about once."""
        rows = self.fitting.batch_size
        while rows < len(buffer):
            rows *= 4
        return min(rows, self._rows)

    def _advantages(self, xp: ArrayModule, head: tf.Tensor) -> tf.Tensor:
        """They are not centred, since their mean would read them all."""
        return head

    def q(self, weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        def of_actions(by_output: tf.Tensor) -> tf.Tensor:
            return by_output[0] + ADVANTAGE * tf.gather(by_output, actions + 1)

        products = self._features(weights, inputs) * of_actions(tf.transpose(weights["head"]))
        return tf.reduce_sum(products, axis=1) + of_actions(weights["bias"])

    def descend(self, fit: Fit, loss: RowLoss, fields: Sequence[tf.Tensor], steps: int, rate_scale: tf.Tensor) -> Fit:
        """The fields begin with the inputs and the actions. In the loop the heads are transposed, to a row an action.

        Each step fits a small network, which has the shared value's output and one for each row of the minibatch.
        """
        minibatch = self._minibatches(fields)
        size = self.fitting.batch_size
        steps = max(1, steps)

        def update(step: tf.Tensor, whole: Fit) -> tuple[tf.Tensor, Fit]:
            inputs, actions, *others = minibatch(step)
            outputs = tf.pad(actions + 1, [[1, 0]])
            # An action that is in the minibatch twice is fitted in its first place, and both places write that back.
            firsts = tf.reduce_min(tf.where(actions[:, None] == actions, tf.range(size), size), axis=1)

            def mean_loss(weights: Weights, _: tf.Tensor) -> tf.Tensor:
                return tf.reduce_mean(loss(weights, inputs, firsts, *others))

            def written_back(small_head: tf.Tensor, whole_head: tf.Tensor) -> tf.Tensor:
                moved = tf.gather(tf.transpose(small_head), tf.pad(firsts + 1, [[1, 0]]))
                return tf.tensor_scatter_nd_update(whole_head, outputs[:, None], moved)

            rate = rate_scale * self.fitting.learning_rate * (1 - tf.cast(step, tf.float32) / steps)
            small = _map_heads(lambda head: tf.transpose(tf.gather(head, outputs)), whole)
            small, _ = adam.descend(mean_loss, small, dict.fromkeys(fit.mean, rate), 1, weight_decay=self.weight_decay)
            return step + 1, _map_heads(written_back, small, whole)

        _, fit = tf.while_loop(lambda step, _: step < steps, update, (0, _map_heads(tf.transpose, fit)))
        return _map_heads(tf.transpose, fit)


def _map_heads(function: Callable[..., tf.Tensor], *fits: Fit) -> Fit:
    """Returns the first fit, with the function of all the fits' heads in place of its own, in Adam's moments too."""
    changed = {}
    for part in ("weights", "mean", "square"):
        arrays = [getattr(fit, part) for fit in fits]
        changed[part] = arrays[0] | {name: function(*(named[name] for named in arrays)) for name in HEAD}
    return fits[0]._replace(**changed)

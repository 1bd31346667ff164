"""A network for more actions than a batch has rows. Each gradient step touches only the actions of its batch."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from hytq.learner.fitting import adam
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Pool
from hytq.learner.fitting.neural import ADVANTAGE, HEAD, Neural


class ManyActions(Neural):
    """Advantages are not centred, since their mean would read them all."""

    def _count(self, pool: Pool) -> int:
        """Each row costs a maximum over all actions, so a small pool is drawn about once."""
        batches = 1
        while batches * self.fitting.batch_size < len(pool):
            batches *= 4
        return min(batches * self.fitting.batch_size, super()._count(pool))

    def _plain(self, xp: Any, weights: State) -> State:
        return weights | {name: weights[name][..., :1] + ADVANTAGE * weights[name][..., 1:] for name in HEAD}

    def output_at(self, weights: State, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        def own(columns: tf.Tensor) -> tf.Tensor:
            return columns[0] + ADVANTAGE * tf.gather(columns, actions + 1)

        features = self._features(weights, inputs)
        return tf.reduce_sum(features * own(tf.transpose(weights["head"])), axis=1) + own(weights["bias"])

    def descend(self, state: State, rows: tuple, loss: Callable[..., tf.Tensor], steps: int) -> State:
        """`rows` begin with the inputs and the actions. In the loop the heads are transposed, to a row an action."""
        heads = [f"{part}/{name}" for part in ("weights", "mean", "square") for name in HEAD]
        batch, places, steps = self._batched(rows), tf.range(self.fitting.batch_size), max(1, steps)

        def transposed(state: State) -> State:
            return state | {name: tf.transpose(state[name]) for name in heads}

        def update(step: tf.Tensor, whole: State) -> tuple[tf.Tensor, State]:
            inputs, actions, *rest = batch(step)
            firsts = tf.reduce_min(tf.where(actions[:, None] == actions, places, self.fitting.batch_size), axis=1)
            picked = tf.pad(actions + 1, [[1, 0]])
            small = transposed(whole | {name: tf.gather(whole[name], picked) for name in heads})
            rates = dict.fromkeys(self._shapes, self.fitting.learning_rate * (1 - tf.cast(step, tf.float32) / steps))
            small, _ = adam.descend(lambda w, _: tf.reduce_mean(loss(w, inputs, firsts, *rest)), small, rates, 1)
            # An action that is in the batch twice was fitted in its first place, and both write that back.
            moved = {name: tf.gather(transposed(small)[name], tf.pad(firsts + 1, [[1, 0]])) for name in heads}
            return step + 1, small | {
                n: tf.tensor_scatter_nd_update(whole[n], picked[:, None], moved[n]) for n in heads
            }

        return transposed(tf.while_loop(lambda step, _: step < steps, update, (0, transposed(state)))[1])

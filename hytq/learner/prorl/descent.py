"""A fit: many steps of Adam as one loop that XLA can compile, with the optimiser's state in plain arrays."""

from collections.abc import Callable, Mapping

import tensorflow as tf

Tensors = dict[str, tf.Tensor]
Parts = dict[str, Tensors]  # "weights"; and Adam's "mean" and "square" for those of them that are fitted

MOMENTUM = 0.5  # more than this feeds the circling of descent and ascent
MEMORY = 0.999


def descend(
    loss: Callable[[Tensors, tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    parts: Parts,
    rates: Mapping[str, tf.Tensor],
    steps: int,
    earlier_fits: tf.Tensor,
    key: tf.Tensor,
) -> tuple[Parts, tf.Tensor]:
    """Moves the weights that `rates` names, at rates that fall linearly to 0.

    `loss(weights, seed)` gives the number to descend and a number to report, whose mean is returned.
    """

    def step(index: tf.Tensor, parts: Parts, total: tf.Tensor) -> tuple[tf.Tensor, Parts, tf.Tensor]:
        weights, mean, square = (dict(parts[part]) for part in ("weights", "mean", "square"))
        fitted = {name: weights[name] for name in rates}
        with tf.GradientTape() as tape:
            tape.watch(fitted)
            value, reported = loss(weights, tf.stack([key[0], key[1] + index]))
        gradients = tape.gradient(value, fitted, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        done = tf.cast(index, tf.float32)
        count = earlier_fits * steps + done + 1
        share = (1 - done / steps) * tf.sqrt(1 - MEMORY**count) / (1 - MOMENTUM**count)
        for name, gradient in gradients.items():
            mean[name] = MOMENTUM * mean[name] + (1 - MOMENTUM) * gradient
            square[name] = MEMORY * square[name] + (1 - MEMORY) * tf.square(gradient)
            weights[name] -= share * rates[name] * mean[name] / (tf.sqrt(square[name]) + 1e-8)
        return index + 1, {"weights": weights, "mean": mean, "square": square}, total + reported

    _, parts, total = tf.while_loop(lambda index, *_: index < steps, step, (0, parts, 0.0))
    return parts, total / steps

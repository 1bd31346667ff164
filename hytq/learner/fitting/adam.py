"""The one optimiser: many steps of Adam over named weights, as one loop that XLA can compile."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf

from hytq.files import Arrays
from hytq.learner.state import Fit, Weights

SQUARE_DECAY = 0.999


def start(weights: Arrays, fitted: Iterable[str]) -> Fit:
    """Returns a fit that has taken no step, in which the weights named in `fitted` can move."""
    zeros = {name: np.zeros_like(weights[name]) for name in fitted}
    return Fit(weights, zeros, zeros)


def descend(
    loss: Callable[[Weights, tf.Tensor], tf.Tensor],
    fit: Fit,
    rates: Mapping[str, tf.Tensor | float],
    steps: int,
    momentum: float = 0.9,
    annealed: bool = True,
    weight_decay: float = 0.0,
) -> tuple[Fit, tf.Tensor]:
    """Moves the weights that `rates` names down `loss(weights, step)`. Returns the new fit and the mean loss.

    If it is `annealed`, the rates fall linearly to 0. The weight decay is that of AdamW.
    """

    def update(step: tf.Tensor, total: tf.Tensor, weights: Weights, mean: Weights, square: Weights) -> tuple:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            value = loss(fit.weights | weights, step)
        gradients = tape.gradient(value, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        done = tf.cast(step, tf.float32)
        updates = fit.updates + done + 1
        share = tf.sqrt(1 - SQUARE_DECAY**updates) / (1 - momentum**updates)
        if annealed:
            share *= 1 - done / steps
        for name, rate in rates.items():
            gradient = tf.convert_to_tensor(gradients[name])
            first = mean[name] + (1 - momentum) * gradient
            second = square[name] + (1 - SQUARE_DECAY) * tf.square(gradient)
            # The moments are kept decayed, since XLA does not vectorise an update that a loop makes in place.
            mean[name] = momentum * first
            square[name] = SQUARE_DECAY * second
            move = share * rate * first * tf.math.rsqrt(second + 1e-14)
            if weight_decay:
                move += rate * weight_decay * weights[name]
            weights[name] -= move
        return step + 1, total + value, weights, mean, square

    moving = [{name: arrays[name] for name in rates} for arrays in (fit.weights, fit.mean, fit.square)]
    _, total, weights, mean, square = tf.while_loop(lambda step, *_: step < steps, update, (0, 0.0, *moving))
    fit = fit._replace(weights=fit.weights | weights, mean=fit.mean | mean, square=fit.square | square)
    return fit._replace(updates=fit.updates + steps), total / steps

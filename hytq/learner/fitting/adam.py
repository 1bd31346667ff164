"""The one optimiser: many steps of Adam over named weights, as one loop that XLA can compile."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf

from hytq.files import Arrays
from hytq.learner.state import Fit, Weights

SQUARE_DECAY = 0.999
WEIGHT_DECAY = 0.01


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
    continual: bool = False,
) -> tuple[Fit, tf.Tensor]:
    """Moves the weights that `rates` names down `loss(weights, step)`. Returns the new fit and the mean loss.

    The rates fall linearly to 0. A `continual` fit is one of many short ones, so it keeps its rates, and its weights
    decay as in AdamW.
    """

    def update(step: tf.Tensor, total: tf.Tensor, weights: Weights, mean: Weights, square: Weights) -> tuple:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            value = loss(fit.weights | weights, step)
        gradients = tape.gradient(value, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        done = tf.cast(step, tf.float32)
        updates = fit.updates + done + 1
        share = tf.sqrt(1 - SQUARE_DECAY**updates) / (1 - momentum**updates)
        if not continual:
            share *= 1 - done / steps
        for name, rate in rates.items():
            gradient = tf.convert_to_tensor(gradients[name])
            mean[name] = momentum * mean[name] + (1 - momentum) * gradient
            square[name] = SQUARE_DECAY * square[name] + (1 - SQUARE_DECAY) * tf.square(gradient)
            move = share * rate * mean[name] * tf.math.rsqrt(square[name] + 1e-14)
            if continual:
                move += rate * WEIGHT_DECAY * weights[name]
            weights[name] -= move
        return step + 1, total + value, weights, mean, square

    moving = [{name: arrays[name] for name in rates} for arrays in (fit.weights, fit.mean, fit.square)]
    _, total, weights, mean, square = tf.while_loop(lambda step, *_: step < steps, update, (0, 0.0, *moving))
    fit = fit._replace(weights=fit.weights | weights, mean=fit.mean | mean, square=fit.square | square)
    return fit._replace(updates=fit.updates + steps), total / steps

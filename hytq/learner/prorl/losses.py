"""The losses of PRO-RL's gradient version, as pure functions of tensors."""

import tensorflow as tf


def value_loss(starts: tf.Tensor, errors: tf.Tensor, ratios: tf.Tensor, gamma: float) -> tf.Tensor:
    """(1−γ)·mean[v(s0)] + mean[w·e]: the terms of L that hold v, with w fixed. `starts` is [B0], the others [B]."""
    return (1 - gamma) * tf.reduce_mean(starts) + tf.reduce_mean(tf.stop_gradient(ratios) * errors)


def ratio_loss(ratios: tf.Tensor, errors: tf.Tensor, anchors: tf.Tensor, alpha: float, pull: float) -> tf.Tensor:
    """−mean[w·e − ½α·(w − 1)² − ½τ·(w − w_k)²], with the errors e and the anchors w_k fixed. Each is [B]."""
    penalty = alpha * tf.square(ratios - 1) + pull * tf.square(ratios - tf.stop_gradient(anchors))
    return -tf.reduce_mean(ratios * tf.stop_gradient(errors) - penalty / 2)


def cloning_loss(logits: tf.Tensor, odds: tf.Tensor) -> tf.Tensor:
    """−mean[Σ_a w(s,a)·π_D(a|s)·log π(a|s)], for logits and odds w·π_D, each [B, actions]."""
    return -tf.reduce_mean(tf.reduce_sum(odds * tf.nn.log_softmax(logits), axis=1))


def distance_loss(predicted: tf.Tensor, actions: tf.Tensor, ratios: tf.Tensor) -> tf.Tensor:
    """mean[w·‖π(s) − a‖²], for actions [B, size] and ratios [B]. Its minimum is the mean action of w·π_D."""
    return tf.reduce_mean(ratios * tf.reduce_sum(tf.square(predicted - actions), axis=1))


def excess_loss(outputs: tf.Tensor, low: float, high: float) -> tf.Tensor:
    """½·mean[(x − clip(x, low, high))²], for outputs x [B]."""
    return tf.reduce_mean(tf.square(outputs - tf.clip_by_value(outputs, low, high))) / 2


def clip_through(outputs: tf.Tensor, bound: float) -> tf.Tensor:
    """clip(x, −bound, bound), with the gradient of x.

    Beside `excess_loss`, x rests beyond the bound only while the objective pushes it out, as in a constrained minimum.
    """
    return tf.stop_gradient(tf.clip_by_value(outputs, -bound, bound)) + (outputs - tf.stop_gradient(outputs))

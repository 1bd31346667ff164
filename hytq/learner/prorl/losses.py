"""The losses of PRO-RL's gradient version, as pure functions of tensors."""

import tensorflow as tf


def value_loss(starts: tf.Tensor, errors: tf.Tensor, ratios: tf.Tensor, gamma: float) -> tf.Tensor:
    """(1−γ)·mean[v(s0)] + mean[w·e]: the terms of L that hold v, with w fixed. `starts` is [B0], the others [B]."""
    return (1 - gamma) * tf.reduce_mean(starts) + tf.reduce_mean(tf.stop_gradient(ratios) * errors)


def ratio_loss(outputs: tf.Tensor, errors: tf.Tensor, anchors: tf.Tensor, alpha: float, pull: float) -> tf.Tensor:
    """½·mean[(z − (e + α + τ·w_k)/(α + τ))²], for outputs z, errors e and anchors w_k, each [B], with e fixed.

    This is −mean[z·e − α·f(z) − ½τ·(z − w_k)²]/(α + τ) plus a constant. It is a parabola in each z(s,a), so its
    minimum, clipped to [0, B], is the best bounded w. Fitting z before the clip keeps a gradient at both bounds.
    """
    return tf.reduce_mean(tf.square(outputs - tf.stop_gradient(errors + alpha + pull * anchors) / (alpha + pull))) / 2


def cloning_loss(logits: tf.Tensor, chosen: tf.Tensor, ratios: tf.Tensor) -> tf.Tensor:
    """−mean[w·log π(a|s)], with w [B] fixed, for logits and one-hot actions [B, actions]."""
    return -tf.reduce_mean(tf.stop_gradient(ratios) * tf.reduce_sum(chosen * tf.nn.log_softmax(logits), axis=1))


def bounded(outputs: tf.Tensor, bound: float) -> tuple[tf.Tensor, tf.Tensor]:
    """The outputs [B] clipped to ±bound with the gradient passed through, and the loss ½·mean[excess²].

    An output rests beyond the bound only while the objective pushes it outwards, as in a constrained minimum.
    """
    clipped = tf.stop_gradient(tf.clip_by_value(outputs, -bound, bound))
    return clipped + (outputs - tf.stop_gradient(outputs)), tf.reduce_mean(tf.square(outputs - clipped)) / 2

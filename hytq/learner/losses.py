"""The losses and the next values of the backup, as pure functions of tensors. B is the batch, and A the actions."""

import math

import tensorflow as tf

from hytq.learner.divergences import TANGENT_AT

SATURATION = 2.5  # beyond this a tanh has almost no slope


def at_actions(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns values[b, actions[b]], [B], for values [B, A]. A gather's gradient would be a slow scatter in XLA."""
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[1], dtype=values.dtype), axis=1)


def double_q_value(choosing: tf.Tensor, valuing: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns valuing[argmax choosing] over the allowed actions, [B], as in double Q-learning. Arguments are [B, A]."""
    best = tf.argmax(tf.where(mask, choosing, choosing.dtype.min), axis=1)
    return tf.gather(valuing, best, batch_dims=1)


def uniform_value(q: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the mean of Q over the allowed actions, [B]. Both arguments are [B, A]."""
    allowed = tf.cast(mask, q.dtype)
    return tf.reduce_sum(allowed * q, axis=1) / tf.reduce_sum(allowed, axis=1)


def pessimistic_value(q: tf.Tensor, twin: tf.Tensor, pessimism: tf.Tensor) -> tf.Tensor:
    """Returns (Q₁ + Q₂)/2 − pessimism·|Q₁ − Q₂|, [B]. At 0 that is their mean, and at ½ it is TD3's minimum."""
    return (q + twin) / 2 - pessimism * tf.abs(q - twin)


def kl_loss(q: tf.Tensor, y: tf.Tensor, kappa: tf.Tensor) -> tf.Tensor:
    """Returns a loss, [B], whose mean is least where Q is KL's robust value of the outcomes y, −κ·log E[exp(−y/κ)].

    Only its slope in Q has a meaning. That is 2κ·(exp(z) − 1) for z = (Q − y)/κ, as for the loss 2κ²·(exp(z) − z). So
    for a large κ it is the slope of (Q − y)². It grows no further past z = `TANGENT_AT`.
    """
    z = tf.minimum((q - y) / kappa, TANGENT_AT)
    return q * tf.stop_gradient(2 * kappa * tf.math.expm1(z))


def kl_weight(q: tf.Tensor, y: tf.Tensor, kappa: tf.Tensor) -> tf.Tensor:
    """Returns weights, [B], under which the mean of y is Q where `kl_loss` is least: (exp(z) − 1)/z, or 1 at z = 0."""
    z = (q - y) / kappa
    return tf.stop_gradient(tf.where(tf.abs(z) < 1e-6, 1.0, tf.math.expm1(tf.minimum(z, TANGENT_AT)) / z))


def kl_shift(q: tf.Tensor, y: tf.Tensor, kappa: tf.Tensor) -> tf.Tensor:
    """Returns −κ·log mean[exp((Q − y)/κ)]: the constant which, added to Q [B], minimises `kl_loss`."""
    z = (q - y) / kappa
    z = tf.minimum(z, tf.reduce_mean(z) + TANGENT_AT)
    centre = tf.reduce_mean(z)
    return -kappa * (centre + tf.math.log1p(tf.reduce_mean(tf.math.expm1(z - centre))))


def normal_histogram(means: tf.Tensor, edges: tf.Tensor, deviation: float) -> tf.Tensor:
    """Returns each bin's share of a normal distribution about each mean, [B, bins], for edges [bins + 1]."""
    below = tf.math.erf((edges - means[:, None]) / (math.sqrt(2) * deviation))
    return (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns −Σ labels·log softmax(logits), [B]. Both arguments are [B, bins]."""
    return -tf.reduce_sum(labels * tf.nn.log_softmax(logits), axis=1)


def tanh_normal(means: tf.Tensor, deviations: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns SAC's actions tanh(μ + σ·ε), [B, size], and their log probability densities, [B]."""
    before = means + deviations * noise
    log_normal = -tf.math.log(deviations) - noise**2 / 2 - math.log(2 * math.pi) / 2
    log_slope = 2 * (math.log(2) - before - tf.nn.softplus(-2 * before))  # log(1 − tanh²), without cancellation
    return tf.tanh(before), tf.reduce_sum(log_normal - log_slope, axis=1)


def saturation_loss(outputs: tf.Tensor) -> tf.Tensor:
    """Returns Σ(|x| − `SATURATION`)₊², [B], for an actor's outputs x before their tanh, [B, size]."""
    return tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(outputs) - SATURATION)), axis=1)


def clipped_errors(means: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns μ − a by entry, for actions within ±1. It is 0 where a is at a bound and μ lies beyond it."""
    errors = means - actions
    return tf.where((tf.abs(actions) >= 1) & (errors * actions > 0), 0.0, errors)


def smooth_absolute_loss(errors: tf.Tensor, width: float) -> tf.Tensor:
    """Returns √(e² + width²) by entry: the pseudo-Huber loss, which is quadratic near 0 and linear far from it."""
    return tf.sqrt(tf.square(errors) + width**2)


def normal_loss(errors: tf.Tensor, log_deviations: tf.Tensor) -> tf.Tensor:
    """Returns log σ + (e/σ)²/2 by entry: a normal distribution's negative log likelihood, less a constant."""
    return log_deviations + tf.square(errors * tf.exp(-log_deviations)) / 2

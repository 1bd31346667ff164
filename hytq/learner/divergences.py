"""Each divergence is one per-sample target, concave in the dual variable g, and the range in which g lies.

Dual ERM maximises the mean of `target(g)`; robust least squares fits Q to it. g and the result are [B].
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

STRAIGHT = 4.0  # for a network, the exponent past which KL's exponential continues as a line


class Outcomes(NamedTuple):
    reward: tf.Tensor  # r, [B]
    next_value: tf.Tensor  # V', [B]; 0 after termination
    gamma: Any  # one number, or one a row
    fail: tf.Tensor  # f, the fail state's value at the next step
    top: tf.Tensor  # V_max at the next step

    @property
    def y(self) -> tf.Tensor:
        return self.reward + self.gamma * self.next_value

    @property
    def margin(self) -> tf.Tensor:
        return self.next_value - self.fail


@dataclass(frozen=True)
class Divergence:
    level: Any  # λ, α or ρ

    def target(self, g: tf.Tensor, o: Outcomes) -> tf.Tensor:
        raise NotImplementedError

    def dual_range(self, o: Outcomes) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.reduce_min(o.y), tf.reduce_max(o.y)


class TotalVariation(Divergence):
    """r + γ·(f + g − (g − (V'−f))₊), for g in [0, λ]."""

    def target(self, g: tf.Tensor, o: Outcomes) -> tf.Tensor:
        return o.reward + o.gamma * (o.fail + tf.minimum(g, o.margin))

    def dual_range(self, o: Outcomes) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros_like(o.fail), tf.zeros_like(o.fail) + self.level


class TotalVariationBall(Divergence):
    """r + γ·(f + (1−ρ)·g − (g − (V'−f))₊), for g in [0, V_max − f]."""

    def target(self, g: tf.Tensor, o: Outcomes) -> tf.Tensor:
        return o.reward + o.gamma * (o.fail + tf.minimum(g, o.margin) - self.level * g)

    def dual_range(self, o: Outcomes) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros_like(o.fail), tf.nn.relu(o.top - o.fail)


class ChiSquare(Divergence):
    """g − κ·(((g−y)/2κ + 1)₊² − 1), with κ = γλ."""

    def target(self, g: tf.Tensor, o: Outcomes) -> tf.Tensor:
        kappa = o.gamma * self.level
        z = tf.maximum((g - o.y) / (2 * kappa), -1.0)
        return g - kappa * z * (z + 2)  # (z+1)² − 1, without cancellation when λ is large


class KullbackLeibler(Divergence):
    """g − κ·(exp((g−y)/κ) − 1), with κ = γλ.

    The exponential is nature's likelihood ratio. Past a limit it continues along its tangent, so that it stays finite.
    At the optimum a ratio is at most 1 over its outcome's probability, so float64 never reaches the limit. Networks
    misplace g on a few rows by many κ. With a high limit those rows' targets would swamp the least squares, and their
    error would feed the next step's, so theirs is low.
    """

    def target(self, g: tf.Tensor, o: Outcomes) -> tf.Tensor:
        kappa = o.gamma * self.level
        z = (g - o.y) / kappa
        limited = tf.minimum(z, 40.0 if g.dtype == tf.float64 else STRAIGHT)
        growth = tf.math.expm1(limited)
        return g - kappa * (growth + (growth + 1) * (z - limited))


class ConditionalValueAtRisk(Divergence):
    """g − (g−y)₊/α."""

    def target(self, g: tf.Tensor, o: Outcomes) -> tf.Tensor:
        return g - tf.nn.relu(g - o.y) / self.level


BY_NAME = {  # `none` has no dual, and its target is y
    "tv": TotalVariation,
    "tv-ball": TotalVariationBall,
    "chi2": ChiSquare,
    "kl": KullbackLeibler,
    "cvar": ConditionalValueAtRisk,
}

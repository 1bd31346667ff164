"""Each divergence is one target for each transition, concave in the dual variable g, and the range in which g lies.

Dual ERM maximises the mean of `target(g)`, and robust least squares fits Q to it. To add a divergence, subclass
`Divergence`. `--divergence file.py:Name` takes such a class from a user's file.
"""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from hytq import user_code
from hytq.errors import InputError

TANGENT_AT = 4.0  # for a network, the exponent past which KL's exponential continues as a line


class Outcomes(NamedTuple):
    """What followed each of B actions. Every field is [B]."""

    reward: tf.Tensor  # r
    next_value: tf.Tensor  # V', which is 0 after termination
    gamma: tf.Tensor  # γ to the power of the transition's span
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
    """D(P, P°) = E°[φ(P/P°)], for a convex φ with φ(1) = 0. A subclass gives `conjugate`, or a `target` of its own."""

    level: tf.Tensor  # λ, α or ρ

    def conjugate(self, z: tf.Tensor) -> tf.Tensor:
        """Returns φ*(z), the largest z·t − φ(t) over t ≥ 0, by entry. It and its slope must be finite for every z."""
        raise InputError(f"the divergence {type(self).__name__} must define `conjugate` or `target`")

    def target(self, g: tf.Tensor, outcomes: Outcomes) -> tf.Tensor:
        """Returns g − κ·φ*((g − y)/κ), [B], with κ = γλ."""
        kappa = outcomes.gamma * self.level
        return g - kappa * self.conjugate((g - outcomes.y) / kappa)

    def dual_range(self, outcomes: Outcomes) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns two numbers between which the best g lies. The default holds wherever φ has a slope of 0 at 1."""
        return tf.reduce_min(outcomes.y), tf.reduce_max(outcomes.y)


class ChiSquare(Divergence):
    """φ(t) = (t − 1)², and φ*(z) = (z/2 + 1)₊² − 1."""

    def conjugate(self, z: tf.Tensor) -> tf.Tensor:
        half = tf.maximum(z / 2, -1.0)
        return half * (half + 2)  # which has no cancellation when λ is large


class KullbackLeibler(Divergence):
    """φ(t) = t·log t − t + 1, and φ*(z) = exp(z) − 1.

    The exponential is nature's likelihood ratio. Past a limit it continues along its tangent, so that it stays finite.
    At the optimum a ratio is at most 1 over its outcome's probability, so float64 never reaches the limit. Networks
    misplace g on a few rows by many κ. With a high limit those rows' targets would swamp the least squares, and their
    error would feed the next step's, so theirs is low.
    """

    def conjugate(self, z: tf.Tensor) -> tf.Tensor:
        limited = tf.minimum(z, 40.0 if z.dtype == tf.float64 else TANGENT_AT)
        growth = tf.math.expm1(limited)
        return growth + (growth + 1) * (z - limited)


class ConditionalValueAtRisk(Divergence):
    """The target is g − (g − y)₊/α."""

    def target(self, g: tf.Tensor, outcomes: Outcomes) -> tf.Tensor:
        return g - tf.nn.relu(g - outcomes.y) / self.level


class TotalVariation(Divergence):
    """The target is r + γ·(f + g − (g − (V'−f))₊), for g in [0, λ]. It never falls as g rises."""

    def target(self, g: tf.Tensor, outcomes: Outcomes) -> tf.Tensor:
        return outcomes.reward + outcomes.gamma * (outcomes.fail + tf.minimum(g, outcomes.margin))

    def dual_range(self, outcomes: Outcomes) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros_like(self.level), self.level


class TotalVariationBall(Divergence):
    """The target is r + γ·(f + (1−ρ)·g − (g − (V'−f))₊), for g in [0, V_max − f]."""

    def target(self, g: tf.Tensor, outcomes: Outcomes) -> tf.Tensor:
        return outcomes.reward + outcomes.gamma * (outcomes.fail + tf.minimum(g, outcomes.margin) - self.level * g)

    def dual_range(self, outcomes: Outcomes) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros_like(self.level), tf.nn.relu(tf.reduce_max(outcomes.top - outcomes.fail))


BY_NAME = {  # `none` has no dual, and its target is y
    "tv": TotalVariation,
    "tv-ball": TotalVariationBall,
    "chi2": ChiSquare,
    "kl": KullbackLeibler,
    "cvar": ConditionalValueAtRisk,
}


def named(name: str) -> type[Divergence]:
    """Returns a built-in divergence, or the class that `file.py:Name` refers to."""
    kind = BY_NAME.get(name) or user_code.load(name)
    if not (isinstance(kind, type) and issubclass(kind, Divergence)):
        raise InputError(f"--divergence {name} must be a subclass of hytq.learner.divergences.Divergence")
    return kind

"""A critic whose head is a histogram of the target, fitted by cross-entropy. Q is the histogram's mean.

This is HL-Gauss (Imani and White, 2018; Farebrother and others, 2024). A row's gradient is bounded, so the few rows
with a large error, such as falls, do not drown the small differences between actions in all the others.
"""

import numpy as np
import tensorflow as tf

from hytq.learner import losses
from hytq.learner.fitting import adam
from hytq.learner.fitting.critic import Critic, with_actions_joined
from hytq.learner.fitting.function_class import Examples
from hytq.learner.fitting.neural import FEW_ROWS, TINY
from hytq.learner.state import Fit, Weights
from hytq.policies.networks import CENTRES

BINS = 51
REACH = 4.0  # of the bins to each side of a fit's shift, in units of its scale
SPACING = 2 * REACH / (BINS - 1)
UNIT_CENTRES = np.linspace(-REACH, REACH, BINS, dtype=np.float32)
UNIT_EDGES = np.linspace(-REACH - SPACING / 2, REACH + SPACING / 2, BINS + 1, dtype=np.float32)
SMOOTHING = 0.75 * SPACING  # the deviation of the normal distribution that stands for a target
FILLED = 0.9  # the share of the reach that the farthest target takes
FOLLOWING_RATE = 0.02  # how far the bins move towards the targets in each fit


class HistogramCritic(Critic):
    def __init__(self, scalar: Critic, family_size: int) -> None:
        super().__init__(scalar.spaces, scalar.fitting, scalar.continual, family_size, outputs=BINS)
        self._scalar = scalar

    @property
    def duals(self) -> Critic:
        return self._scalar

    def adapted(self, fit: Fit) -> Fit:
        """A scalar head, such as RPQ's, becomes the logits of a normal distribution about its value."""
        if is_histogram(fit):
            return super().adapted(fit)
        slopes = UNIT_CENTRES / SPACING**2
        head = {"head": fit.weights["head"] * slopes, "bias": (fit.weights["bias"] - UNIT_CENTRES / 2) * slopes}
        weights = fit.weights | head
        return super().adapted(adam.start(weights, weights)._replace(shift=fit.shift, scale=fit.scale))

    def folded(self, fit: Fit) -> Weights:
        return fit.weights | {CENTRES: fit.shift + fit.scale * UNIT_CENTRES[:, None]}

    def outputs(self, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        return super().outputs({CENTRES: UNIT_CENTRES[:, None]} | weights, inputs)

    def fit_q(
        self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor, kappa: tf.Tensor | None = None
    ) -> tuple[Fit, tf.Tensor]:
        """With `kappa` the rows are weighted so that the mean is KL's robust value of the targets."""
        fit = _following(fit, targets)
        scaled = (targets - fit.shift) / fit.scale
        labels = losses.normal_histogram(tf.clip_by_value(scaled, -REACH, REACH), UNIT_EDGES, SMOOTHING)

        def loss(
            weights: Weights, inputs: tf.Tensor, actions: tf.Tensor, scaled: tf.Tensor, labels: tf.Tensor
        ) -> tf.Tensor:
            logits = Critic.outputs(self, weights, with_actions_joined(inputs, actions))
            cross_entropy = losses.cross_entropy(labels, logits)
            if kappa is None:
                return cross_entropy
            q = tf.reduce_sum(tf.nn.softmax(logits) * UNIT_CENTRES, axis=1)
            return losses.kl_weight(q, scaled, kappa / fit.scale) * cross_entropy

        fields = examples.inputs, examples.actions, scaled, labels
        fit = self.descend(fit, loss, fields, self.fitting.fit_steps, rate_scale)
        return fit, tf.reduce_mean(tf.square(self._values(fit, examples, FEW_ROWS) - targets[FEW_ROWS]))


def is_histogram(fit: Fit) -> bool:
    return len(fit.weights["bias"]) == BINS


def _following(fit: Fit, targets: tf.Tensor) -> Fit:
    """Returns the fit with its bins moved towards those that are centred on the targets and hold them all.

    That changes Q, so the move is small, but for the first of a new network.
    """
    mean = tf.reduce_mean(targets)
    scale = tf.reduce_max(tf.abs(targets - mean)) / (FILLED * REACH) + 1e-4 * tf.abs(mean) + TINY
    rate = tf.where(tf.reduce_all(fit.weights["head"] == 0), 1.0, FOLLOWING_RATE)
    return fit._replace(shift=fit.shift + rate * (mean - fit.shift), scale=fit.scale + rate * (scale - fit.scale))

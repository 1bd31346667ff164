"""Behaviour cloning of a log's policy, and RPQ's guard, which is BCQ's filter on that clone."""

from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.learner import losses
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.fitting.neural import Neural
from hytq.learner.state import ONE_SLOT, Fit, Weights
from hytq.policies.arrays import Mask
from hytq.policies.continuous import LOG_DEVIATIONS, guard_bounds
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import guarded
from hytq.spaces import Spaces

CLONING = Fitting("mlp", width=64, fit_steps=128, batch_size=128, learning_rate=3e-3)
ROUNDS = 24  # fits on new rows, the later half of which are averaged
UNSEEN = -1e9  # the log-odds of an action that a table's log never shows


@dataclass(frozen=True)
class Guard:
    """Allows the actions that the logging policy was likely enough to take."""

    spaces: Spaces
    function: Function  # the logging policy's log-odds; or for continuous actions, its means and log deviations
    margin: float  # in log-odds, below the likeliest action's

    def allowed(self, observations: np.ndarray, mask: Mask = None) -> np.ndarray:
        return guarded(self.function(self.spaces, observations), self.margin, mask)

    def bounds(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return guard_bounds(self.function(self.spaces, observations), self.margin, self.spaces.action_size)

    def admits(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns whether each stored action is allowed."""
        if not self.spaces.continuous:
            return self.allowed(observations)[np.arange(len(actions)), actions]
        low, high = self.bounds(observations)
        unit = self.spaces.to_unit(actions)
        return ((unit >= low - 0.05) & (unit <= high + 0.05)).all(axis=1)


def cloning_model(spaces: Spaces) -> str:
    return "cnn" if spaces.images else "mlp"


def seen_pairs(spaces: Spaces, buffer: ReplayBuffer) -> Function:
    """Returns a table of log-odds that makes all the logged actions of a state alike."""
    batch = buffer.distinct().batch
    table = np.full((spaces.num_states or 0, spaces.num_actions), UNSEEN, np.float32)
    table[spaces.states(batch.observations), batch.actions] = 0
    return Function.stationary("tabular", {"table": table})


def cloned(spaces: Spaces, buffer: ReplayBuffer, rng: np.random.Generator) -> Function:
    """Returns a network fitted to the logged actions by maximum likelihood: a softmax, or a normal distribution."""
    standardiser = Standardiser.fit(spaces, buffer.spread_of_observations())
    outputs = 2 * spaces.action_size if spaces.continuous else spaces.num_actions
    network = Neural(spaces, replace(CLONING, model=cloning_model(spaces)), outputs=outputs)

    def loss(weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        outputs = network.outputs(weights, inputs)
        if not spaces.continuous:
            return tf.nn.sparse_softmax_cross_entropy_with_logits(actions, outputs)
        means, log_deviations = tf.split(outputs, 2, axis=1)
        clipped = tf.clip_by_value(log_deviations, *LOG_DEVIATIONS)
        return losses.normal_loss(means, clipped, actions) + tf.square(log_deviations - clipped)

    @tf.function(autograph=False, jit_compile=True)
    def descend(fit: Fit, inputs: tf.Tensor, actions: tf.Tensor) -> Fit:
        return network.descend(fit, loss, (inputs, actions), CLONING.fit_steps, 1.0)

    fits = [network.zero(rng)]
    for _ in range(ROUNDS):
        _, examples = network.draw(buffer, standardiser, 1, 1.0, rng)
        fits.append(descend(fits[-1], examples.inputs, examples.actions))
    later = [fit.weights for fit in fits[-ROUNDS // 2 :]]
    mean = {name: np.mean([weights[name] for weights in later], axis=0, keepdims=True) for name in later[0]}
    return network.function(mean, ONE_SLOT, standardiser)

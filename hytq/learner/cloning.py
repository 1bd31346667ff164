"""Behaviour cloning of a log's policy. HyTQ's actor competes with the clone, and RPQ's guard keeps near it.

A clone is a `Function`. It gives the log-odds of discrete actions, or the means and then the log deviations of
continuous ones between −1 and 1.
"""

from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.files import Arrays
from hytq.learner import losses
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.fitting.neural import Neural
from hytq.learner.state import ONE_SLOT, Fit, Weights
from hytq.policies.arrays import Mask
from hytq.policies.continuous import LOG_DEVIATIONS, guard_bounds
from hytq.policies.discrete import guarded
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

CLONING = Fitting("mlp", width=128, fit_steps=128, batch_size=128, learning_rate=3e-3)
ROUNDS = (8, 32)  # of `fit_steps`, each on new rows: the fewest and the most
ROWS_A_ROUND = 500  # of the log, between those ends
# A log of this many rows is regularised in full by the next three, and a longer one less.
FEW_ROWS = 1000
WEIGHT_DECAY = 3.0
INPUT_NOISE = 0.1  # in deviations of each input
INPUT_COST = 0.005  # a group lasso on the first layer, so that the clone ignores inputs that it can do without
SMOOTHNESS = 0.1  # errors beyond this count linearly, so that an expert's sudden switches blur little else
DEVIATION_WEIGHT = 0.05  # of the deviations' loss, beside the means'
DETERMINISTIC = 0.25  # of the actions' spread: a clone with less deviation than this has only its own error left
UNSEEN = -1e9  # the log-odds of an action that a table's log never shows


@dataclass(frozen=True)
class Guard:
    """Allows the actions that the logging policy was likely enough to take, as in BCQ."""

    spaces: Spaces
    function: Function  # the clone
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


def is_deterministic(spaces: Spaces, clone: Function, observations: np.ndarray) -> bool:
    """Returns whether a log's continuous actions follow from these observations, as a scripted expert's do."""
    if not spaces.continuous:
        return False
    means, log_deviations = np.hsplit(clone(spaces, observations), 2)
    return bool(np.exp(np.median(log_deviations, axis=0)).sum() < DETERMINISTIC * means.clip(-1, 1).std(axis=0).sum())


def stored_clone(spaces: Spaces, arrays: Arrays) -> Function:
    return Function.from_arrays("tabular" if "weights/table" in arrays else _model(spaces), arrays)


def _model(spaces: Spaces) -> str:
    return "cnn" if spaces.images else "mlp"


def counted(spaces: Spaces, buffer: ReplayBuffer, alike: bool = False) -> Function:
    """Returns a table's clone, from how often each action was logged. With `alike`, all logged ones are as likely."""
    distinct = buffer.distinct()
    counts = np.zeros((spaces.num_states or 0, spaces.num_actions), np.float32)
    np.add.at(counts, (spaces.states(distinct.batch.observations), distinct.batch.actions), distinct.counts)
    log_odds = np.log(counts.clip(1, 1 if alike else None))
    return Function.stationary("tabular", {"table": np.where(counts > 0, log_odds, np.float32(UNSEEN))})


def cloned(spaces: Spaces, buffer: ReplayBuffer, rng: np.random.Generator) -> Function:
    """Returns a network fitted to the buffer's actions."""
    scarcity = min(1.0, FEW_ROWS / len(buffer))
    standardiser = Standardiser.fit(spaces, buffer.spread_of_observations())
    outputs = 2 * spaces.action_size if spaces.continuous else spaces.num_actions
    network = Neural(spaces, replace(CLONING, model=_model(spaces)), continual=True, outputs=outputs)
    network.weight_decay = WEIGHT_DECAY * scarcity

    def loss(weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        outputs = network.outputs(weights, inputs)
        sizes = tf.sqrt(tf.reduce_sum(tf.square(weights.get("w1", [[0.0]])), axis=1) + 1e-8)
        input_cost = INPUT_COST * scarcity * tf.reduce_sum(sizes)
        if not spaces.continuous:
            return tf.nn.sparse_softmax_cross_entropy_with_logits(actions, outputs) + input_cost
        # The means have a loss of their own, since a likelihood would give up on the states that are hard to fit.
        means, log_deviations = tf.split(outputs, 2, axis=1)
        errors = losses.clipped_errors(means, actions)
        clipped = tf.clip_by_value(log_deviations, *LOG_DEVIATIONS)
        deviation_loss = losses.normal_loss(tf.stop_gradient(errors), clipped) + tf.square(log_deviations - clipped)
        return losses.smooth_absolute_loss(errors, SMOOTHNESS) + DEVIATION_WEIGHT * deviation_loss + input_cost

    @tf.function(autograph=False, jit_compile=True)
    def descend(fit: Fit, inputs: tf.Tensor, actions: tf.Tensor, rate_scale: tf.Tensor) -> Fit:
        return network.descend(fit, loss, (inputs, actions), CLONING.fit_steps, rate_scale)

    fit = network.zero(rng)
    rounds = int(np.clip(len(buffer) // ROWS_A_ROUND, *ROUNDS))
    for done in range(rounds):
        _, examples = network.draw(buffer, standardiser, 1, 1.0, rng)
        noise = INPUT_NOISE * scarcity**0.5 * rng.standard_normal(examples.inputs.shape, np.float32)
        fit = descend(fit, examples.inputs + noise, examples.actions, np.array(1 - (done + 0.5) / rounds, np.float32))
    return network.function({name: np.array([array]) for name, array in fit.weights.items()}, ONE_SLOT, standardiser)

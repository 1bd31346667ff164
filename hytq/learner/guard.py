"""RPQ's guard, which is BCQ's filter: the actions that the logging policy was likely enough to take."""

from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Pool
from hytq.learner.fitting.compiling import compiled
from hytq.learner.fitting.function_class import Sample
from hytq.learner.fitting.neural import Neural
from hytq.policies.continuous import LOG_DEVIATIONS, guard_bounds
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Mask, guarded
from hytq.spaces import Spaces
from hytq.transitions import Transitions

CLONING = Fitting("mlp", width=64, fit_steps=128, batch_size=128, learning_rate=3e-3)
_ROUNDS = 24  # fits on new rows, the later half of which are averaged
_UNSEEN = -1e9


@dataclass(frozen=True)
class Guard:
    spaces: Spaces
    function: Function  # the logging policy's log-odds; or for continuous actions, its means and log deviations
    margin: float  # in log-odds, below the likeliest action's

    def allowed(self, columns: np.ndarray, mask: Mask = None) -> np.ndarray:
        return guarded(self.function(self.spaces, columns), self.margin, mask)

    def bounds(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return guard_bounds(self.function(self.spaces, columns), self.margin, self.spaces.action_size)

    def admits(self, columns: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Whether each stored action is allowed."""
        if not self.spaces.continuous:
            return self.allowed(columns)[np.arange(len(actions)), actions]
        (low, high), unit = self.bounds(columns), self.spaces.to_unit(actions)
        return ((unit >= low - 0.05) & (unit <= high + 0.05)).all(axis=1)


def cloning_model(spaces: Spaces) -> str:
    return "cnn" if spaces.images else "mlp"


def seen_pairs(spaces: Spaces, pool: Pool) -> Function:
    data, *_ = pool.distinct
    table = np.full((spaces.num_states or 0, spaces.num_actions), _UNSEEN, np.float32)
    table[spaces.states(data.columns), data.actions] = 0
    return Function.stationary("tabular", {"table": table})


def cloned(spaces: Spaces, standardiser: Standardiser, pool: Pool, rng: np.random.Generator) -> Function:
    """A network fitted to the logged actions by maximum likelihood: a softmax, or a normal distribution."""
    network = Neural(
        spaces,
        standardiser,
        replace(CLONING, model=cloning_model(spaces)),
        2 * spaces.action_size if spaces.continuous else 0,
    )

    def loss(weights: State, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        outputs = network.output(weights, inputs)
        if not spaces.continuous:
            return tf.nn.sparse_softmax_cross_entropy_with_logits(actions, outputs)
        mean, log_deviation = tf.split(outputs, 2, axis=1)
        held = tf.clip_by_value(log_deviation, *LOG_DEVIATIONS)
        return held + tf.square((actions - mean) * tf.exp(-held)) / 2 + tf.square(log_deviation - held)

    def clone(state: State, sample: Sample) -> tuple[State, tf.Tensor]:
        state = network.descend(state, (sample.inputs, sample.actions), loss, CLONING.fit_steps)
        return state, network.vector(state)

    fit, state, vectors = compiled(clone, xla=True), network.zero(rng), []
    for _ in range(_ROUNDS):
        state, vector = fit(state, network.draw(pool, rng)[1])
        vectors.append(vector.numpy())
    return network.function(np.mean(vectors[_ROUNDS // 2 :], axis=0, keepdims=True), np.zeros(1, np.int64))


def ever_allowed(spaces: Spaces, *data: Transitions) -> Function:
    """A table of 0 for each action that a mask has allowed in a state, and −1 for the rest.

    As a guard, it keeps a table's policy from the untried, forbidden actions when `act` is given no mask.
    """
    table = np.full((spaces.num_states or 0, spaces.num_actions), -1.0)
    for rows in filter(len, data):
        at, actions = np.nonzero(rows.extras["mask"])
        table[spaces.states(rows.observations)[at], actions] = 0
    return Function.stationary("tabular", {"table": table})

"""RPQ's guard: which actions the log supports, as log-odds of the logging policy."""

import math

import numpy as np
import tensorflow as tf

from hytq.config.request import Config
from hytq.learner.fitting.cache import Pool
from hytq.learner.fitting.function_class import Rows, State, compiled
from hytq.learner.fitting.neural import Fitting, Neural
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

_CLONING = Fitting("mlp", width=64, steps=128, batch_size=128, learning_rate=3e-3)
_ROUNDS = 24  # fits on new rows, the later half of which are averaged
_UNSEEN = -1e9


def guard_margin(config: Config) -> float:
    return -math.log(config.guard_threshold)


def fit_guard(
    config: Config, spaces: Spaces, standardiser: Standardiser, pool: Pool, rng: np.random.Generator
) -> Function:
    """A table allows the pairs that were seen. Otherwise a network clones the logging policy."""
    if config.model == "tabular":
        data, *_ = pool.distinct
        table = np.full((spaces.num_states or 0, spaces.num_actions), _UNSEEN, np.float32)
        table[spaces.states(data.columns), data.actions] = 0
        return Function.stationary("tabular", {"table": table})
    network = Neural(spaces, standardiser, _CLONING)

    def clone(state: State, rows: Rows) -> State:
        def loss(weights: tf.Tensor, x: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
            logits = network.output(weights, x)
            return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(rows.actions, batch), logits)

        return network.descend(state, rows.inputs, loss, _CLONING.steps)

    fit, state, vectors = compiled(clone, xla=True), network.zero(rng), []
    for _ in range(_ROUNDS):
        state = fit(state, network.draw(pool, rng)[1])
        vectors.append(network.vector(state))
    return network.function(np.mean(vectors[_ROUNDS // 2 :], axis=0, keepdims=True), np.zeros(1, np.int64))

"""The tabular class: both fits are exact, in float64, on every distinct row."""

from functools import lru_cache

import numpy as np
import tensorflow as tf

from hytq.files import Arrays
from hytq.learner.buffer import Batch, Distinct, ReplayBuffer
from hytq.learner.divergences import Divergence, KullbackLeibler, Outcomes
from hytq.learner.fitting.function_class import Examples, map_fields, maximiser
from hytq.learner.losses import at_actions
from hytq.learner.state import NO_FIT, Fit, Weights
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

# In rows: how much the whole table counts in a state's estimates of its noise, and of how far its actions differ.
NOISE_PRIOR = 5.0
SIGNAL_PRIOR = 200.0
STATE, PAIR, COUNT = range(3)  # the columns of the inputs. A pair is numbered among those that the rows show


class Tabular:
    dtype: type = np.float64
    xla = True
    continual = False
    backups_a_call = 1

    def __init__(self, spaces: Spaces, shrink: bool = False) -> None:
        self.spaces = spaces
        self._shrink = shrink
        self._shape = (spaces.num_states or 0, spaces.num_actions)
        self._remembered = lru_cache(maxsize=2)(self._examples)  # many backups in a row read the same rows

    @property
    def duals(self) -> "Tabular":
        return self

    def draw(
        self, buffer: ReplayBuffer, standardiser: Standardiser, backups: int, gamma: float, rng: np.random.Generator
    ) -> tuple[Batch, Examples]:
        return self._remembered(buffer.distinct(), gamma)

    def _examples(self, distinct: Distinct, gamma: float) -> tuple[Batch, Examples]:
        """Weightless rows pad the examples to one of a few sizes, since each size must be compiled."""
        rows = len(distinct.weights)
        size = 256
        while size < rows:
            size *= 2 if size > 10_000 else 4
        batch = distinct.batch.take(np.arange(size) % rows)
        states = self.spaces.states(batch.observations)
        _, pairs = np.unique(states * self._shape[1] + batch.actions, return_inverse=True)
        examples = Examples(
            inputs=np.column_stack([states, pairs, np.pad(distinct.counts, (0, size - rows))]),
            actions=batch.actions,
            rewards=batch.rewards.astype(np.float64),
            next_inputs=self.spaces.states(batch.next_observations)[:, None],
            continues=1.0 - batch.terminated,
            discounts=np.full(size, float(gamma)),
            weights=np.pad(distinct.weights, (0, size - rows)),
        )
        return batch, map_fields(tf.constant, examples)

    def zero(self, rng: np.random.Generator, like: Fit = NO_FIT) -> Fit:
        return Fit({"table": np.zeros(self._shape)}, {}, {})

    def adapted(self, fit: Fit) -> Fit:
        return fit

    def folded(self, fit: Fit) -> Weights:
        return fit.weights

    def function(self, stack: Arrays, slots: np.ndarray, standardiser: Standardiser) -> Function:
        return Function("tabular", stack, slots)

    def outputs(self, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        return tf.gather(weights["table"], inputs[:, STATE])

    def q(self, weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return at_actions(self.outputs(weights, inputs), actions)

    def fit_dual(
        self, fit: Fit, examples: Examples, divergence: Divergence, outcomes: Outcomes, rate_scale: tf.Tensor
    ) -> tuple[Fit, tf.Tensor]:
        """Solves for each pair's g. The next fit is exact too, so it needs nothing from this one."""
        pairs = examples.inputs[:, PAIR]
        if type(divergence) is KullbackLeibler:
            return fit, _soft_minimum(outcomes.y, examples.weights, pairs, outcomes.gamma * divergence.level)

        def objective(g: tf.Tensor) -> tf.Tensor:
            return examples.weights * divergence.target(tf.gather(g, pairs), outcomes)

        low, high = (tf.fill(pairs.shape, end) for end in divergence.dual_range(outcomes))
        return fit, tf.gather(maximiser(objective, low, high, 52), pairs)

    def fit_q(self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor) -> tuple[Fit, tf.Tensor]:
        states, actions = self._shape
        entries = examples.inputs[:, STATE] * actions + tf.cast(examples.actions, tf.int64)

        def summed(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.math.unsorted_segment_sum(values, entries, states * actions), self._shape)

        # A pair that was never seen has Q = 0.
        table = tf.math.divide_no_nan(summed(examples.weights * targets), summed(examples.weights))
        squared_errors = tf.square(targets - tf.gather(tf.reshape(table, [-1]), entries))
        if self._shrink:
            counts = tf.cast(examples.inputs[:, COUNT], tf.float64)
            table = shrunk(table, summed(counts), summed(counts * squared_errors))
        return fit._replace(weights={"table": table}), tf.reduce_sum(examples.weights * squared_errors)


def _soft_minimum(y: tf.Tensor, weights: tf.Tensor, pairs: tf.Tensor, kappa: tf.Tensor) -> tf.Tensor:
    """Returns KL's dual, −κ·log E[exp(−y/κ)] over each row's pair, at a fiftieth of the cost of a bisection."""

    def summed(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.math.unsorted_segment_sum(values, pairs, pairs.shape[0]), pairs)

    least = tf.gather(tf.math.unsorted_segment_min(y, pairs, pairs.shape[0]), pairs)
    return least - kappa * tf.math.log1p(summed(weights * tf.math.expm1((least - y) / kappa)) / summed(weights))


def shrunk(means: tf.Tensor, counts: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
    """Returns each seen pair's mean, moved towards its state's by as much as luck could explain (empirical Bayes).

    With σ² the variance of one target and τ² that of a state's true values, a mean of n rows keeps τ²/(τ² + σ²/n) of
    its distance. Both come from an analysis of variance. Each argument is [states, actions].
    """
    ratio = tf.math.divide_no_nan
    seen = tf.cast(counts > 0, counts.dtype)

    def across(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, axis=1, keepdims=True)

    def pooled(totals: tf.Tensor, sizes: tf.Tensor, prior: float) -> tf.Tensor:
        overall = tf.nn.relu(ratio(tf.reduce_sum(totals), tf.reduce_sum(sizes)))
        return (tf.nn.relu(totals) + prior * overall) / (sizes + prior)

    rows = across(counts)
    noise = pooled(across(squares), rows - across(seen), NOISE_PRIOR)
    between = across(counts * tf.square(means - ratio(across(counts * means), rows)))
    sizes = rows - ratio(across(tf.square(counts)), rows)
    signal = pooled(between - tf.nn.relu(across(seen) - 1) * noise, sizes, SIGNAL_PRIOR) + 1e-6 * noise
    trust = seen * (1 - ratio(noise, noise + counts * signal))
    centre = ratio(across(trust * means), across(trust))
    return seen * (means + (1 - trust) * (centre - means))

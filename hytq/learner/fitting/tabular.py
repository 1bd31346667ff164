"""The tabular class: both fits are exact, in float64, on every distinct row."""

import numpy as np
import tensorflow as tf

from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn, Pool
from hytq.learner.fitting.function_class import Objective, Sample, chosen, peak
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

# In rows: how much the whole table counts in a state's estimates of its noise, and of how far its actions differ.
NOISE_PRIOR, SIGNAL_PRIOR = 5.0, 200.0


class Tabular:
    """Inputs are the state, the pair's number among those seen, and how many rows are like this one."""

    dtype = np.float64
    xla = True

    def __init__(self, spaces: Spaces, shrink: bool = False) -> None:
        self._spaces, self._shrink = spaces, shrink
        self._shape = (spaces.num_states or 0, spaces.num_actions)
        self._last: tuple[Pool, tuple[Drawn, Sample]] | None = None

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Sample]:
        """Weightless rows pad the sample, as each size needs compiling."""
        if self._last is None or self._last[0] is not pool:
            data, weights, counts = pool.distinct
            size = 256
            while size < len(weights):
                size *= 2 if size > 10_000 else 4
            data, padding = data.take(np.arange(size) % len(weights)), (0, size - len(weights))
            states, successors = self._spaces.states(data.columns), self._spaces.states(data.next_columns)
            pairs = np.unique(states * self._shape[1] + data.actions, return_inverse=True)[1]
            inputs, rewards = np.column_stack([states, pairs, np.pad(counts, padding)]), data.rewards.astype(np.float64)
            fields = inputs, data.actions, rewards, successors[:, None], 1.0 - data.terminated, np.pad(weights, padding)
            self._last = pool, (data, Sample(*fields))
        return self._last[1]

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        return {"table": np.zeros(self._shape)}

    def standardise(self, standardiser: Standardiser) -> None:
        pass

    def q(self, state: State, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return chosen(self.every(state, inputs), actions)

    def every(self, state: State, inputs: tf.Tensor) -> tf.Tensor:
        return tf.gather(state["table"], inputs[:, 0])

    def maximise(
        self, state: State, sample: Sample, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        pair, ones = sample.inputs[:, 1], tf.ones_like(sample.weights)
        g = peak(lambda g: sample.weights * objective(tf.gather(g, pair), sample), low * ones, high * ones, 52)
        return state, tf.gather(g, pair)  # the next fit is exact too, so it needs nothing from this one

    def soft_minimum(self, sample: Sample, y: tf.Tensor, kappa: tf.Tensor) -> tf.Tensor:
        """KL's dual, −κ·log E[exp(−y/κ)] over each row's pair: what `maximise` finds, at a fiftieth of the cost."""
        pair, count = sample.inputs[:, 1], sample.inputs.shape[0]
        least = tf.gather(tf.math.unsorted_segment_min(y, pair, count), pair)
        parts = sample.weights * tf.math.expm1((least - y) / kappa), sample.weights
        excess, total = (tf.gather(tf.math.unsorted_segment_sum(part, pair, count), pair) for part in parts)
        return least - kappa * tf.math.log1p(excess / total)

    def regress(self, state: State, sample: Sample, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        pairs = sample.inputs[:, 0] * self._shape[1] + tf.cast(sample.actions, tf.int64)

        def summed(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.math.unsorted_segment_sum(values, pairs, self._shape[0] * self._shape[1]), self._shape)

        means = tf.math.divide_no_nan(summed(sample.weights * targets), summed(sample.weights))  # never seen: Q = 0
        fitted, counts = tf.gather(tf.reshape(means, [-1]), pairs), tf.cast(sample.inputs[:, 2], tf.float64)
        if self._shrink:
            means = shrunk(means, summed(counts), summed(counts * tf.square(targets - fitted)))
        return {"table": means}, fitted

    def vector(self, state: State) -> tf.Tensor:
        return tf.reshape(state["table"], [-1])

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        return Function("tabular", {"table": vectors.reshape(-1, *self._shape)}, slots)


def shrunk(means: tf.Tensor, counts: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
    """Each seen pair's mean, moved towards its state's by as much as luck could explain (empirical Bayes).

    With σ² the variance of one target and τ² that of a state's true values, a mean of n rows keeps τ²/(τ² + σ²/n) of
    its distance. Both come from an analysis of variance. Each argument is [states, actions].
    """
    ratio, seen = tf.math.divide_no_nan, tf.cast(counts > 0, counts.dtype)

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

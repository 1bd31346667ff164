"""The one interface between the robust backup and a class of functions of (observation, action)."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn, Pool
from hytq.policies.functions import Function, Standardiser


class Sample(NamedTuple):
    """What one backup fits on. Every field has a first axis over rows."""

    inputs: Any
    actions: Any
    rewards: Any
    next_inputs: Any
    continues: Any  # 0 after termination, else 1
    weights: Any  # sum to 1
    spans: Any = None  # how many steps lead to the next inputs, where that can be more than one
    choices: Any = None  # what the next value needs from outside, such as the allowed actions
    next_values: Any = None  # V', once it is known

    def part(self, rows: Any) -> "Sample":
        return tf.nest.map_structure(lambda field: None if field is None else field[rows], self)


Objective = Callable[[tf.Tensor, Sample], tf.Tensor]  # g and its rows, to each row's target


class FunctionClass(Protocol):
    dtype: Any
    xla: bool  # whether to compile `every`, `maximise` and `regress` with XLA

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Sample]:
        """The rows of one backup, as they are stored and as they are fitted."""

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        """The function 0, keeping the features of `like` if it has any."""

    def standardise(self, standardiser: Standardiser) -> None:
        """Changes how the columns become inputs."""

    def q(self, state: State, inputs: Any, actions: tf.Tensor) -> tf.Tensor:
        """[B]"""

    def every(self, state: State, inputs: Any) -> tf.Tensor:
        """[B, actions], where they are discrete."""

    def maximise(
        self, state: State, sample: Sample, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        """Dual ERM: the g that maximises the mean of a concave objective, and its values in [low, high] at the rows."""

    def regress(self, state: State, sample: Sample, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        """Least squares, starting from `state`: the fitted function, and its values at the rows."""

    def vector(self, state: State) -> tf.Tensor:
        """The function as one flat array, in which neighbouring fits can be averaged."""

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        """The NumPy form of a stack of `vector`s."""


def chosen(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """[B, actions] to [B]: each row's value at its action. A gather's gradient is a slow scatter in XLA."""
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[1], dtype=values.dtype), axis=1)


def peak(objective: Callable[[tf.Tensor], tf.Tensor], low: tf.Tensor, high: tf.Tensor, halvings: int) -> tf.Tensor:
    """The highest maximiser in [low, high] of a sum of concave functions, one of each entry, by bisection on slopes."""

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = (low + high) / 2
        with tf.GradientTape() as tape:
            tape.watch(middle)
            total = tf.reduce_sum(objective(middle))
        rising = tf.convert_to_tensor(tape.gradient(total, middle)) >= 0
        return tf.where(rising, middle, low), tf.where(rising, high, middle)

    found, above = tf.while_loop(lambda *_: True, halve, (low, high), maximum_iterations=halvings)
    return tf.where(above == high, high, found)

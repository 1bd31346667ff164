"""The one interface between the robust backup and a class of functions of (observation, action)."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from hytq.learner.fitting.cache import Drawn, Pool
from hytq.policies.functions import Function

State = dict[str, Any]  # one fitted function, as tensors or arrays by name
Objective = Callable[[tf.Tensor, Any], tf.Tensor]  # (g, which rows: a slice or indices) to each row's target


class Rows(NamedTuple):
    """What one backup fits on. Every field has a first axis over rows."""

    inputs: Any
    actions: Any
    rewards: Any
    next_inputs: Any
    continues: Any  # 0 after termination, else 1
    weights: Any  # sum to 1


class FunctionClass(Protocol):
    dtype: Any
    xla: bool  # whether to compile `predict`, `maximise` and `regress` with XLA

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Rows]:
        """The rows of one backup, as they are stored and as they are fitted."""

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        """The function 0, keeping the features of `like` if it has any."""

    def predict(self, state: State, inputs: tf.Tensor) -> tf.Tensor:
        """[B, actions]"""

    def maximise(
        self, state: State, rows: Rows, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        """Dual ERM: the g that maximises the mean of a concave objective, and its values in [low, high] at the rows."""

    def regress(self, state: State, rows: Rows, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        """Least squares, starting from `state`: the fitted function, and its values at the rows."""

    def vector(self, state: State) -> np.ndarray:
        """The function as one flat array, in which neighbouring fits can be averaged."""

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        """The NumPy form of a stack of `vector`s."""


def compiled(function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    """`tf.function` for nests of arrays, traced once for each set of shapes.

    TensorFlow's own dispatch takes milliseconds a call, which is as long as a whole fit, so this goes straight to the
    traced function. The entry that it uses is private, and TensorFlow's version is pinned.
    """
    traces: dict[tuple, tuple[Any, Any]] = {}

    def trace(arguments: Any, tensors: list[tf.Tensor]) -> tuple[Any, Any]:
        results = []

        def flat(*given: tf.Tensor) -> list[tf.Tensor]:
            rest = iter(given)
            results.append(function(*tf.nest.map_structure(lambda x: x if x is None else next(rest), arguments)))
            return tf.nest.flatten(results[-1])

        return tf.function(flat, autograph=False, jit_compile=xla).get_concrete_function(*tensors), results[-1]

    def call(*arguments: Any) -> Any:
        leaves = [leaf for leaf in tf.nest.flatten(arguments) if leaf is not None]
        tensors = [leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf) for leaf in leaves]
        if (shapes := tuple(tuple(leaf.shape) for leaf in leaves)) not in traces:
            traces[shapes] = trace(arguments, tensors)
        concrete, structure = traces[shapes]
        return tf.nest.pack_sequence_as(structure, concrete._call_flat(tensors, concrete.captured_inputs))

    return call


def chosen(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """[B, actions] to [B]: each row's value at its action."""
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

"""The one interface between the robust backup and a class of functions of (observation, action)."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from hytq.files import Arrays
from hytq.learner.buffer import Batch, ReplayBuffer
from hytq.learner.divergences import Divergence, Outcomes
from hytq.learner.state import NO_FIT, Fit, Weights
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

Fields = TypeVar("Fields")


class Examples(NamedTuple):
    """A batch as a compiled backup reads it. Every field has a first axis over transitions."""

    inputs: tf.Tensor
    actions: tf.Tensor  # continuous ones lie between −1 and 1, and the family's parameters follow them
    rewards: tf.Tensor
    next_inputs: tf.Tensor
    continues: tf.Tensor  # 0 after termination, and otherwise 1
    discounts: tf.Tensor  # γ to the power of the span
    weights: tf.Tensor  # which sum to 1 within a backup

    # The target policy adds those of the following that it needs, and leaves the rest None.
    next_mask: tf.Tensor = None  # [B, actions]
    next_choices: tf.Tensor = None  # another policy's continuous actions, or its probabilities of discrete ones
    noise: tf.Tensor = None  # [B, size], standard normal
    uniform_actions: tf.Tensor = None  # [B, size]
    bounds: tuple[tf.Tensor, tf.Tensor] | None = None  # the lowest and the highest action that a guard allows
    next_bounds: tuple[tf.Tensor, tf.Tensor] | None = None


class FunctionClass(Protocol):
    """`rate_scale` multiplies the learning rate of a class that has one."""

    spaces: Spaces
    dtype: type
    xla: bool  # whether its fits are compiled with XLA
    continual: bool  # whether it makes many short fits in a row, against target networks
    backups_a_call: int  # how many backups' examples one compiled call may be given

    @property
    def duals(self) -> "FunctionClass":
        """The class of the dual function."""

    def draw(
        self, buffer: ReplayBuffer, standardiser: Standardiser, backups: int, gamma: float, rng: np.random.Generator
    ) -> tuple[Batch, Examples]:
        """Returns the transitions of some backups, end to end, both as they are stored and as they are fitted."""

    def zero(self, rng: np.random.Generator, like: Fit = NO_FIT) -> Fit:
        """Returns the function 0, with the features of `like` if it has any."""

    def adapted(self, fit: Fit) -> Fit:
        """Returns a stored fit with this class's shapes, which differ if its run had another form or family."""

    def folded(self, fit: Fit) -> Weights:
        """Returns weights that give the fit's function with no shift or scale, and so can be averaged."""

    def outputs(self, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        """Returns the value of each discrete action, [B, actions]."""

    def q(self, weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Returns the value of each row's action, [B]."""

    def fit_dual(
        self, fit: Fit, examples: Examples, divergence: Divergence, outcomes: Outcomes, rate_scale: tf.Tensor
    ) -> tuple[Fit, tf.Tensor]:
        """Dual ERM. Returns the g that maximises the divergence's mean target, and its values at the examples."""

    def fit_q(self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor) -> tuple[Fit, tf.Tensor]:
        """Least squares, starting from `fit`. Returns the new fit and its mean squared error."""

    def function(self, stack: Arrays, slots: np.ndarray, standardiser: Standardiser) -> Function:
        """Returns a stack of folded weights as a function that needs only NumPy."""


def map_fields(function: Callable[[tf.Tensor], tf.Tensor], fields: Fields) -> Fields:
    """Applies the function to each field that is not None."""
    return tf.nest.map_structure(lambda field: None if field is None else function(field), fields)


def rows_of(fields: Fields, rows: slice | tf.Tensor) -> Fields:
    return map_fields(lambda field: field[rows], fields)


def split_into(fields: Fields, parts: int) -> Fields:
    """Cuts the first axis of each field into equal parts, which a new first axis counts."""
    return map_fields(lambda field: tf.reshape(field, (parts, -1, *field.shape[1:])), fields)


def maximiser(objective: Callable[[tf.Tensor], tf.Tensor], low: tf.Tensor, high: tf.Tensor, halvings: int) -> tf.Tensor:
    """Returns the highest maximiser in [low, high] of a sum of concave functions, one of each entry, by bisection."""

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = (low + high) / 2
        with tf.GradientTape() as tape:
            tape.watch(middle)
            total = tf.reduce_sum(objective(middle))
        rising = tf.convert_to_tensor(tape.gradient(total, middle)) >= 0
        return tf.where(rising, middle, low), tf.where(rising, high, middle)

    below, above = tf.while_loop(lambda *_: True, halve, (low, high), maximum_iterations=halvings)
    return tf.where(above == high, high, below)

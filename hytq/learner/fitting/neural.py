"""Networks fitted by Adam, each fit starting from the last.

A function is shift + scale · network. As in PopArt, the scale follows the targets and the head is rescaled to match,
so the network always sees targets of about unit size, whatever the rewards.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.files import Arrays
from hytq.learner import losses
from hytq.learner.buffer import Batch, ReplayBuffer
from hytq.learner.divergences import Divergence, Outcomes
from hytq.learner.fitting import adam
from hytq.learner.fitting.function_class import Examples, maximiser, rows_of, split_into
from hytq.learner.state import NO_FIT, Fit, Weights
from hytq.policies import networks
from hytq.policies.arrays import NUMPY, ArrayModule
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

TENSORFLOW: ArrayModule = tf.experimental.numpy
MOST_ROWS = 16_384  # drawn for one backup; a longer fit passes over them again
MOST_VALUES = 2**22  # of the inputs that one compiled call is given
MOST_BACKUPS = 32  # in one compiled call
TINY = 1e-30
WEIGHT_DECAY = 0.01  # of a network that is fitted continually
# A duelling head is a value shared by all actions, plus this multiple of each action's advantage. Adam moves all
# weights alike, so a plain head would bury small differences in noise, and the maximum would feed on it.
ADVANTAGE = 0.2
HEAD = ("head", "bias")
FEW_ROWS = slice(0, 256)  # enough to place a shift that the next fit will correct
ALL_ROWS = slice(None)
RowLoss = Callable[..., tf.Tensor]  # from the weights and a minibatch of each field, to a loss for each row


class Neural:
    """By default it has an output for each discrete action. `reads` are the spaces of its inputs."""

    dtype: type = np.float32
    xla = True
    duelling = True

    def __init__(
        self, spaces: Spaces, fitting: Fitting, continual: bool = False, outputs: int = 0, reads: Spaces | None = None
    ) -> None:
        self.spaces = spaces
        self.fitting = fitting
        self.continual = continual
        self.weight_decay = WEIGHT_DECAY if continual else 0.0
        self.duelling = self.duelling and not spaces.continuous
        self._reads = reads or spaces
        self._network = networks.network(fitting.model, self._reads)
        self._outputs = outputs or spaces.num_actions
        most_rows = min(MOST_ROWS, MOST_VALUES // spaces.num_inputs)
        self._rows = fitting.batch_size * max(1, min(fitting.fit_steps, most_rows // fitting.batch_size))
        self.backups_a_call = 1
        if continual:
            self.backups_a_call = int(np.clip(MOST_VALUES // (self._rows * spaces.num_inputs), 1, MOST_BACKUPS))

    @property
    def duals(self) -> "Neural":
        return self

    def draw(
        self, buffer: ReplayBuffer, standardiser: Standardiser, backups: int, gamma: float, rng: np.random.Generator
    ) -> tuple[Batch, Examples]:
        rows = self._rows_a_backup(buffer)
        batch = buffer.sample(backups * rows, gamma, rng)
        return batch, Examples(
            inputs=standardiser(self.spaces, batch.observations),
            actions=self._actions(batch),
            rewards=batch.rewards,
            next_inputs=standardiser(self.spaces, batch.next_observations),
            continues=(~batch.terminated).astype(np.float32),
            discounts=(gamma ** np.arange(batch.spans.max() + 1)).astype(np.float32)[batch.spans],
            weights=np.full(backups * rows, 1 / rows, np.float32),
        )

    def _rows_a_backup(self, buffer: ReplayBuffer) -> int:
        return self._rows

    def _actions(self, batch: Batch) -> np.ndarray:
        return self.spaces.to_unit(batch.actions) if self.spaces.continuous else batch.actions

    def zero(self, rng: np.random.Generator, like: Fit = NO_FIT) -> Fit:
        features = {name: array for name, array in like.weights.items() if name not in HEAD}
        weights = self._first_weights(rng) | features
        return adam.start(weights, weights)

    def _first_weights(self, rng: np.random.Generator) -> Arrays:
        outputs = self._outputs + self.duelling
        return networks.first_weights(self.fitting.model, rng, self._reads, self.fitting.width, outputs)

    def adapted(self, fit: Fit) -> Fit:
        """Inputs and outputs that are new come last, and have weights of 0. Those that are gone came last too."""
        first = self._first_weights(np.random.default_rng(0))

        def resized(arrays: Arrays) -> Arrays:
            return {name: _resized(array, first[name].shape) for name, array in arrays.items()}

        return fit._replace(weights=resized(fit.weights), mean=resized(fit.mean), square=resized(fit.square))

    def folded(self, fit: Fit) -> Weights:
        head, bias = (fit.scale * fit.weights[name] for name in HEAD)
        shifted = np.eye(1, bias.shape[0], dtype=np.float32)[0] if self.duelling else 1  # the shared value comes first
        return fit.weights | {"head": head, "bias": bias + fit.shift * shifted}

    def function(self, stack: Arrays, slots: np.ndarray, standardiser: Standardiser) -> Function:
        return Function(self.fitting.model, self._with_plain_head(NUMPY, stack), slots, standardiser)

    def _with_plain_head(self, xp: ArrayModule, weights: Weights) -> Weights:
        """Returns the weights with a head of one output for each action."""
        if not self.duelling:
            return weights
        return weights | {
            name: weights[name][..., :1] + ADVANTAGE * self._advantages(xp, weights[name][..., 1:]) for name in HEAD
        }

    def _advantages(self, xp: ArrayModule, head: tf.Tensor) -> tf.Tensor:
        return head - xp.mean(head, axis=-1, keepdims=True)

    def _features(self, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        return self._network.features(TENSORFLOW, weights, inputs)

    def outputs(self, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        return networks.forward(TENSORFLOW, self._network, self._with_plain_head(TENSORFLOW, weights), inputs)

    def q(self, weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return losses.at_actions(self.outputs(weights, inputs), actions)

    def _values(self, fit: Fit, examples: Examples, rows: slice = ALL_ROWS) -> tf.Tensor:
        return fit.shift + fit.scale * self.q(fit.weights, examples.inputs[rows], examples.actions[rows])

    def fit_dual(
        self, fit: Fit, examples: Examples, divergence: Divergence, outcomes: Outcomes, rate_scale: tf.Tensor
    ) -> tuple[Fit, tf.Tensor]:
        low, high = divergence.dual_range(outcomes)

        def best_shifted(fit: Fit, rows: slice) -> tuple[Fit, tf.Tensor]:
            g = self._values(fit, examples, rows)
            lowest = low - tf.reduce_max(g)
            highest = high - tf.reduce_min(g) + (high - low) / 1000
            move = maximiser(lambda move: divergence.target(g + move, rows_of(outcomes, rows)), lowest, highest, 16)
            return fit._replace(shift=fit.shift + move), tf.clip_by_value(g + move, low, high)

        fit, _ = best_shifted(_rescaled(fit, (high - low) / 4, high), FEW_ROWS)
        return best_shifted(self._ascend(fit, examples, divergence, outcomes, rate_scale), ALL_ROWS)

    def _ascend(
        self, fit: Fit, examples: Examples, divergence: Divergence, outcomes: Outcomes, rate_scale: tf.Tensor
    ) -> Fit:
        def loss(weights: Weights, inputs: tf.Tensor, actions: tf.Tensor, outcomes: Outcomes) -> tf.Tensor:
            g = fit.shift + fit.scale * self.q(weights, inputs, actions)
            return -divergence.target(g, outcomes) / fit.scale

        # Half the steps do: at the dual's optimum, an error in g changes the target only to second order.
        steps = self.fitting.fit_steps // 2
        return self.descend(fit, loss, (examples.inputs, examples.actions, outcomes), steps, rate_scale)

    def fit_q(
        self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor, kappa: tf.Tensor | None = None
    ) -> tuple[Fit, tf.Tensor]:
        """Least squares. With `kappa` it fits KL's robust value of the targets instead, which needs no dual."""
        spread = tf.math.reduce_std(targets)
        if kappa is not None:
            kappa = tf.minimum(kappa, 1e6 * (spread + fit.scale))  # from here to infinity, the fit is least squares

        def centred(fit: Fit, rows: slice) -> tuple[Fit, tf.Tensor]:
            q = self._values(fit, examples, rows)
            move = tf.reduce_mean(targets[rows] - q) if kappa is None else losses.kl_shift(q, targets[rows], kappa)
            return fit._replace(shift=fit.shift + move), q + move

        fit, q = centred(fit, FEW_ROWS)
        # Where the targets have become flat, the scale waits for Q to follow them, or the head would overflow.
        fit = _rescaled(fit, tf.maximum(spread, tf.math.reduce_std(q) / 4), tf.reduce_mean(targets))
        fit = self._regress(fit, examples, targets, rate_scale, kappa)
        # An error in the mean would add up over the steps. A target network averages away the noise of a few rows.
        rows = FEW_ROWS if self.continual else ALL_ROWS
        fit, q = centred(fit, rows)
        return fit, tf.reduce_mean(tf.square(q - targets[rows]))

    def _regress(
        self, fit: Fit, examples: Examples, targets: tf.Tensor, rate_scale: tf.Tensor, kappa: tf.Tensor | None
    ) -> Fit:
        def loss(weights: Weights, inputs: tf.Tensor, actions: tf.Tensor, scaled: tf.Tensor) -> tf.Tensor:
            q = self.q(weights, inputs, actions)
            return (
                tf.square(q - scaled)
                if kappa is None
                else losses.kl_loss(q, scaled, tf.minimum(kappa / fit.scale, 1e6))
            )

        fields = examples.inputs, examples.actions, (targets - fit.shift) / fit.scale
        return self.descend(fit, loss, fields, self.fitting.fit_steps, rate_scale)

    def descend(self, fit: Fit, loss: RowLoss, fields: Sequence[tf.Tensor], steps: int, rate_scale: tf.Tensor) -> Fit:
        """Takes steps of Adam on `loss(weights, *a minibatch of each field)`."""
        minibatch = self._minibatches(fields)

        def mean_loss(weights: Weights, step: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(loss(weights, *minibatch(step)))

        rates = dict.fromkeys(fit.mean, rate_scale * self.fitting.learning_rate)
        annealed = not self.continual
        return adam.descend(mean_loss, fit, rates, max(1, steps), annealed=annealed, weight_decay=self.weight_decay)[0]

    def _minibatches(self, fields: Sequence[tf.Tensor]) -> Callable[[tf.Tensor], Sequence[tf.Tensor]]:
        """Returns the map from a gradient step's number to its part of each field."""
        count = tf.nest.flatten(fields)[0].shape[0] // self.fitting.batch_size
        parts = split_into(fields, count)
        return lambda step: rows_of(parts, step % count)


def _rescaled(fit: Fit, spread: tf.Tensor, size: tf.Tensor) -> Fit:
    """Returns the same function with a new scale. That falls slowly, so that flat targets cannot blow the head up."""
    is_zero = tf.reduce_all([tf.reduce_all(fit.weights[name] == 0) for name in HEAD])
    floor = tf.maximum(tf.where(is_zero, 0.0, fit.scale / 2), 1e-4 * tf.abs(size) + TINY)
    scale = tf.maximum(spread, floor)
    head = {name: fit.weights[name] * (fit.scale / scale) for name in HEAD}
    return fit._replace(weights=fit.weights | head, scale=scale)


def _resized(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    kept = np.asarray(array)[tuple(map(slice, shape))]
    return np.pad(kept, [(0, wanted - size) for wanted, size in zip(shape, kept.shape, strict=True)]) if shape else kept

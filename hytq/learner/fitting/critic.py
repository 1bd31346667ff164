"""Q for continuous actions: a network that takes the action as an input."""

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.files import Arrays
from hytq.learner.buffer import Batch
from hytq.learner.fitting.neural import Neural
from hytq.learner.state import Weights
from hytq.policies.continuous import with_actions
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

ACTION_SCALE = 0.5  # about the deviation of a uniform action between −1 and 1


class Critic(Neural):
    """An `mlp` also reads the parameters of a family. They follow the action, and the actor never sees them."""

    def __init__(self, spaces: Spaces, fitting: Fitting, continual: bool, family_size: int, outputs: int = 1) -> None:
        super().__init__(spaces, fitting, continual, outputs, reads=with_actions(spaces))
        self._parameters = family_size if fitting.model == "mlp" else 0

    def _first_weights(self, rng: np.random.Generator) -> Arrays:
        weights = super()._first_weights(rng)
        if self._parameters:
            weights["w1"] = np.pad(weights["w1"], [(0, self._parameters), (0, 0)])
        return weights

    def _actions(self, batch: Batch) -> np.ndarray:
        return np.hstack([super()._actions(batch), batch.parameters[:, : self._parameters]])

    def q(self, weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return self.outputs(weights, with_actions_joined(inputs, actions))[:, 0]

    def function(self, stack: Arrays, slots: np.ndarray, standardiser: Standardiser) -> Function:
        """Returns Q in the middle of the family, where the parameters are 0."""
        if self._parameters:
            stack = stack | {"w1": stack["w1"][:, : -self._parameters]}
        padding = 0, self.spaces.action_size
        mean = np.pad(standardiser.mean, padding)
        scale = np.pad(standardiser.scale, padding, constant_values=ACTION_SCALE)
        return super().function(stack, slots, Standardiser(mean, scale))


def with_actions_joined(inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns what a critic's network reads."""
    return tf.concat([inputs, actions / ACTION_SCALE], axis=1)

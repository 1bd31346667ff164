"""Networks for continuous actions: a critic, which takes the action as an input, and the actor that goes with it."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.neural import Neural
from hytq.policies.continuous import with_actions
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

ACTION_SCALE = 0.5  # about the deviation of a uniform action between −1 and 1
ACTOR_RATE = 0.3  # of the critic's


class Critic(Neural):
    def __init__(self, spaces: Spaces, standardiser: Standardiser, fitting: Fitting) -> None:
        super().__init__(spaces, standardiser, fitting, outputs=1)
        slower = replace(fitting, learning_rate=ACTOR_RATE * fitting.learning_rate)
        self.actor = Neural(spaces, standardiser, slower, outputs=spaces.action_size)

    @property
    def _reads(self) -> Spaces:
        return with_actions(self.spaces)

    def standardise(self, standardiser: Standardiser) -> None:
        super().standardise(standardiser)
        self.actor.standardise(standardiser)

    def output_at(self, weights: State, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return self.output(weights, tf.concat([inputs, actions / ACTION_SCALE], axis=1))[:, 0]

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        own, more = self._standardiser, (0, self.spaces.action_size)
        wider = Standardiser(np.pad(own.mean, more), np.pad(own.scale, more, constant_values=ACTION_SCALE))
        return replace(super().function(vectors, slots), standardiser=wider)

"""Networks for continuous actions: a critic, which takes the action as an input, and the actor that goes with it."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.files import Arrays
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn, Pool
from hytq.learner.fitting.function_class import Sample
from hytq.learner.fitting.neural import Neural
from hytq.policies.continuous import with_actions
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

ACTION_SCALE = 0.5  # about the deviation of a uniform action between −1 and 1
ACTOR_RATE = 0.3  # of the critic's


class Critic(Neural):
    def __init__(
        self, spaces: Spaces, standardiser: Standardiser, fitting: Fitting, soft: bool, parameters: int
    ) -> None:
        """A `soft` actor gives log deviations after its means. The critic alone reads a family's `parameters`."""
        self.soft, self.parameters = soft, parameters if fitting.model == "mlp" else 0
        super().__init__(spaces, standardiser, fitting, outputs=1)
        own = fitting if soft else replace(fitting, learning_rate=ACTOR_RATE * fitting.learning_rate)
        self.actor = Neural(spaces, standardiser, own, outputs=spaces.action_size * (1 + soft))

    def _first(self, rng: np.random.Generator) -> Arrays:
        weights = super()._first(rng)
        return weights | ({"w1": np.pad(weights["w1"], [(0, self.parameters), (0, 0)])} if self.parameters else {})

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Sample]:
        """The parameters follow each action, so that they go wherever it goes."""
        data, sample = super().draw(pool, rng)
        return data, sample._replace(
            actions=np.hstack([sample.actions, data.parameters])
        ) if self.parameters else sample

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
        function = replace(super().function(vectors, slots), standardiser=wider)
        if self.parameters:  # which are 0 in the middle of the family
            function.weights["w1"] = function.weights["w1"][:, : -self.parameters]
        return function

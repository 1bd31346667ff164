"""Target policies for continuous actions. An actor takes the place of the maximum, and climbs each new Q.

Two critics are fitted to the same targets, and the next value lies between their mean and their minimum.

With a clone of the log, the maximum is over the actor's action and the clone's, as in IBRL (Hu, Mirchandani and Sadigh,
2024). So Q follows the log to a distant reward, long before an actor that climbs its slopes could. The actor is
also pulled towards the clone, as in TD3+BC, since it would otherwise win that maximum by the critics' errors.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from hytq.learner import losses
from hytq.learner.buffer import Batch
from hytq.learner.cloning import Guard
from hytq.learner.fitting.critic import Critic
from hytq.learner.fitting.function_class import Examples, rows_of
from hytq.learner.fitting.neural import HEAD, TENSORFLOW, Neural
from hytq.learner.state import Fit, Iterate, Networks, Weights
from hytq.learner.target_policies import BackupInputs, TargetPolicy, ValuedPolicy
from hytq.policies.continuous import ActorPolicy, cloned_actions, soft_deviations, squashed
from hytq.policies.functions import Function, Standardiser

ACTOR_RATE = 0.3  # a deterministic actor's learning rate, as a share of the critics'
POLICY_NOISE = 0.1  # it climbs Q averaged over noise of this deviation, so that it passes over narrow false peaks
SATURATION_WEIGHT = 0.01
IMITATION_WEIGHT = 0.8  # of the mean squared distance to the clone's action, beside Q in units of its deviation
FIRST_ENTROPY = 0.0  # a soft actor's target for each component of the action. It falls with the learning rate
TEMPERATURE_RATE = 0.03
ENTROPY_ROWS = 128  # from which the entropy is estimated
CACHED_ROWS = 512  # for which a network's layers stay in the processor's cache
Acting = Callable[[Weights, Examples], tuple[tf.Tensor, tf.Tensor]]  # gives an actor's actions, and its own cost, [B]


class ActorCritic(TargetPolicy):
    num_critics = 2

    def __init__(self, critic: Critic, actor: Neural, guard: Guard | None, clone: Function | None) -> None:
        super().__init__(critic, guard)
        self._clone = clone
        self._actor = actor
        self._actor_steps = max(1, critic.fitting.fit_steps // 2)

    def zero(self, rng: np.random.Generator, like: Networks) -> Networks:
        return super().zero(rng, like)._replace(actor=self._actor.zero(rng, like.actor))

    def adapted(self, networks: Networks) -> Networks:
        return super().adapted(networks)._replace(actor=self._actor.adapted(networks.actor))

    def prepare(self, batch: Batch, examples: Examples, next_step: int, rng: np.random.Generator) -> Examples:
        if self._clone:
            parts = np.array_split(batch.next_observations, 1 + len(batch.rewards) // CACHED_ROWS)
            proposals = np.concatenate([cloned_actions(self.spaces, self._clone, part) for part in parts])
            examples = examples._replace(next_choices=proposals)
        shape = batch.actions.shape
        noise = rng.standard_normal(shape, np.float32)
        return examples._replace(noise=noise, uniform_actions=2 * rng.random(shape, np.float32) - 1)

    def next_value(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tf.Tensor:
        def value_of(actions: tf.Tensor) -> tf.Tensor:
            critics = self._target_critics(networks)
            q, twin = (self._q(critic, examples.next_inputs, actions, examples.actions) for critic in critics)
            return losses.pessimistic_value(q, twin, inputs.pessimism)

        actions, bonus = self._next_actions(networks, examples, inputs)
        if self._clone:
            best = tf.maximum(value_of(actions), value_of(examples.next_choices))
        else:
            best = value_of(actions) + bonus

        def slipped() -> tf.Tensor:
            return best + inputs.slip * (value_of(examples.uniform_actions) - best)

        return tf.cond(inputs.slip > 0, slipped, lambda: best)

    @abstractmethod
    def _next_actions(
        self, networks: Networks, examples: Examples, inputs: BackupInputs
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the actor's actions at the next states, [B, size], and a bonus for their value, [B]."""

    def _climb(self, networks: Networks, examples: Examples, inputs: BackupInputs, act: Acting) -> Fit:
        """Returns the actor after some steps uphill on a critic. The two take turns, so it learns neither's errors."""
        is_first = networks.actor.updates // self._actor_steps % 2 == 0
        critic = tf.nest.map_structure(partial(tf.where, is_first), *(fit.weights for fit in networks.critics))
        if self._clone:  # whose actions are known at the next states
            examples = examples._replace(inputs=examples.next_inputs)

        def loss(actor: Weights, rows: Examples) -> tf.Tensor:
            actions, cost = act(actor, rows)
            if self._clone:
                distance = tf.reduce_mean(tf.square(actions - rows.next_choices), axis=1)
                cost += IMITATION_WEIGHT * inputs.imitation * distance
            return cost - self._q(critic, rows.inputs, actions, rows.actions)

        return self._actor.descend(networks.actor, loss, [examples], self._actor_steps, inputs.rate_scale)

    def _q(self, critic: Weights, inputs: tf.Tensor, actions: tf.Tensor, stored: tf.Tensor) -> tf.Tensor:
        """Returns Q of other actions than the stored ones, under the family's parameters that follow those."""
        return self.functions.q(critic, inputs, tf.concat([actions, stored[:, self.spaces.action_size :]], axis=1))

    def policy(self, iterate: Iterate, standardiser: Standardiser, horizon: int | None) -> ValuedPolicy:
        """A soft actor's policy takes its mean action."""
        stack = iterate.stack.actor
        means = stack | {name: stack[name][..., : self.spaces.action_size] for name in HEAD}
        actor = self._actor.function(means, iterate.slots, standardiser)
        q, twin = self._critics(iterate, standardiser)
        return self._guarded(ActorPolicy(self.spaces, horizon, actor, q, twin, iterate.bounds, clone=self._clone))


class DeterministicActor(ActorCritic):
    """As in TD3. With a guard, its tanh is stretched between the lowest and the highest action that are allowed."""

    def __init__(self, critic: Critic, guard: Guard | None, clone: Function | None) -> None:
        fitting = replace(critic.fitting, learning_rate=ACTOR_RATE * critic.fitting.learning_rate)
        super().__init__(
            critic, Neural(critic.spaces, fitting, critic.continual, critic.spaces.action_size), guard, clone
        )

    def prepare(self, batch: Batch, examples: Examples, next_step: int, rng: np.random.Generator) -> Examples:
        examples = super().prepare(batch, examples, next_step, rng)
        if not self._guard:
            return examples
        bounds = self._guard.bounds(batch.observations)
        return examples._replace(bounds=bounds, next_bounds=self._guard.bounds(batch.next_observations))

    def _next_actions(
        self, networks: Networks, examples: Examples, inputs: BackupInputs
    ) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._actor.outputs(networks.actor.weights, examples.next_inputs)
        return squashed(outputs, examples.next_bounds, TENSORFLOW), 0.0

    def improve(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tuple[Fit, tf.Tensor]:
        def act(actor: Weights, rows: Examples) -> tuple[tf.Tensor, tf.Tensor]:
            outputs = self._actor.outputs(actor, rows.inputs)
            actions = squashed(outputs, rows.bounds, TENSORFLOW) + POLICY_NOISE * rows.noise
            actions += tf.stop_gradient(tf.clip_by_value(actions, -1, 1) - actions)
            return actions, SATURATION_WEIGHT * losses.saturation_loss(outputs)

        return self._climb(networks, examples, inputs, act), networks.temperature


class SoftActor(ActorCritic):
    """As in SAC, the action is the tanh of a normal variable, and a temperature holds its entropy at a target.

    The entropy bonus is counted from that target, so on average it adds nothing to Q. With a clone there is none.
    """

    def __init__(self, critic: Critic, clone: Function | None) -> None:
        actor = Neural(critic.spaces, critic.fitting, critic.continual, 2 * critic.spaces.action_size)
        super().__init__(critic, actor, None, clone)

    def _sample(self, actor: Weights, inputs: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns actions, [B, size], and their log probabilities, [B]."""
        means, spreads = tf.split(self._actor.outputs(actor, inputs), 2, axis=1)
        return losses.tanh_normal(means, soft_deviations(spreads, TENSORFLOW), noise)

    def _target_entropy(self, inputs: BackupInputs) -> tf.Tensor:
        return (FIRST_ENTROPY - (1 - inputs.rate_scale)) * self.spaces.action_size

    def _next_actions(
        self, networks: Networks, examples: Examples, inputs: BackupInputs
    ) -> tuple[tf.Tensor, tf.Tensor]:
        other_noise = tf.reverse(examples.noise, [0])  # than that with which the actor is then improved
        actions, log_probability = self._sample(networks.actor.weights, examples.next_inputs, other_noise)
        critic = networks.critics[0]
        value_scale = tf.where(critic.updates > 0, critic.scale, 0.0)
        return actions, networks.temperature * value_scale * (-log_probability - self._target_entropy(inputs))

    def improve(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tuple[Fit, tf.Tensor]:
        def act(actor: Weights, rows: Examples) -> tuple[tf.Tensor, tf.Tensor]:
            actions, log_probability = self._sample(actor, rows.inputs, rows.noise)
            return actions, networks.temperature * log_probability

        actor = self._climb(networks, examples, inputs, act)

        rows = rows_of(examples, slice(ENTROPY_ROWS))
        _, log_probability = self._sample(actor.weights, rows.inputs, rows.noise)
        shortfall = (self._target_entropy(inputs) + tf.reduce_mean(log_probability)) / self.spaces.action_size
        temperature = networks.temperature * tf.exp(TEMPERATURE_RATE * tf.clip_by_value(shortfall, -1, 1))
        return actor, temperature

    def behaviour(self, iterate: Iterate, standardiser: Standardiser) -> ActorPolicy:
        actor = self._actor.function(iterate.stack.actor, iterate.slots, standardiser)
        if self._clone is None:
            return ActorPolicy(self.spaces, None, actor)
        q, twin = self._critics(iterate, standardiser)
        return ActorPolicy(self.spaces, None, actor, q, twin, clone=self._clone)

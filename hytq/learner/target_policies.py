"""The target policy of a backup, whose value at the next state is V': the greedy one, or one that is being evaluated.

For continuous actions an actor stands in for the greedy policy, and `actor_critic` has that.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from hytq.learner import losses
from hytq.learner.buffer import Batch
from hytq.learner.cloning import Guard
from hytq.learner.fitting.function_class import Examples, FunctionClass
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.state import NO_FIT, Fit, Iterate, Networks, Snapshot, Weights
from hytq.policies.continuous import ActorPolicy
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy

ValuedPolicy = GreedyPolicy | ActorPolicy


class BackupInputs(NamedTuple):
    """The numbers that may change from one backup to the next, with nothing compiled anew."""

    low: tf.Tensor  # the lowest value that is possible at the next step
    high: tf.Tensor
    fail: tf.Tensor  # the fail state's value there
    gamma: tf.Tensor
    level: tf.Tensor  # λ, α or ρ
    slip: tf.Tensor  # the probability that the next action is a uniform one
    pessimism: tf.Tensor
    rate_scale: tf.Tensor  # of the learning rate
    imitation: tf.Tensor  # from 0 to 1: how strongly an actor is pulled towards the clone

    @classmethod
    def of(cls, vector: tf.Tensor) -> "BackupInputs":
        return cls(*tf.unstack(vector))


class TargetPolicy(ABC):
    """`next_value` and `improve` run inside the compiled backup, and the other methods outside it."""

    num_critics = 1

    def __init__(self, functions: FunctionClass, guard: Guard | None = None) -> None:
        self.functions = functions
        self.spaces = functions.spaces
        self._guard = guard

    def zero(self, rng: np.random.Generator, like: Networks) -> Networks:
        """Returns the networks for Q = 0, with the features of `like`."""
        critics = like.critics or [NO_FIT] * self.num_critics
        return Networks(tuple(self.functions.zero(rng, critic) for critic in critics))

    def adapted(self, networks: Networks) -> Networks:
        """Returns stored networks with the shapes that this learner needs."""
        critics = tuple(map(self.functions.adapted, networks.critics))
        return networks._replace(critics=critics, dual=self.functions.duals.adapted(networks.dual))

    @abstractmethod
    def prepare(self, batch: Batch, examples: Examples, next_step: int, rng: np.random.Generator) -> Examples:
        """Returns the examples with the further fields that the compiled methods read."""

    @abstractmethod
    def next_value(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tf.Tensor:
        """Returns V', [B]."""

    def improve(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tuple[Fit, tf.Tensor]:
        """Returns the actor and the temperature, brought up to date with the critics if the policy has any."""
        return networks.actor, networks.temperature

    def snapshot(self, networks: Networks) -> Snapshot:
        return Snapshot(tuple(map(self.functions.folded, networks.critics)), networks.actor.weights)

    def policy(self, iterate: Iterate, standardiser: Standardiser, horizon: int | None) -> ValuedPolicy:
        (q,) = self._critics(iterate, standardiser)
        return self._guarded(GreedyPolicy(self.spaces, horizon, q, iterate.bounds))

    def _guarded(self, policy: ValuedPolicy) -> ValuedPolicy:
        if self._guard is None:
            return policy
        return replace(policy, guard=self._guard.function, guard_margin=self._guard.margin)

    def behaviour(self, iterate: Iterate, standardiser: Standardiser) -> Policy:
        """Returns the stationary policy that actors follow while they explore."""
        return self.policy(iterate, standardiser, None)

    def start_values(
        self, iterate: Iterate, standardiser: Standardiser, observations: np.ndarray, mask: np.ndarray | None
    ) -> np.ndarray:
        """Returns the value of each observation at step 0, [B]."""
        return self.policy(iterate, standardiser, None).value(observations, 0, mask)

    def _critics(self, iterate: Iterate, standardiser: Standardiser) -> Iterable[Function]:
        return (self.functions.function(stack, iterate.slots, standardiser) for stack in iterate.stack.critics)

    def _target_critics(self, networks: Networks) -> tuple[Weights, ...]:
        return networks.targets or self.snapshot(networks).critics


class Greedy(TargetPolicy):
    """Takes the best allowed action, or after a slip a uniform allowed one. A guard narrows what is allowed."""

    def prepare(self, batch: Batch, examples: Examples, next_step: int, rng: np.random.Generator) -> Examples:
        mask = _next_mask(batch)
        if self._guard:
            mask = self._guard.allowed(batch.next_observations, mask)
        return examples._replace(next_mask=mask)

    def next_value(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tf.Tensor:
        if isinstance(self.functions, Tabular) and examples.next_mask is None:  # once a state, and not once a row
            states = tf.range(self.spaces.num_states)[:, None]
            return tf.gather(self._value(networks, states, None, inputs.slip), examples.next_inputs[:, 0])
        return self._value(networks, examples.next_inputs, examples.next_mask, inputs.slip)

    def _value(self, networks: Networks, inputs: tf.Tensor, mask: tf.Tensor | None, slip: tf.Tensor) -> tf.Tensor:
        choosing = self.functions.outputs(self.functions.folded(networks.critics[0]), inputs)
        valuing = self.functions.outputs(networks.targets[0], inputs) if networks.targets else choosing
        if mask is None:
            mask = tf.ones_like(choosing, bool)
        best = losses.double_q_value(choosing, valuing, mask)
        return tf.cond(slip > 0, lambda: best + slip * (losses.uniform_value(valuing, mask) - best), lambda: best)


class Evaluated(TargetPolicy):
    """Follows a given policy, for fitted Q-evaluation."""

    def __init__(self, functions: FunctionClass, policy: Policy) -> None:
        super().__init__(functions)
        self._policy = policy

    def prepare(self, batch: Batch, examples: Examples, next_step: int, rng: np.random.Generator) -> Examples:
        h = next_step % (self._policy.horizon or 1)  # at h = H the value is 0, whatever the action
        if self.spaces.continuous:
            choices = self.spaces.to_unit(self._policy.choose(batch.next_observations, h))
        else:
            choices = self._policy.distribution(batch.next_observations, h, _next_mask(batch))
        return examples._replace(next_choices=choices.astype(self.functions.dtype))

    def next_value(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tf.Tensor:
        (critic,) = self._target_critics(networks)
        if self.spaces.continuous:
            return self.functions.q(critic, examples.next_inputs, examples.next_choices)
        return tf.reduce_sum(examples.next_choices * self.functions.outputs(critic, examples.next_inputs), axis=1)

    def start_values(
        self, iterate: Iterate, standardiser: Standardiser, observations: np.ndarray, mask: np.ndarray | None
    ) -> np.ndarray:
        (q,) = self._critics(iterate, standardiser)
        if self.spaces.continuous:
            values = ActorPolicy(self.spaces, None, q, q).value_of(
                observations, 0, self._policy.choose(observations, 0)
            )
        else:
            values = (self._policy.distribution(observations, 0, mask) * q(self.spaces, observations)).sum(axis=1)
        return values if iterate.bounds is None else np.clip(values, *iterate.bounds[0])


def _next_mask(batch: Batch) -> np.ndarray | None:
    return batch.next_mask if batch.next_mask.size else None

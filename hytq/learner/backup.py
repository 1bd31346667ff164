"""One robust backup: the next value, dual ERM, robust least squares, and the policy's improvement.

HyTQ, RPQ and fitted Q-evaluation all repeat it. They differ in the target policy that gives the next value.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from hytq.learner import divergences
from hytq.learner.clusters import as_cluster
from hytq.learner.divergences import Outcomes
from hytq.learner.fitting.function_class import Examples, map_fields
from hytq.learner.fitting.neural import Neural
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.state import NO_FIT, Fit, Networks, Weights
from hytq.learner.target_policies import BackupInputs, TargetPolicy

TARGET_RATE = 0.15  # how far a target network moves towards its critic after each backup
MOST_MARGINS = 1025


class Statistics(NamedTuple):
    """What one backup shows of itself."""

    losses: tf.Tensor  # [3]: of Q, of the dual, and the share of the margins that are above the level
    margins: tf.Tensor  # V' − f, of some of the rows
    outcome_range: tf.Tensor  # [2]: the lowest and the highest y


class Backup:
    """A pure function of the networks, which a learner compiles. An infinite level makes it the plain backup."""

    def __init__(self, target_policy: TargetPolicy, divergence: str, dual: str) -> None:
        self._target_policy = target_policy
        self._functions = target_policy.functions
        self._fits_dual = divergence != "none" and dual == "fitted"
        self._q_is_dual = divergence == "kl" and dual == "closed-form"  # KL's best g is the robust value itself
        self._divergence = None if divergence == "none" or self._q_is_dual else divergences.named(divergence)
        self.side_by_side = self._functions.continual and target_policy.num_critics > 1  # whether it uses two cores

    def zero(self, rng: np.random.Generator, like: Networks) -> Networks:
        """Returns Q = 0, with the features of `like`."""
        return self._target_policy.zero(rng, like)._replace(dual=self._zero_dual(rng, like.dual))

    def completed(self, networks: Networks, rng: np.random.Generator) -> Networks:
        """Returns the networks with whatever this backup needs and they lack."""
        if not networks.critics:
            networks = self.zero(rng, networks)
        if not networks.dual.weights:
            networks = networks._replace(dual=self._zero_dual(rng, NO_FIT))
        if not self._functions.continual:
            return networks._replace(targets=())
        return networks._replace(targets=networks.targets or tuple(map(self._functions.folded, networks.critics)))

    def _zero_dual(self, rng: np.random.Generator, like: Fit) -> Fit:
        has_network = self._fits_dual and not isinstance(self._functions, Tabular)
        return self._functions.duals.zero(rng, like) if has_network else NO_FIT

    def __call__(self, networks: Networks, examples: Examples, inputs: BackupInputs) -> tuple[Networks, Statistics]:
        """Returns the networks of step h, given those of step h + 1."""
        dual, targets, statistics = self.part(self._targets)(networks, examples, inputs)

        least_squares = self.part(self._least_squares)
        fits = [
            least_squares(critic, target_network, examples, targets, inputs, tf.constant(number > 0))
            for number, (critic, target_network) in enumerate(zip_longest(networks.critics, networks.targets))
        ]
        critics, target_networks, q_losses = zip(*fits, strict=True)
        fitted = networks._replace(critics=critics, targets=target_networks if networks.targets else (), dual=dual)

        # Side by side, the actor climbs the critics as they were, so that it is fitted while the targets are computed.
        climbed = networks if self.side_by_side else fitted
        actor, temperature = self.part(self._target_policy.improve)(climbed, examples, inputs)

        statistics = statistics._replace(losses=tf.concat([q_losses[:1], statistics.losses], axis=0))
        return fitted._replace(actor=actor, temperature=temperature), statistics

    def part(self, function: Callable) -> Callable:
        """Returns the function as a part of the compiled call, which may run beside those that it does not need."""
        return as_cluster(function) if self.side_by_side else function

    def _targets(
        self, networks: Networks, examples: Examples, inputs: BackupInputs
    ) -> tuple[Fit, tf.Tensor, Statistics]:
        """Returns the new dual function, each row's target, and the statistics but for Q's loss."""
        next_values = self._target_policy.next_value(networks, examples, inputs)
        next_values = tf.clip_by_value(next_values, inputs.low, inputs.high) * examples.continues
        ones = tf.ones_like(next_values)
        outcomes = Outcomes(examples.rewards, next_values, examples.discounts, inputs.fail * ones, inputs.high * ones)

        dual, targets = self._dual_erm(networks.dual, examples, outcomes, inputs)

        dual_loss = -tf.reduce_sum(examples.weights * targets)
        capped_share = tf.reduce_sum(examples.weights * tf.cast(outcomes.margin > inputs.level, targets.dtype))
        outcome_range = tf.stack([tf.reduce_min(outcomes.y), tf.reduce_max(outcomes.y)])
        return dual, targets, Statistics(tf.stack([dual_loss, capped_share]), some_rows(outcomes.margin), outcome_range)

    def _dual_erm(
        self, dual: Fit, examples: Examples, outcomes: Outcomes, inputs: BackupInputs
    ) -> tuple[Fit, tf.Tensor]:
        """Returns the new dual function, and each row's target at its g."""
        if self._divergence is None:
            return dual, outcomes.y
        divergence = self._divergence(inputs.level)

        def robust() -> tuple[Fit, tf.Tensor]:
            if self._fits_dual:
                fitted, g = self._functions.duals.fit_dual(dual, examples, divergence, outcomes, inputs.rate_scale)
                return fitted, divergence.target(g, outcomes)
            _, highest = divergence.dual_range(outcomes)  # where TV's g is always best
            return dual, divergence.target(highest, outcomes)

        return tf.cond(tf.math.is_finite(inputs.level), robust, lambda: (dual, outcomes.y))

    def _least_squares(
        self,
        critic: Fit,
        target_network: Weights | None,
        examples: Examples,
        targets: tf.Tensor,
        inputs: BackupInputs,
        is_twin: tf.Tensor,
    ) -> tuple[Fit, Weights | None, tf.Tensor]:
        """Returns the new critic, its target network and its loss."""
        if self._target_policy.num_critics > 1:  # a twin sees the minibatches in the other order, so its errors differ
            examples, targets = map_fields(lambda field: tf.where(is_twin, field[::-1], field), (examples, targets))
        if self._q_is_dual:
            kappa = inputs.gamma * inputs.level
            critic, loss = cast(Neural, self._functions).fit_q(critic, examples, targets, inputs.rate_scale, kappa)
        else:
            critic, loss = self._functions.fit_q(critic, examples, targets, inputs.rate_scale)
        return critic, target_network and self._followed(target_network, critic), loss

    def _followed(self, target: Weights, critic: Fit) -> Weights:
        """Returns a target network after one step of Polyak averaging."""
        newest = self._functions.folded(critic)
        return {name: weight + TARGET_RATE * (newest[name] - weight) for name, weight in target.items()}


def some_rows(values: tf.Tensor) -> tf.Tensor:
    return values[:: 1 + values.shape[0] // MOST_MARGINS]

"""The backup for continuous actions. Only the maximum changes: an actor takes its place, and climbs each new Q."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.config.settings import Robustness
from hytq.files import Arrays, nested, under
from hytq.learner.backup import Backup, Fit, NextValue
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn
from hytq.learner.fitting.critic import Critic
from hytq.learner.fitting.function_class import Sample
from hytq.learner.guard import Guard
from hytq.policies.continuous import ActorPolicy, soft_deviations, squashed
from hytq.policies.functions import Function
from hytq.spaces import Spaces
from hytq.values import ValueRange

BLUR = 0.1  # the actor climbs Q averaged over noise of this deviation, so that it passes over narrow false peaks
SATURATION = 2.5  # beyond this the tanh has almost no slope, and the actor's outputs are pulled back
ENTROPY = -0.5  # a component, of a soft actor at the start of a run. It falls with the learning rate
TEMPERATURE = 0.02  # at the start, in units of the targets' deviation


class ActorBackup(Backup):
    """Two critics are fitted to the same targets. The next value lies between their mean and TD3's minimum."""

    def __init__(self, critic: Critic, robustness: Robustness, guard: Guard | None) -> None:
        super().__init__(critic, robustness, NextValue(self._choices, self._value))
        self._critic, self._actor, self._guard = critic, critic.actor, guard
        self.roles |= {"twin": critic, "actor": critic.actor}

    def _choices(self, rows: Drawn, h: int, rng: np.random.Generator) -> dict[str, Any]:
        shape = rows.actions.shape
        choices: dict[str, Any] = {
            "blur": rng.standard_normal(shape, np.float32),
            "slip": 2 * rng.random(shape, np.float32) - 1,
        }
        if self._guard:
            choices |= {
                "bounds": self._guard.bounds(rows.columns),
                "next_bounds": self._guard.bounds(rows.next_columns),
            }
        return choices

    def _lower(self, fit: Fit, sample: Sample, actions: tf.Tensor) -> tf.Tensor:
        states = (under(f"target/{role}", fit) or under(role, fit) for role in ("q", "twin"))
        one, other = (
            self._critic.q(state, sample.next_inputs, self._beside(actions, sample.actions)) for state in states
        )
        return (one + other) / 2 - self.robustness.doubt * tf.abs(one - other)

    def _beside(self, actions: tf.Tensor, logged: tf.Tensor) -> tf.Tensor:
        """Other actions, with the parameters that follow the rows' own."""
        return tf.concat([actions, logged[:, actions.shape[1] :]], axis=1)

    def _value(self, fit: Fit, sample: Sample) -> tf.Tensor:
        best, slip = self._own_value(fit, sample), self.robustness.slip
        return best + slip * (self._lower(fit, sample, sample.choices["slip"]) - best) if slip else best

    def _own_value(self, fit: Fit, sample: Sample) -> tf.Tensor:
        outputs = self._actor.output(under("actor/weights", fit), sample.next_inputs)
        return self._lower(fit, sample, squashed(outputs, sample.choices.get("next_bounds"), tf.experimental.numpy))

    def _completed(self, fit: Fit, sample: Sample, regress: Callable[..., Any]) -> Fit:
        twin, _ = regress(under("twin", fit), slice(None, None, -1))  # in another order
        return fit | nested("twin", twin) | nested("actor", self._climbed(fit, sample))

    def _climbed(self, fit: Fit, sample: Sample) -> State:
        critic = under("q/weights", fit)

        def loss(weights: State, inputs: tf.Tensor, logged: tf.Tensor, blur: tf.Tensor, *bounds: Any) -> tf.Tensor:
            outputs = self._actor.output(weights, inputs)
            actions = squashed(outputs, bounds or None, tf.experimental.numpy) + BLUR * blur
            actions += tf.stop_gradient(tf.clip_by_value(actions, -1, 1) - actions)
            excess = tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(outputs) - SATURATION)), axis=1)
            return 0.01 * excess - self._critic.output_at(critic, inputs, self._beside(actions, logged))

        rows = sample.inputs, sample.actions, sample.choices["blur"], *sample.choices.get("bounds", ())
        return self._actor.descend(under("actor", fit), rows, loss, self._critic.fitting.fit_steps // 2)

    def policy(self, spaces: Spaces, values: ValueRange, functions: dict[str, Function]) -> Any:
        return ActorPolicy(
            spaces, values.horizon, functions["actor"], functions["q"], functions["twin"], values.bounds()
        )


class SoftBackup(ActorBackup):
    """The actor is a tanh of a normal distribution, as in SAC, with a temperature that holds its entropy at a target.

    The entropy bonus is counted from that target, so on average it adds nothing to Q. The policy takes the mean.
    """

    def _drawn(self, weights: State, inputs: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions, and minus their log densities."""
        means, spreads = tf.split(self._actor.output(weights, inputs), 2, axis=1)
        deviations = soft_deviations(spreads, tf.experimental.numpy)
        before = means + deviations * noise
        squeeze = 2 * (math.log(2) - before - tf.nn.softplus(-2 * before))  # log(1 − tanh²)
        surprise = tf.math.log(deviations) + noise**2 / 2 + math.log(2 * math.pi) / 2 + squeeze
        return tf.tanh(before), tf.reduce_sum(surprise, axis=1)

    def _entropy(self, fit: Fit) -> tf.Tensor:
        return (ENTROPY - (1 - fit["actor/pace"])) * self._critic.spaces.action_size

    def _own_value(self, fit: Fit, sample: Sample) -> tf.Tensor:
        actions, surprise = self._drawn(under("actor/weights", fit), sample.next_inputs, sample.choices["blur"][::-1])
        bonus = fit["actor/temperature"] * fit["q/scale"] * (surprise - self._entropy(fit))
        return self._lower(fit, sample, actions) + bonus * tf.cast(fit["q/updates"] > 0, tf.float32)

    def _climbed(self, fit: Fit, sample: Sample) -> State:
        critic, temperature = under("q/weights", fit), fit["actor/temperature"]

        def loss(weights: State, inputs: tf.Tensor, logged: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
            actions, surprise = self._drawn(weights, inputs, noise)
            return -temperature * surprise - self._critic.output_at(critic, inputs, self._beside(actions, logged))

        rows = sample.inputs, sample.actions, sample.choices["blur"]
        actor = self._actor.descend(under("actor", fit), rows, loss, self._critic.fitting.fit_steps // 2)
        surprise = self._drawn(under("weights", actor), rows[0][:128], rows[2][:128])[1]
        short = (self._entropy(fit) - tf.reduce_mean(surprise)) / self._critic.spaces.action_size
        return actor | {"temperature": temperature * tf.exp(0.03 * tf.clip_by_value(short, -1, 1))}

    def restored(self, stored: Arrays, rng: np.random.Generator) -> Fit:
        return {"actor/temperature": np.float32(TEMPERATURE)} | super().restored(stored, rng)

    def policy(self, spaces: Spaces, values: ValueRange, functions: dict[str, Function]) -> Any:
        actor = functions["actor"]
        means = {name: actor.weights[name][..., : spaces.action_size] for name in ("head", "bias")}
        return super().policy(spaces, values, functions | {"actor": replace(actor, weights=actor.weights | means)})

    def behaviour(self, spaces: Spaces, values: ValueRange, functions: dict[str, Function]) -> Any:
        return ActorPolicy(spaces, None, functions["actor"])

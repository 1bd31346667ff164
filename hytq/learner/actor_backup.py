"""The backup for continuous actions. Only the maximum changes: an actor takes its place, and climbs each new Q."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.config.settings import Robustness
from hytq.files import nested, under
from hytq.learner.backup import Backup, Fit, NextValue
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn
from hytq.learner.fitting.critic import Critic
from hytq.learner.fitting.function_class import Sample
from hytq.learner.guard import Guard
from hytq.policies.continuous import ActorPolicy, squashed
from hytq.policies.functions import Function
from hytq.spaces import Spaces
from hytq.values import ValueRange

BLUR = 0.1  # the actor climbs Q averaged over noise of this deviation, so that it passes over narrow false peaks
SATURATION = 2.5  # beyond this the tanh has almost no slope, and the actor's outputs are pulled back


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

    def _value(self, fit: Fit, sample: Sample) -> tf.Tensor:
        def lower(actions: tf.Tensor) -> tf.Tensor:
            one, other = (self._critic.q(under(role, fit), sample.next_inputs, actions) for role in ("q", "twin"))
            return (one + other) / 2 - self.robustness.doubt * tf.abs(one - other)

        outputs = self._actor.output(under("actor/weights", fit), sample.next_inputs)
        own = squashed(outputs, sample.choices.get("next_bounds"), tf.experimental.numpy)
        best, slip = lower(own), self.robustness.slip
        return best + slip * (lower(sample.choices["slip"]) - best) if slip else best

    def _completed(self, fit: Fit, sample: Sample, regress: Callable[..., Any]) -> Fit:
        twin, _ = regress(under("twin", fit), slice(None, None, -1))  # in another order
        critic = under("q/weights", fit)

        def loss(weights: State, inputs: tf.Tensor, blur: tf.Tensor, *bounds: Any) -> tf.Tensor:
            outputs = self._actor.output(weights, inputs)
            actions = squashed(outputs, bounds or None, tf.experimental.numpy) + BLUR * blur
            actions += tf.stop_gradient(tf.clip_by_value(actions, -1, 1) - actions)
            excess = tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(outputs) - SATURATION)), axis=1)
            return 0.01 * excess - self._critic.output_at(critic, inputs, actions)

        rows = sample.inputs, sample.choices["blur"], *sample.choices.get("bounds", ())
        actor = self._actor.descend(under("actor", fit), rows, loss, self._critic.fitting.fit_steps // 2)
        return fit | nested("twin", twin) | nested("actor", actor)

    def policy(self, spaces: Spaces, values: ValueRange, functions: dict[str, Function]) -> Any:
        return ActorPolicy(
            spaces, values.horizon, functions["actor"], functions["q"], functions["twin"], values.bounds()
        )

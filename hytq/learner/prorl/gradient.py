"""PRO-RL with networks: simultaneous gradient steps down in v and up in w, then cloning weighted by w."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.errors import RunError
from hytq.files import Arrays, nested, under
from hytq.learner.fitting import adam
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.function_class import chosen
from hytq.learner.prorl import losses
from hytq.learner.prorl.coverage import Coverage
from hytq.learner.prorl.problem import Problem, logging_policy, reward_scale
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy, with_actions
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy, StochasticPolicy
from hytq.spaces import Spaces

LEAST_CURVATURE = 0.3  # α + τ is at least this share of the root mean square reward
MOMENTUM = 0.5  # more than this feeds the circling of descent and ascent
VALUE_RATE = 0.1  # v learns at this share of the rate, so that w stays near its best response
VALUE_UNIT = 10.0  # v's network speaks in this multiple of the root mean square reward
SLOWING = 10  # after k iterations the rate is divided by 1 + k/SLOWING
LOGIT_LIMIT = 7.0  # w is held about exp(−this) from its bounds, where the sigmoid still has a gradient
LOGIT_PULL = 0.002  # the weight of the loss that holds it there
CHUNK = 16_384  # rows of one pass over the log


class GradientProRl:
    """w = B·sigmoid(output), and v is an output clipped to ±B_v. A continuous action is an input of w.

    With a small α, descent and ascent circle the saddle point. Iteration k then adds −½τ·(w − w_k)² to L, where w_k is
    the ratio it starts from. That is the proximal point method: the term vanishes as w settles, so α = 0 is solved too.
    """

    iterations_per_report = 1

    def __init__(self, problem: Problem, spaces: Spaces, fitting: Fitting, seed: int) -> None:
        self.problem, self.spaces, self.fitting, self.seed = problem, spaces, fitting, seed
        self.reads = {"value": spaces, "ratio": with_actions(spaces) if spaces.continuous else spaces, "policy": spaces}
        self.networks = {role: networks.network(fitting.model, own) for role, own in self.reads.items()}
        rows, self.reward_unit = problem.rows, reward_scale(problem.rows)
        self.value_unit = VALUE_UNIT * self.reward_unit
        self.pull = max(0.0, LEAST_CURVATURE * self.reward_unit - problem.alpha)  # τ
        self.first_logit = -math.log(max(problem.ratio_bound - 1, 1))  # of w = 1, or of B/2 if that is less
        self.standardiser = Standardiser.fit(spaces, rows.observations)
        arrays = {
            "inputs": self.standardiser(spaces, rows.observations),
            "next_inputs": self.standardiser(spaces, rows.next_observations),
            "actions": spaces.to_unit(rows.actions) if spaces.continuous else rows.actions,
            "rewards": rows.rewards,
            "discounts": problem.discounts.astype(np.float32),
            "logging": logging_policy(rows),
        }
        self.rows = {name: tf.constant(array) for name, array in arrays.items() if array is not None}
        self.starts = tf.constant(self.standardiser(spaces, problem.starts))
        self._compiled = tf.function(self._fit, jit_compile=True)

    def start(self, stored: Arrays) -> Arrays:
        """At first w = 1, the policy is uniform or central, and v is the constant that makes the mean of e zero."""
        if stored:
            return stored
        rng, problem, fitting = np.random.default_rng([self.seed, 0]), self.problem, self.fitting
        actions, size = self.spaces.num_actions, self.spaces.action_size
        weights: Arrays = {}
        for role, out in {"value": 1, "ratio": actions or 1, "policy": actions or size}.items():
            weights |= nested(role, networks.first_weights(fitting.model, rng, self.reads[role], fitting.width, out))
        weights["ratio/bias"] += self.first_logit
        weights["value/bias"] += problem.rows.rewards.mean() / np.mean(1 - problem.discounts) / self.value_unit
        fitted = [name for name in weights if fitting.model != "linear" or name.endswith(("/head", "/bias"))]
        return adam.start(weights, fitted)

    def iterate(self, state: Arrays, iterations: range) -> tuple[Arrays, dict[str, float]]:
        (k,) = iterations
        keys = np.random.default_rng([self.seed, 1, k]).integers(2**30, size=(2, 2), dtype=np.int32)
        rate = np.float32(self.fitting.learning_rate / (1 + k / SLOWING))
        updates = np.array(k * self.fitting.fit_steps, np.float32)  # which version 1 did not store
        given = tf.nest.map_structure(tf.constant, (state | {"updates": updates}, rate, keys))
        fitted, objective, cloning = self._compiled(*given, self.rows, self.starts)
        state = {name: tensor.numpy() for name, tensor in fitted.items()}
        if not all(np.isfinite(array).all() for array in state.values()):
            raise RunError("PRO-RL's weights are no longer finite: lower --learning-rate")
        scalars = {"prorl/objective": float(objective), "prorl/cloning_loss": float(cloning)}
        return state, scalars | self._coverage(state).scalars()

    def _fit(
        self, state: State, rate: tf.Tensor, keys: tf.Tensor, rows: State, starts: tf.Tensor
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        """One iteration: the new state, L on up to CHUNK rows, and the mean loss of cloning."""
        size, anchor = self.fitting.batch_size, under("weights", state)

        def descend(state: State, loss: Callable, key: tf.Tensor, **shares: float) -> tuple[State, tf.Tensor]:
            def on_a_batch(weights: State, step: tf.Tensor) -> tf.Tensor:
                seed = tf.stack([key[0], key[1] + step])
                draws = tf.random.stateless_uniform([size + math.ceil(size / 4)], seed, 0, 2**31 - 1, tf.int32)
                batch = {name: tf.gather(array, draws[:size] % len(array)) for name, array in rows.items()}
                return loss(weights, batch | {"starts": tf.gather(starts, draws[size:] % len(starts))})

            roles = {name: name.partition("/")[0] for name in under("mean", state)}
            rates = {name: shares[role] * rate for name, role in roles.items() if role in shares}
            return adam.descend(on_a_batch, state, rates, self.fitting.fit_steps, MOMENTUM)

        saddle = partial(self._saddle, anchor)
        solved, _ = descend(state, lambda *on: saddle(*on)[0], keys[0], value=VALUE_RATE, ratio=1.0)
        cloned, cloning = descend(solved | {"updates": state["updates"]}, self._cloning, keys[1], policy=1.0)
        spaced = {name: array[:: math.ceil(len(array) / CHUNK)] for name, array in (rows | {"starts": starts}).items()}
        return cloned, saddle(under("weights", cloned), spaced)[1], cloning

    def _saddle(self, anchor: State, weights: State, batch: State) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss whose gradient moves v down L and w up it, and L itself."""
        problem, size, limit = self.problem, len(batch["inputs"]), self.problem.value_bound / self.value_unit
        inputs = tf.concat([batch[name] for name in ("inputs", "next_inputs", "starts")], 0)
        outputs = self._forward("value", weights, inputs)[:, 0]
        here, after, at_start = tf.split(losses.clip_through(outputs, limit) * self.value_unit, [size, size, -1])
        errors = batch["rewards"] + batch["discounts"] * after - here

        logits = self._logits(weights, batch)
        w = self._ratio(logits)
        anchors = self._ratio(self._logits(anchor, batch)) if self.pull else w

        value = losses.value_loss(at_start, errors, w, problem.gamma)
        total = value / self.value_unit + losses.excess_loss(outputs, -limit, limit)
        total += losses.ratio_loss(w, errors, anchors, problem.alpha, self.pull) / self.reward_unit
        total += LOGIT_PULL * losses.excess_loss(logits, self.first_logit - LOGIT_LIMIT, LOGIT_LIMIT)
        return total, value - problem.alpha * tf.reduce_mean(tf.square(w - 1)) / 2

    def _cloning(self, weights: State, batch: State) -> tf.Tensor:
        outputs = self._forward("policy", weights, batch["inputs"])
        if self.spaces.continuous:
            return losses.distance_loss(tf.tanh(outputs), batch["actions"], self._ratio(self._logits(weights, batch)))
        logging = batch.get("logging", tf.one_hot(batch["actions"], self.spaces.num_actions))
        return losses.cloning_loss(outputs, self._ratio(self._forward("ratio", weights, batch["inputs"])) * logging)

    def _forward(self, role: str, weights: State, inputs: tf.Tensor) -> tf.Tensor:
        return networks.forward(tf.experimental.numpy, self.networks[role], under(role, weights), inputs)

    def _logits(self, weights: State, batch: State) -> tf.Tensor:
        """logit(w/B) of each row's action, [B]."""
        if self.spaces.continuous:
            return self._forward("ratio", weights, tf.concat([batch["inputs"], batch["actions"]], 1))[:, 0]
        return chosen(self._forward("ratio", weights, batch["inputs"]), batch["actions"])

    def _ratio(self, logits: tf.Tensor) -> tf.Tensor:
        return self.problem.ratio_bound * tf.sigmoid(logits)

    def ratios(self, state: Arrays) -> np.ndarray:
        """w of each of the problem's rows, [N]."""
        weights = tf.nest.map_structure(tf.constant, under("weights", state))
        logits = [
            self._logits(weights, {name: self.rows[name][first : first + CHUNK] for name in ("inputs", "actions")})
            for first in range(0, len(self.problem.rows), CHUNK)
        ]
        return self._ratio(tf.concat(logits, 0)).numpy()

    def _coverage(self, state: Arrays) -> Coverage:
        """Without a table of states only the total can be checked: the flow that ends must be the 1−γ that starts."""
        w = self.ratios(state)
        ending = float(np.mean(w * (1 - self.problem.discounts)))
        return Coverage(self.problem, w.astype(np.float64), abs(ending / (1 - self.problem.gamma) - 1))

    def policy(self, state: Arrays) -> Policy:
        cloned = Function.stationary(self.fitting.model, under("weights/policy", state), self.standardiser)
        return (ActorPolicy if self.spaces.continuous else StochasticPolicy)(self.spaces, None, cloned)

    def findings(self, state: Arrays) -> list[str]:
        return self._coverage(state).findings(exact=False)

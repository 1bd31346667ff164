"""PRO-RL with networks: simultaneous gradient steps down in v and up in w, then cloning weighted by w."""

import math
from typing import cast

import numpy as np
import tensorflow as tf

from hytq.config.request import Config
from hytq.errors import RunError
from hytq.files import Arrays, nested, under
from hytq.learner.prorl import losses
from hytq.learner.prorl.coverage import Coverage
from hytq.learner.prorl.descent import Parts, Tensors, descend
from hytq.learner.prorl.problem import Problem, logging_policy, reward_scale
from hytq.policies import networks
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import StochasticPolicy
from hytq.spaces import Spaces

LEAST_CURVATURE = 0.3  # α + τ is at least this share of the root mean square reward
VALUE_RATE = 0.1  # v learns at this share of the rate, so that w stays near its best response
VALUE_UNIT = 10.0  # v's network speaks in this multiple of the root mean square reward
SLOWING = 10  # after k iterations the rate is divided by 1 + k/SLOWING
LOGIT_LIMIT = 7.0  # w is held about exp(−this) from its bounds, where the sigmoid still has a gradient
LOGIT_PULL = 0.002  # the weight of the loss that holds it there
CHUNK = 16_384  # rows of one pass over the log


class GradientProRl:
    """w = B·sigmoid(output), and v is an output clipped to ±B_v.

    With a small α, descent and ascent circle the saddle point. Iteration k then adds −½τ·(w − w_k)² to L, where w_k is
    the ratio it starts from. That is the proximal point method: the term vanishes as w settles, so α = 0 is solved too.
    """

    iterations_per_report = 1

    def __init__(self, problem: Problem, spaces: Spaces, config: Config) -> None:
        self.problem, self.spaces, self.seed = problem, spaces, config.seed
        self.model, self.width = cast(str, config.model), cast(int, config.width)
        self.fit_steps, self.batch_size = cast(int, config.fit_steps), cast(int, config.batch_size)
        self.learning_rate = cast(float, config.learning_rate)
        self.network = networks.network(self.model)

        rows, self.reward_unit = problem.rows, reward_scale(problem.rows)
        self.value_unit = VALUE_UNIT * self.reward_unit
        self.pull = max(0.0, LEAST_CURVATURE * self.reward_unit - problem.alpha)  # τ
        self.first_logit = -math.log(max(problem.ratio_bound - 1, 1))  # of w = 1, or of B/2 if that is less
        self.standardiser = Standardiser.fit(spaces, rows.observations)
        arrays = {
            "inputs": self.standardiser(spaces, rows.observations),
            "next_inputs": self.standardiser(spaces, rows.next_observations),
            "actions": rows.actions,
            "rewards": rows.rewards,
            "discounts": problem.discounts.astype(np.float32),
        }
        if (chances := logging_policy(rows)) is not None:
            arrays["logging"] = chances
        self.rows = {name: tf.constant(array) for name, array in arrays.items()}
        self.starts = tf.constant(self.standardiser(spaces, problem.starts))
        self._compiled_saddle = tf.function(self._saddle, jit_compile=True)
        self._compiled_clone = tf.function(self._clone, jit_compile=True)

    def start(self, stored: Arrays) -> Arrays:
        """w = 1, a uniform policy, and the constant v that makes the mean of e zero."""
        rng, problem = np.random.default_rng([self.seed, 0]), self.problem
        weights: Arrays = {}
        for role, outputs in {"value": 1, "ratio": self.spaces.num_actions, "policy": self.spaces.num_actions}.items():
            weights |= nested(
                role, networks.first_weights(self.model, rng, self.spaces.num_inputs, self.width, outputs)
            )
        weights["ratio/bias"] += self.first_logit
        weights["value/bias"] += problem.rows.rewards.mean() / np.mean(1 - problem.discounts) / self.value_unit
        fitted = [name for name in weights if self.model != "linear" or name.endswith(("/head", "/bias"))]
        zeros = {name: np.zeros_like(weights[name]) for name in fitted}
        moments = nested("mean", zeros) | nested("square", zeros)
        return stored or {"fits": np.zeros((), np.int64), **nested("weights", weights), **moments}

    def iterate(self, state: Arrays, iterations: range) -> tuple[Arrays, dict[str, float]]:
        keys = np.random.default_rng([self.seed, 1, iterations.start]).integers(2**30, size=(2, 2), dtype=np.int32)
        fits = tf.constant(state["fits"], tf.float32)
        parts = {part: tf.nest.map_structure(tf.constant, under(part, state)) for part in ("weights", "mean", "square")}

        parts, objective = self._compiled_saddle(parts, self.rows, self.starts, fits, tf.constant(keys[0]))
        w = self.ratios(_arrays(parts))
        parts, cloning = self._compiled_clone(parts, self.rows, fits, tf.constant(keys[1]))

        state = {"fits": np.array(state["fits"] + 1), **_arrays(parts)}
        if not all(np.isfinite(array).all() for array in state.values()):
            raise RunError("PRO-RL's weights are no longer finite: lower --learning-rate")
        scalars = {
            "prorl/objective": float(objective),
            "prorl/estimated_return": float(np.mean(w * self.problem.rows.rewards)) / (1 - self.problem.gamma),
            "prorl/divergence": float(np.mean((w - 1) ** 2)) / 2,
            "prorl/cloning_loss": float(cloning),
        }
        return state, scalars | self._coverage(w).scalars()

    def _saddle(
        self, parts: Parts, rows: Tensors, starts: tf.Tensor, fits: tf.Tensor, key: tf.Tensor
    ) -> tuple[Parts, tf.Tensor]:
        problem, size, limit = self.problem, self.batch_size, self.problem.value_bound / self.value_unit

        def loss(weights: Tensors, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            draws = tf.random.stateless_uniform([size + math.ceil(size / 4)], seed, 0, 2**31 - 1, tf.int32)
            batch = {name: tf.gather(array, draws[:size] % len(array)) for name, array in rows.items()}
            first = tf.gather(starts, draws[size:] % len(starts))
            outputs = self._forward("value", weights, tf.concat([batch["inputs"], batch["next_inputs"], first], 0))[
                :, 0
            ]
            here, after, at_start = tf.split(losses.clip_through(outputs, limit) * self.value_unit, [size, size, -1])
            errors = batch["rewards"] + batch["discounts"] * after - here

            logits = self._logits(weights, batch)
            w = problem.ratio_bound * tf.sigmoid(logits)
            anchors = problem.ratio_bound * tf.sigmoid(self._logits(parts["weights"], batch)) if self.pull else w

            value = losses.value_loss(at_start, errors, w, problem.gamma)
            ratio = losses.ratio_loss(w, errors, anchors, problem.alpha, self.pull)
            total = value / self.value_unit + losses.excess_loss(outputs, -limit, limit)
            total += ratio / self.reward_unit
            total += LOGIT_PULL * losses.excess_loss(logits, self.first_logit - LOGIT_LIMIT, LOGIT_LIMIT)
            return total, value - problem.alpha * tf.reduce_mean(tf.square(w - 1)) / 2

        rates = self._rates(parts, fits, {"value": VALUE_RATE, "ratio": 1.0})
        return descend(loss, parts, rates, self.fit_steps, fits, key)

    def _clone(self, parts: Parts, rows: Tensors, fits: tf.Tensor, key: tf.Tensor) -> tuple[Parts, tf.Tensor]:
        def loss(weights: Tensors, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            draws = tf.random.stateless_uniform([self.batch_size], seed, 0, len(self.problem.rows), tf.int32)
            batch = {name: tf.gather(array, draws) for name, array in rows.items()}
            w = self.problem.ratio_bound * tf.sigmoid(self._forward("ratio", weights, batch["inputs"]))
            logging = batch.get("logging", tf.one_hot(batch["actions"], self.spaces.num_actions))
            cloning = losses.cloning_loss(self._forward("policy", weights, batch["inputs"]), w * logging)
            return cloning, cloning

        return descend(loss, parts, self._rates(parts, fits, {"policy": 1.0}), self.fit_steps, fits, key)

    def _rates(self, parts: Parts, fits: tf.Tensor, shares: dict[str, float]) -> Tensors:
        """The first rate of each fitted weight of the networks that `shares` names."""
        rate = self.learning_rate / (1 + fits / SLOWING)
        return {name: shares[role] * rate for name in parts["mean"] if (role := name.partition("/")[0]) in shares}

    def _forward(self, role: str, weights: Tensors, inputs: tf.Tensor) -> tf.Tensor:
        return networks.forward(tf.experimental.numpy, self.network, under(role, weights), inputs)

    def _logits(self, weights: Tensors, batch: Tensors) -> tf.Tensor:
        """logit(w/B) of each row's action, [B]."""
        return losses.of_actions(self._forward("ratio", weights, batch["inputs"]), batch["actions"])

    def ratios(self, state: Arrays) -> np.ndarray:
        """w of each of the problem's rows, [N]."""
        weights = tf.nest.map_structure(tf.constant, under("weights", state))
        logits = [
            self._logits(weights, {name: self.rows[name][first : first + CHUNK] for name in ("inputs", "actions")})
            for first in range(0, len(self.problem.rows), CHUNK)
        ]
        return (self.problem.ratio_bound * tf.sigmoid(tf.concat(logits, 0))).numpy()

    def _coverage(self, w: np.ndarray) -> Coverage:
        """Without a table of states only the total can be checked: the flow that ends must be the 1−γ that starts."""
        ending = float(np.mean(w * (1 - self.problem.discounts)))
        return Coverage.of(self.problem, w, abs(ending / (1 - self.problem.gamma) - 1))

    def policy(self, state: Arrays) -> StochasticPolicy:
        logits = Function.stationary(self.model, under("weights/policy", state), self.standardiser)
        return StochasticPolicy(self.spaces, None, logits)

    def findings(self, state: Arrays) -> list[str]:
        return self._coverage(self.ratios(state)).findings(exact=False)


def _arrays(parts: Parts) -> Arrays:
    return {f"{part}/{name}": tensor.numpy() for part, tensors in parts.items() for name, tensor in tensors.items()}

"""PRO-RL with networks: simultaneous gradient steps down in v and up in w, then cloning weighted by w."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.errors import RunError
from hytq.files import Arrays, nested, under
from hytq.learner.fitting import adam
from hytq.learner.fitting.function_class import map_fields, rows_of
from hytq.learner.fitting.neural import HEAD, TENSORFLOW
from hytq.learner.losses import at_actions
from hytq.learner.prorl import losses
from hytq.learner.prorl.coverage import Coverage
from hytq.learner.prorl.problem import Problem, logging_policy, reward_scale
from hytq.learner.state import Fit, Weights
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy, with_actions
from hytq.policies.discrete import StochasticPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy
from hytq.spaces import Spaces

LEAST_CURVATURE = 0.3  # α + τ is at least this share of the root mean square reward
MOMENTUM = 0.5  # more than this feeds the circling of descent and ascent
VALUE_RATE = 0.1  # v learns at this share of the rate, so that w stays near its best response
VALUE_UNIT = 10.0  # v's network speaks in this multiple of the root mean square reward
SLOWING = 10  # after k iterations the rate is divided by 1 + k/SLOWING
LOGIT_LIMIT = 7.0  # w is held about exp(−this) from its bounds, where the sigmoid still has a gradient
LOGIT_PULL = 0.002  # the weight of the loss that holds it there
CHUNK = 16_384  # rows of one pass over the log


class Rows(NamedTuple):
    inputs: tf.Tensor
    actions: tf.Tensor
    rewards: tf.Tensor
    discounts: tf.Tensor
    next_inputs: tf.Tensor
    logging: tf.Tensor | None  # π_D, [N, actions], if the log has it


class GradientProRl:
    """w = B·sigmoid(output), and v is an output clipped to ±B_v. A continuous action is an input of w.

    With a small α, descent and ascent circle the saddle point. Iteration k then adds −½τ·(w − w_k)² to L, where w_k is
    the ratio it starts from. That is the proximal point method: the term vanishes as w settles, so α = 0 is solved too.

    One `Fit` holds the weights of all three networks, under `value/`, `ratio/` and `policy/`.
    """

    iterations_per_report = 1

    def __init__(self, problem: Problem, spaces: Spaces, fitting: Fitting, seed: int, stored: Arrays) -> None:
        self._problem = problem
        self._spaces = spaces
        self._fitting = fitting
        self._seed = seed
        self._reads = {
            "value": spaces,
            "ratio": with_actions(spaces) if spaces.continuous else spaces,
            "policy": spaces,
        }
        self._networks = {role: networks.network(fitting.model, reads) for role, reads in self._reads.items()}
        log = problem.rows
        self._reward_unit = reward_scale(log)
        self._value_unit = VALUE_UNIT * self._reward_unit
        self._pull = max(0.0, LEAST_CURVATURE * self._reward_unit - problem.alpha)  # τ
        self._first_logit = -math.log(max(problem.ratio_bound - 1, 1))  # of w = 1, or of B/2 if that is less
        self._standardiser = Standardiser.fit(spaces, log.observations)
        rows = Rows(
            inputs=self._standardiser(spaces, log.observations),
            actions=spaces.to_unit(log.actions) if spaces.continuous else log.actions,
            rewards=log.rewards,
            discounts=problem.discounts.astype(np.float32),
            next_inputs=self._standardiser(spaces, log.next_observations),
            logging=logging_policy(log),
        )
        self._rows = map_fields(tf.constant, rows)
        self._starts = tf.constant(self._standardiser(spaces, problem.starts))
        self._compiled_iteration = tf.function(self._iteration, autograph=False, jit_compile=True)
        self._fit = Fit.from_arrays(stored) if stored else self._first_fit()

    def _first_fit(self) -> Fit:
        """At first w = 1, the policy is uniform or central, and v is the constant that makes the mean of e zero."""
        rng = np.random.default_rng([self._seed, 0])
        model = self._fitting.model
        actions = self._spaces.num_actions
        weights: Arrays = {}
        for role, outputs in {"value": 1, "ratio": actions or 1, "policy": actions or self._spaces.action_size}.items():
            weights |= nested(role, networks.first_weights(model, rng, self._reads[role], self._fitting.width, outputs))
        weights["ratio/bias"] += self._first_logit
        weights["value/bias"] += (
            self._problem.rows.rewards.mean() / np.mean(1 - self._problem.discounts) / self._value_unit
        )
        return adam.start(weights, [name for name in weights if model != "linear" or name.endswith(HEAD)])

    def iterate(self, iteration: int) -> dict[str, float]:
        seeds = np.random.default_rng([self._seed, 1, iteration]).integers(2**30, size=(2, 2), dtype=np.int32)
        rate = np.array(self._fitting.learning_rate / (1 + iteration / SLOWING), np.float32)
        fit = self._fit._replace(updates=np.array(iteration * self._fitting.fit_steps, np.float32))
        self._fit, objective, cloning_loss = self._compiled_iteration(fit, rate, seeds, self._rows, self._starts)
        if not all(np.isfinite(array).all() for array in self.arrays().values()):
            raise RunError("PRO-RL's weights are no longer finite: lower --learning-rate")
        scalars = {"prorl/objective": float(objective), "prorl/cloning_loss": float(cloning_loss)}
        return scalars | self._coverage().scalars()

    def _iteration(
        self, fit: Fit, rate: tf.Tensor, seeds: tf.Tensor, rows: Rows, starts: tf.Tensor
    ) -> tuple[Fit, tf.Tensor, tf.Tensor]:
        """Returns the new fit, L on up to `CHUNK` rows, and the mean loss of cloning."""
        size = self._fitting.batch_size

        def descend(fit: Fit, loss: Callable, seed: tf.Tensor, shares: dict[str, float]) -> tuple[Fit, tf.Tensor]:
            def minibatch_loss(weights: Weights, step: tf.Tensor) -> tf.Tensor:
                count = size + math.ceil(size / 4)
                draws = tf.random.stateless_uniform([count], [seed[0], seed[1] + step], 0, 2**31 - 1, tf.int32)
                minibatch = map_fields(lambda field: tf.gather(field, draws[:size] % field.shape[0]), rows)
                return loss(weights, minibatch, tf.gather(starts, draws[size:] % starts.shape[0]))

            rates = {f"{role}/{name}": share * rate for role, share in shares.items() for name in under(role, fit.mean)}
            return adam.descend(minibatch_loss, fit, rates, self._fitting.fit_steps, MOMENTUM)

        def saddle_loss(weights: Weights, minibatch: Rows, starts: tf.Tensor) -> tf.Tensor:
            return self._saddle(fit.weights, weights, minibatch, starts)[0]

        solved, _ = descend(fit, saddle_loss, seeds[0], {"value": VALUE_RATE, "ratio": 1.0})
        cloned, cloning_loss = descend(solved._replace(updates=fit.updates), self._cloning, seeds[1], {"policy": 1.0})
        spaced = map_fields(lambda field: field[:: math.ceil(field.shape[0] / CHUNK)], (rows, starts))
        return cloned, self._saddle(fit.weights, cloned.weights, *spaced)[1], cloning_loss

    def _saddle(self, anchor: Weights, weights: Weights, rows: Rows, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the loss whose gradient moves v down L and w up it, and L itself."""
        problem = self._problem
        size = rows.inputs.shape[0]
        limit = problem.value_bound / self._value_unit
        outputs = self._forward("value", weights, tf.concat([rows.inputs, rows.next_inputs, starts], 0))[:, 0]
        here, after, at_start = tf.split(losses.clip_through(outputs, limit) * self._value_unit, [size, size, -1])
        errors = rows.rewards + rows.discounts * after - here

        logits = self._logits(weights, rows)
        w = self._ratio(logits)
        anchors = self._ratio(self._logits(anchor, rows)) if self._pull else w

        value = losses.value_loss(at_start, errors, w, problem.gamma)
        total = value / self._value_unit + losses.excess_loss(outputs, -limit, limit)
        total += losses.ratio_loss(w, errors, anchors, problem.alpha, self._pull) / self._reward_unit
        total += LOGIT_PULL * losses.excess_loss(logits, self._first_logit - LOGIT_LIMIT, LOGIT_LIMIT)
        return total, value - problem.alpha * tf.reduce_mean(tf.square(w - 1)) / 2

    def _cloning(self, weights: Weights, rows: Rows, starts: tf.Tensor) -> tf.Tensor:
        outputs = self._forward("policy", weights, rows.inputs)
        if self._spaces.continuous:
            return losses.distance_loss(tf.tanh(outputs), rows.actions, self._ratio(self._logits(weights, rows)))
        logging = tf.one_hot(rows.actions, self._spaces.num_actions) if rows.logging is None else rows.logging
        return losses.cloning_loss(outputs, self._ratio(self._forward("ratio", weights, rows.inputs)) * logging)

    def _forward(self, role: str, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        return networks.forward(TENSORFLOW, self._networks[role], under(role, weights), inputs)

    def _logits(self, weights: Weights, rows: Rows) -> tf.Tensor:
        """Returns logit(w/B) of each row's action, [B]."""
        if self._spaces.continuous:
            return self._forward("ratio", weights, tf.concat([rows.inputs, rows.actions], 1))[:, 0]
        return at_actions(self._forward("ratio", weights, rows.inputs), rows.actions)

    def _ratio(self, logits: tf.Tensor) -> tf.Tensor:
        return self._problem.ratio_bound * tf.sigmoid(logits)

    def ratios(self) -> np.ndarray:
        """Returns w of each of the problem's rows, [N]."""
        weights = map_fields(tf.constant, self._fit.weights)
        chunks = (slice(first, first + CHUNK) for first in range(0, len(self._problem.rows), CHUNK))
        logits = [self._logits(weights, rows_of(self._rows, chunk)) for chunk in chunks]
        return self._ratio(tf.concat(logits, 0)).numpy()

    def _coverage(self) -> Coverage:
        """Without a table of states only the total can be checked: the flow that ends must be the 1−γ that starts."""
        w = self.ratios()
        ending = float(np.mean(w * (1 - self._problem.discounts)))
        return Coverage(self._problem, w.astype(np.float64), abs(ending / (1 - self._problem.gamma) - 1))

    def arrays(self) -> Arrays:
        return self._fit.to_arrays()

    def policy(self) -> Policy:
        cloned = Function.stationary(self._fitting.model, under("weights/policy", self.arrays()), self._standardiser)
        return (ActorPolicy if self._spaces.continuous else StochasticPolicy)(self._spaces, None, cloned)

    def findings(self) -> list[str]:
        return self._coverage().findings(exact=False)

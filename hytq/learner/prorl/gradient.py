"""PRO-RL with networks for w, v and the policy, by simultaneous stochastic gradient steps."""

from typing import cast

import numpy as np
import tensorflow as tf

from hytq import networks
from hytq.config import Config
from hytq.errors import RunError
from hytq.files import Arrays, nested, under
from hytq.functions import Function, Standardiser
from hytq.learner.prorl import losses
from hytq.learner.prorl.coverage import Coverage
from hytq.learner.prorl.problem import Problem, reward_scale
from hytq.policy import StochasticPolicy
from hytq.spaces import Spaces

Tensors = dict[str, tf.Tensor]

LEAST_CURVATURE = 0.1  # α + τ is at least this share of the largest |r|
VALUE_RATE = 0.3  # v learns at this share of the rate, so that w stays near its best response
VALUE_UNIT = 0.1  # v's network speaks in this share of max|r|/(1−γ)
SLOWING = 10  # iteration k starts at the rate divided by 1 + k/SLOWING
CHUNK = 16_384  # rows of one NumPy forward pass


class GradientProRl:
    """Below the least curvature, and so at α = 0, descent and ascent would circle the saddle point. Iteration k then
    adds −½τ·(w − w_k)² to L, with w_k the ratio it starts from. That is the proximal point method: the term vanishes
    as w settles, so the solution is the one for α.
    """

    iterations_per_report = 1

    def __init__(self, problem: Problem, spaces: Spaces, config: Config) -> None:
        self.problem, self.spaces, self.seed = problem, spaces, config.seed
        self.model, self.width = cast(str, config.model), cast(int, config.width)
        self.fit_steps, self.batch_size = cast(int, config.fit_steps), cast(int, config.batch_size)
        self.learning_rate = cast(float, config.learning_rate)
        self.network = networks.network(self.model)

        rows, scale = problem.rows, reward_scale(problem.rows)
        self.pull = max(0.0, LEAST_CURVATURE * scale - problem.alpha)  # τ
        self.value_unit = VALUE_UNIT * scale / (1 - problem.gamma)
        self.standardiser = Standardiser.fit(spaces, rows.observations)
        arrays = {
            "inputs": self.standardiser(spaces, rows.observations),
            "next_inputs": self.standardiser(spaces, rows.next_observations),
            "actions": rows.actions,
            "rewards": rows.rewards,
            "discounts": problem.discounts.astype(np.float32),
        }
        self.rows = {name: tf.constant(array) for name, array in arrays.items()}
        self.starts = tf.constant(self.standardiser(spaces, problem.starts))
        self._compiled_fit = tf.function(self._fit, jit_compile=True)

    def start(self) -> Arrays:
        """w = 1, v = 0 and a uniform policy. `mean` and `square` are Adam's moments."""
        rng, weights = np.random.default_rng([self.seed, 0]), {}
        for role, outputs in {"value": 1, "ratio": self.spaces.num_actions, "policy": self.spaces.num_actions}.items():
            first = networks.first_weights(self.model, rng, self.spaces.num_inputs, self.width, outputs)
            weights |= nested(role, first)
        weights["ratio/bias"] += 1
        fitted = [name for name in weights if self.model != "linear" or name.endswith(("/head", "/bias"))]
        zeros = {name: np.zeros_like(weights[name]) for name in fitted}
        return (
            {"fits": np.zeros((), np.int64)}
            | nested("weights", weights)
            | nested("mean", zeros)
            | nested("square", zeros)
        )

    def iterate(self, state: Arrays, iteration: int) -> tuple[Arrays, dict[str, float]]:
        fits = int(state["fits"])
        key = np.random.default_rng([self.seed, 1, iteration]).integers(2**30, size=2, dtype=np.int32)
        rate = np.float32(self.learning_rate / (1 + fits / SLOWING))
        parts = [under(name, state) for name in ("weights", "mean", "square")]
        arguments = tf.nest.map_structure(tf.constant, (*parts, key, rate, np.float32(fits * self.fit_steps)))
        *results, totals = self._compiled_fit(self.rows, self.starts, *arguments)
        state = {"fits": np.array(fits + 1, np.int64)}
        for part, tensors in zip(("weights", "mean", "square"), results, strict=True):
            state |= nested(part, {name: tensor.numpy() for name, tensor in tensors.items()})
        if not all(np.isfinite(array).all() for array in state.values()):
            raise RunError("PRO-RL's weights are no longer finite: lower --learning-rate")

        w = self.ratios(state)
        objective, ratio_loss, cloning_loss = (totals.numpy() / self.fit_steps).tolist()
        scalars = {
            "prorl/objective": objective,
            "prorl/estimated_return": float(np.mean(w * self.problem.rows.rewards)) / (1 - self.problem.gamma),
            "prorl/divergence": float(np.mean((w - 1) ** 2)) / 2,
            "prorl/ratio_loss": ratio_loss,
            "prorl/cloning_loss": cloning_loss,
        }
        return state, scalars | self._coverage(w).scalars()

    def _fit(
        self,
        rows: Tensors,
        starts: tf.Tensor,
        weights: Tensors,
        mean: Tensors,
        square: Tensors,
        key: tf.Tensor,
        rate: tf.Tensor,
        steps_before: tf.Tensor,
    ) -> tuple[Tensors, Tensors, Tensors, tf.Tensor]:
        """`fit_steps` steps of Adam, at a rate that falls linearly to 0."""
        anchor = weights

        def step(index: tf.Tensor, weights: Tensors, mean: Tensors, square: Tensors, totals: tf.Tensor) -> tuple:
            seed = tf.stack([key[0], key[1] + index])
            draws = tf.random.stateless_uniform([2, self.batch_size], seed, 0, 2**31 - 1, tf.int32)
            batch = {name: tf.gather(array, draws[0] % len(array)) for name, array in rows.items()}
            fitted = {name: weights[name] for name in mean}
            with tf.GradientTape() as tape:
                tape.watch(fitted)
                loss, measures = self._loss(weights, anchor, batch, tf.gather(starts, draws[1] % len(starts)))
            gradients = tape.gradient(loss, fitted, unconnected_gradients=tf.UnconnectedGradients.ZERO)
            done = tf.cast(index, tf.float32)
            count = steps_before + done + 1
            size = rate * (1 - done / self.fit_steps) * tf.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            mean = {name: 0.9 * mean[name] + 0.1 * gradients[name] for name in fitted}
            square = {name: 0.999 * square[name] + 0.001 * tf.square(gradients[name]) for name in fitted}
            for name in fitted:
                share = VALUE_RATE if name.startswith("value/") else 1.0
                fitted[name] -= share * size * mean[name] / (tf.sqrt(square[name]) + 1e-8)
            return index + 1, weights | fitted, mean, square, totals + measures

        first = (0, weights, mean, square, tf.zeros(3))
        return tuple(tf.while_loop(lambda index, *_: index < self.fit_steps, step, first)[1:])

    def _loss(
        self, weights: Tensors, anchor: Tensors, batch: Tensors, starts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The sum of three losses, each of which moves one network; and L, the ratio loss and the cloning loss."""
        problem, inputs = self.problem, batch["inputs"]
        chosen = tf.one_hot(batch["actions"], self.spaces.num_actions)

        def forward(role: str, weights: Tensors, x: tf.Tensor) -> tf.Tensor:
            return networks.forward(tf.experimental.numpy, self.network, under(role, weights), x)

        raw = forward("value", weights, tf.concat([inputs, batch["next_inputs"], starts], axis=0))[:, 0]
        values, excess = losses.bounded(raw, problem.value_bound / self.value_unit)
        here, after, at_start = tf.split(values * self.value_unit, 3)
        errors = batch["rewards"] + batch["discounts"] * after - here

        outputs = tf.reduce_sum(chosen * forward("ratio", weights, inputs), axis=1)
        anchors = tf.reduce_sum(chosen * forward("ratio", anchor, inputs), axis=1) if self.pull else outputs
        w, anchors = (tf.clip_by_value(z, 0, problem.ratio_bound) for z in (outputs, anchors))

        value = losses.value_loss(at_start, errors, w, problem.gamma)
        ratio = losses.ratio_loss(outputs, errors, anchors, problem.alpha, self.pull)
        cloning = losses.cloning_loss(forward("policy", weights, inputs), chosen, w)
        objective = value - problem.alpha * tf.reduce_mean(tf.square(w - 1)) / 2
        return value / self.value_unit + excess + ratio + cloning, tf.stack([objective, ratio, cloning])

    def _function(self, role: str, state: Arrays) -> Function:
        return Function.stationary(self.model, under(f"weights/{role}", state), self.standardiser)

    def ratios(self, state: Arrays) -> np.ndarray:
        """w of each of the problem's rows, [N]."""
        rows, function = self.problem.rows, self._function("ratio", state)
        chunks = [function(self.spaces, rows.observations[i : i + CHUNK]) for i in range(0, len(rows), CHUNK)]
        return np.clip(np.concatenate(chunks)[np.arange(len(rows)), rows.actions], 0, self.problem.ratio_bound)

    def _coverage(self, w: np.ndarray) -> Coverage:
        """Without a table of states, only the total can be checked: the flow that ends must be the 1−γ that starts."""
        ending = float(np.mean(w * (1 - self.problem.discounts)))
        return Coverage.of(self.problem, w, abs(ending / (1 - self.problem.gamma) - 1))

    def policy(self, state: Arrays) -> StochasticPolicy:
        return StochasticPolicy(self.spaces, None, self._function("policy", state))

    def findings(self, state: Arrays) -> list[str]:
        return self._coverage(self.ratios(state)).findings()

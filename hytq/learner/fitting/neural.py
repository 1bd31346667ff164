"""Networks fitted by Adam, each fit starting from the last and compiled with XLA.

A function is shift + scale · network. Before each fit the scale follows the targets and the head is rescaled to match,
so the network always sees targets of about unit size, whatever the rewards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.learner.fitting.cache import Drawn, Pool
from hytq.learner.fitting.function_class import Objective, Rows, State, chosen, peak
from hytq.policies import networks
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

MAX_ROWS = 16_384  # drawn for one backup; a longer fit passes over them again
_GLANCE = slice(0, 256)  # rows enough to place the shift before a fit


@dataclass(frozen=True)
class Fitting:
    model: str
    width: int
    steps: int
    batch_size: int
    learning_rate: float

    @property
    def batches(self) -> int:
        return max(1, min(self.steps, MAX_ROWS // self.batch_size))


class Neural:
    dtype = np.float32
    xla = True
    # The head is a value shared by all actions, plus this multiple of each action's own. Adam moves all weights at one
    # pace, so a plain head would bury small differences between actions in noise, and the maximum would feed on it.
    own_share: float | None = 0.2

    def __init__(self, spaces: Spaces, standardiser: Standardiser, fitting: Fitting) -> None:
        self._spaces, self._standardiser, self.fitting = spaces, standardiser, fitting
        self._network = networks.network(fitting.model)
        actions = spaces.num_actions
        duelling = self.own_share and np.vstack([np.ones(actions), self.own_share * (np.eye(actions) - 1 / actions)])
        self._mixing = np.asarray(np.eye(actions) if duelling is None else duelling, np.float32)
        self._shapes = {name: array.shape for name, array in self._first(np.random.default_rng(0)).items()}
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        self._head = sum(self._sizes[:-2])  # where the head and its bias start in the flat weights

    def _first(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        fitting = self.fitting
        return networks.first_weights(fitting.model, rng, self._spaces.num_inputs, fitting.width, len(self._mixing))

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Rows]:
        data = pool.sample(self.fitting.batches * self.fitting.batch_size, rng)
        inputs, successors = (self._standardiser(self._spaces, x) for x in (data.columns, data.next_columns))
        weights = np.full(len(inputs), 1 / len(inputs), np.float32)
        return data, Rows(
            inputs, data.actions, data.rewards, successors, (~data.terminated).astype(np.float32), weights
        )

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        weights = np.concatenate([array.ravel() for array in self._first(rng).values()])
        if like is not None:
            weights[: self._head] = like["weights"][: self._head]
        moments = {"momentum": np.zeros_like(weights), "variance": np.zeros_like(weights), "updates": np.float32(0)}
        return {"weights": weights, "shift": np.float32(0), "scale": np.float32(1), **moments}

    def _named(self, flat: tf.Tensor) -> dict[str, tf.Tensor]:
        parts = zip(self._shapes.items(), tf.split(flat, self._sizes), strict=True)
        return {name: tf.reshape(part, shape) for (name, shape), part in parts}

    def _features(self, flat: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return self._network.features(tf.experimental.numpy, self._named(flat), inputs)

    def output(self, flat: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return networks.forward(tf.experimental.numpy, self._network, self._mixed(self._named(flat)), inputs)

    def _mixed(self, weights: dict[str, Any]) -> dict[str, Any]:
        """The weights with a plain head, of an output an action."""
        bias = weights["bias"][..., None, :] @ self._mixing
        return {**weights, "head": weights["head"] @ self._mixing, "bias": bias[..., 0, :]}

    def predict(self, state: State, inputs: tf.Tensor) -> tf.Tensor:
        return state["shift"] + state["scale"] * self.output(state["weights"], inputs)

    def _at(self, state: State, rows: Rows, part: slice = slice(None)) -> tf.Tensor:
        return chosen(self.predict(state, rows.inputs[part]), rows.actions[part])

    def maximise(
        self, state: State, rows: Rows, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        def best_shift(state: State, part: slice) -> tuple[State, tf.Tensor]:
            g = self._at(state, rows, part)
            reach = low - tf.reduce_max(g), high - tf.reduce_min(g) + (high - low) / 1000
            move = peak(lambda move: objective(g + move, part), *reach, 16)
            return {**state, "shift": state["shift"] + move}, tf.clip_by_value(g + move, low, high)

        start, g = best_shift(self._rescaled(state, (high - low) / 4, high), _GLANCE)
        # A g that is best at the top of its range, as TV's is, has no slope left to climb.
        state = tf.cond(tf.reduce_min(g) >= high, lambda: start, lambda: self._ascend(start, rows, objective))
        return best_shift(state, slice(None))

    def _ascend(self, state: State, rows: Rows, objective: Objective) -> State:
        def loss(weights: tf.Tensor, x: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
            g = state["shift"] + state["scale"] * chosen(self.output(weights, x), tf.gather(rows.actions, batch))
            return -objective(g, batch) / state["scale"]

        # Half the steps do: at the dual's optimum, an error in g changes the target only to second order.
        return self.descend(state, rows.inputs, loss, max(1, self.fitting.steps // 2))

    def regress(self, state: State, rows: Rows, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        state = self._rescaled(state, tf.math.reduce_std(targets), tf.reduce_mean(targets))
        state["shift"] += tf.reduce_mean(targets[_GLANCE] - self._at(state, rows, _GLANCE))
        state = self._fit(state, rows, targets)
        fitted = self._at(state, rows)
        move = tf.reduce_mean(targets - fitted)  # left in, this error would add up over the steps
        return {**state, "shift": state["shift"] + move}, fitted + move

    def _fit(self, state: State, rows: Rows, targets: tf.Tensor) -> State:
        scaled = (targets - state["shift"]) / state["scale"]

        def loss(weights: tf.Tensor, x: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
            return tf.square(chosen(self.output(weights, x), tf.gather(rows.actions, batch)) - tf.gather(scaled, batch))

        return self.descend(state, rows.inputs, loss, self.fitting.steps)

    def _rescaled(self, state: State, spread: tf.Tensor, level: tf.Tensor) -> State:
        """The same function with a new scale. The scale falls slowly, so that flat targets cannot blow the head up."""
        body, head = state["weights"][: self._head], state["weights"][self._head :]
        floor = tf.where(tf.reduce_any(head != 0), state["scale"] / 2, 0.0)
        scale = tf.maximum(spread, tf.maximum(floor, 1e-4 * tf.abs(level) + 1e-12))
        return {**state, "weights": tf.concat([body, head * (state["scale"] / scale)], 0), "scale": scale}

    def descend(self, state: State, inputs: tf.Tensor, loss: Callable[..., tf.Tensor], steps: int) -> State:
        """Adam on `loss(weights, inputs, row numbers)`, a value a row, with a rate that falls linearly over the fit."""
        size, batches = self.fitting.batch_size, self.fitting.batches
        by_batch = tf.reshape(inputs, (batches, size, -1))

        def update(step: tf.Tensor, weights: tf.Tensor, momentum: tf.Tensor, variance: tf.Tensor) -> tuple[Any, ...]:
            with tf.GradientTape() as tape:
                tape.watch(weights)
                mean = tf.reduce_mean(loss(weights, by_batch[step % batches], step % batches * size + tf.range(size)))
            gradient = tape.gradient(mean, weights)
            momentum, variance = 0.9 * momentum + 0.1 * gradient, 0.999 * variance + 0.001 * tf.square(gradient)
            done = tf.cast(step, tf.float32)
            count = state["updates"] + done + 1
            rate = self.fitting.learning_rate * (1 - done / steps) * tf.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            return step + 1, weights - rate * momentum * tf.math.rsqrt(variance + 1e-14), momentum, variance

        start = (0, state["weights"], state["momentum"], state["variance"])
        _, weights, momentum, variance = tf.while_loop(lambda step, *_: step < steps, update, start)
        return {
            **state,
            "weights": weights,
            "momentum": momentum,
            "variance": variance,
            "updates": state["updates"] + steps,
        }

    def vector(self, state: State) -> np.ndarray:
        weights = np.array(state["weights"])
        weights[self._head :] *= np.asarray(state["scale"])
        return np.append(weights, state["shift"])

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        parts = zip(self._shapes.items(), np.split(vectors[:, :-1], np.cumsum(self._sizes)[:-1], axis=1), strict=True)
        weights = {name: np.ascontiguousarray(part).reshape(-1, *shape) for (name, shape), part in parts}
        weights = self._mixed(weights)
        weights["bias"] += vectors[:, -1:]
        return Function(self.fitting.model, weights, slots, self._standardiser)

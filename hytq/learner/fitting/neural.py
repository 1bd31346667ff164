"""Networks fitted by Adam, each fit starting from the last and compiled with XLA.

A function is shift + scale · network. As in PopArt, the scale follows the targets and the head is rescaled to match,
so the network always sees targets of about unit size, whatever the rewards.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.config.settings import Fitting
from hytq.files import Arrays, under
from hytq.learner.divergences import STRAIGHT
from hytq.learner.fitting import adam
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn, Pool
from hytq.learner.fitting.function_class import Objective, Sample, chosen, peak
from hytq.policies import networks
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

MAX_ROWS, MAX_VALUES = 16_384, 2**22  # drawn for one backup; a longer fit passes over them again
TINY = 1e-30
# A duelling head is a value shared by all actions, plus this multiple of each action's advantage. Adam moves all
# weights at one pace, so a plain head would bury small differences in noise, and the maximum would feed on it.
ADVANTAGE = 0.2
_GLANCE = slice(0, 256)  # rows enough to place the shift before a fit
HEAD = ("head", "bias")


class Neural:
    dtype = np.float32
    xla = True
    duelling = True

    def __init__(self, spaces: Spaces, standardiser: Standardiser, fitting: Fitting, outputs: int = 0) -> None:
        """By default it has an output an action."""
        self.spaces, self._standardiser, self.fitting = spaces, standardiser, fitting
        self._network, self._outputs = networks.network(fitting.model, self._reads), outputs or spaces.num_actions
        self.duelling = self.duelling and not spaces.continuous
        self._shapes = {name: array.shape for name, array in self._first(np.random.default_rng(0)).items()}

    @property
    def _reads(self) -> Spaces:
        return self.spaces

    def _first(self, rng: np.random.Generator) -> Arrays:
        outputs = self._outputs + self.duelling
        return networks.first_weights(self.fitting.model, rng, self._reads, self.fitting.width, outputs)

    def _count(self, pool: Pool) -> int:
        """How many rows to draw: whole batches."""
        size, most = self.fitting.batch_size, min(MAX_ROWS, MAX_VALUES // self.spaces.num_inputs)
        return size * max(1, min(self.fitting.fit_steps, most // size))

    def draw(self, pool: Pool, rng: np.random.Generator) -> tuple[Drawn, Sample]:
        spaces, data = self.spaces, pool.sample(self._count(pool), rng)
        inputs, successors = (self._standardiser(spaces, columns) for columns in (data.columns, data.next_columns))
        actions = spaces.to_unit(data.actions) if spaces.continuous else data.actions
        weights = np.full(len(inputs), 1 / len(inputs), np.float32)
        return data, Sample(
            inputs, actions, data.rewards, successors, (~data.terminated).astype(np.float32), weights, data.spans
        )

    def zero(self, rng: np.random.Generator, like: State | None = None) -> State:
        kept = {name: array for name, array in under("weights", like or {}).items() if name not in HEAD}
        return adam.start(self._first(rng) | kept, self._shapes) | {"shift": np.float32(0), "scale": np.float32(1)}

    def standardise(self, standardiser: Standardiser) -> None:
        self._standardiser = standardiser

    def _named(self, flat: np.ndarray) -> Arrays:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self._shapes.values()])[:-1], axis=-1)
        shapes = zip(self._shapes.items(), parts, strict=True)
        return {name: part.reshape(*flat.shape[:-1], *shape).copy() for (name, shape), part in shapes}

    def _features(self, weights: State, inputs: tf.Tensor) -> tf.Tensor:
        return self._network.features(tf.experimental.numpy, weights, inputs)

    def _plain(self, xp: Any, weights: State) -> State:
        """The weights with a head of an output an action."""
        heads = {name: (weights[name][..., :1], weights[name][..., 1:]) for name in HEAD if self.duelling}
        return weights | {
            name: value + ADVANTAGE * (own - xp.mean(own, axis=-1, keepdims=True))
            for name, (value, own) in heads.items()
        }

    def output(self, weights: State, inputs: tf.Tensor) -> tf.Tensor:
        """[B, outputs], before the shift and the scale."""
        xp = tf.experimental.numpy
        return networks.forward(xp, self._network, self._plain(xp, weights), inputs)

    def output_at(self, weights: State, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return chosen(self.output(weights, inputs), actions)

    def q(self, state: State, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return state["shift"] + state["scale"] * self.output_at(under("weights", state), inputs, actions)

    def every(self, state: State, inputs: tf.Tensor) -> tf.Tensor:
        return state["shift"] + state["scale"] * self.output(under("weights", state), inputs)

    def maximise(
        self, state: State, sample: Sample, objective: Objective, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        def best_shift(state: State, rows: Sample) -> tuple[State, tf.Tensor]:
            g = self.q(state, rows.inputs, rows.actions)
            bracket = low - tf.reduce_max(g), high - tf.reduce_min(g) + (high - low) / 1000
            move = peak(lambda move: objective(g + move, rows), *bracket, 16)
            return state | {"shift": state["shift"] + move}, tf.clip_by_value(g + move, low, high)

        start, _ = best_shift(self._rescaled(state, (high - low) / 4, high), sample.part(_GLANCE))
        return best_shift(self._ascend(start, sample, objective), sample)

    def _ascend(self, state: State, sample: Sample, objective: Objective) -> State:
        def loss(weights: State, *fields: Any) -> tf.Tensor:
            rows = Sample(*fields)
            g = state["shift"] + state["scale"] * self.output_at(weights, rows.inputs, rows.actions)
            return -objective(g, rows) / state["scale"]

        # Half the steps do: at the dual's optimum, an error in g changes the target only to second order.
        return self.descend(state, sample._replace(next_inputs=None, choices=None), loss, self.fitting.fit_steps // 2)

    def regress(self, state: State, sample: Sample, targets: tf.Tensor) -> tuple[State, tf.Tensor]:
        state = self._rescaled(state, tf.math.reduce_std(targets), tf.reduce_mean(targets))
        state["shift"] += tf.reduce_mean(targets[_GLANCE] - self.q(state, *sample.part(_GLANCE)[:2]))
        state = self._fit(state, sample, targets)
        fitted = self.q(state, sample.inputs, sample.actions)
        move = tf.reduce_mean(targets - fitted)  # left in, this error would add up over the steps
        return state | {"shift": state["shift"] + move}, fitted + move

    def _fit(self, state: State, sample: Sample, targets: tf.Tensor) -> State:
        def loss(weights: State, inputs: tf.Tensor, actions: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
            return tf.square(self.output_at(weights, inputs, actions) - wanted)

        scaled = (targets - state["shift"]) / state["scale"]
        return self.descend(state, (sample.inputs, sample.actions, scaled), loss, self.fitting.fit_steps)

    def soft_regress(self, state: State, sample: Sample, y: tf.Tensor, kappa: tf.Tensor) -> tuple[State, tf.Tensor]:
        """Fits −κ·log E[exp(−y/κ)], KL's robust value, by minimising exp(z) − z for z = (Q − y)/κ."""

        def levelled(state: State) -> tuple[State, tf.Tensor]:
            fitted = self.q(state, sample.inputs, sample.actions)
            z = (fitted - y) / kappa
            z = tf.minimum(z, tf.reduce_mean(z) + STRAIGHT)
            centre = tf.reduce_mean(z)
            move = -kappa * (centre + tf.math.log1p(tf.reduce_mean(tf.math.expm1(z - centre))))
            return state | {"shift": state["shift"] + move}, fitted + move

        state, _ = levelled(self._rescaled(state, tf.math.reduce_std(y), tf.reduce_mean(y)))
        unit = kappa / state["scale"]

        def loss(weights: State, inputs: tf.Tensor, actions: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
            """Its slope is that of the loss, scaled to match least squares where z is small."""
            output = self.output_at(weights, inputs, actions)
            return output * tf.stop_gradient(2 * unit * tf.math.expm1(tf.minimum((output - wanted) / unit, STRAIGHT)))

        rows = sample.inputs, sample.actions, (y - state["shift"]) / state["scale"]
        return levelled(self.descend(state, rows, loss, self.fitting.fit_steps))

    def _rescaled(self, state: State, spread: tf.Tensor, level: tf.Tensor) -> State:
        """The same function with a new scale. The scale falls slowly, so that flat targets cannot blow the head up."""
        head = {name: state[name] for name in ("weights/head", "weights/bias")}
        floor = tf.where(tf.reduce_any([tf.reduce_any(one != 0) for one in head.values()]), state["scale"] / 2, 0.0)
        scale = tf.maximum(spread, tf.maximum(floor, 1e-4 * tf.abs(level) + TINY))
        return state | {name: one * (state["scale"] / scale) for name, one in head.items()} | {"scale": scale}

    def _batched(self, rows: tuple) -> Callable[[tf.Tensor], list[Any]]:
        """From a gradient step's number to its part of each field."""
        size = rows[0].shape[0] // self.fitting.batch_size, self.fitting.batch_size
        batches = [None if field is None else tf.reshape(field, (*size, *field.shape[1:])) for field in rows]
        return lambda step: [None if one is None else one[step % size[0]] for one in batches]

    def descend(self, state: State, rows: tuple, loss: Callable[..., tf.Tensor], steps: int) -> State:
        """Adam on `loss(weights, *a batch of rows)`, which gives a value a row."""
        batch = self._batched(rows)

        def mean(weights: State, step: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(loss(weights, *batch(step)))

        return adam.descend(mean, state, dict.fromkeys(self._shapes, self.fitting.learning_rate), max(1, steps))[0]

    def vector(self, state: State) -> tf.Tensor:
        parts = [state[f"weights/{name}"] * (state["scale"] if name in HEAD else 1) for name in self._shapes]
        return tf.concat([tf.reshape(part, [-1]) for part in (*parts, state["shift"])], 0)

    def function(self, vectors: np.ndarray, slots: np.ndarray) -> Function:
        weights = self._plain(np, self._named(vectors[:, :-1]))
        weights["bias"] += vectors[:, -1:]
        return Function(self.fitting.model, weights, slots, self._standardiser)

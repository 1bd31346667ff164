"""The one optimiser: many steps of Adam over named weights, as one loop that XLA can compile.

Its state is plain arrays: `weights/NAME`; `mean/NAME` and `square/NAME` for those that are fitted; and `updates`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.files import Arrays, nested, under

State = dict[str, Any]  # tensors or arrays by name
MEMORY = 0.999
WEIGHT_DECAY = 0.01


def start(weights: Arrays, fitted: Iterable[str]) -> State:
    zeros = {name: np.zeros_like(weights[name]) for name in fitted}
    return {**nested("weights", weights), **nested("mean", zeros), **nested("square", zeros), "updates": np.float32(0)}


def descend(
    loss: Callable[[State, tf.Tensor], tf.Tensor],
    state: State,
    rates: Mapping[str, Any],
    steps: int,
    momentum: float = 0.9,
) -> tuple[State, tf.Tensor]:
    """Moves the weights that `rates` names down `loss(weights, step)`, at rates that fall linearly to 0.

    A state with a `pace` is one of many short fits in a row: it takes that share of the rates throughout, as AdamW.

    Returns the new state and the mean loss.
    """
    given = under("weights", state)

    def update(step: tf.Tensor, total: tf.Tensor, weights: State, mean: State, square: State) -> tuple[Any, ...]:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            value = loss(given | weights, step)
        slopes = tape.gradient(value, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        slopes = {name: tf.convert_to_tensor(slope) for name, slope in slopes.items()}
        done = tf.cast(step, tf.float32)
        count = state["updates"] + done + 1
        share = state.get("pace", 1 - done / steps) * tf.sqrt(1 - MEMORY**count) / (1 - momentum**count)
        mean = {name: momentum * mean[name] + (1 - momentum) * slopes[name] for name in rates}
        square = {name: MEMORY * square[name] + (1 - MEMORY) * tf.square(slopes[name]) for name in rates}
        moves = {name: share * rates[name] * mean[name] * tf.math.rsqrt(square[name] + 1e-14) for name in rates}
        if "pace" in state:
            moves = {name: moves[name] + state["pace"] * rates[name] * WEIGHT_DECAY * weights[name] for name in rates}
        return step + 1, total + value, {name: weights[name] - moves[name] for name in rates}, mean, square

    first = [{name: state[f"{part}/{name}"] for name in rates} for part in ("weights", "mean", "square")]
    _, total, weights, mean, square = tf.while_loop(lambda step, *_: step < steps, update, (0, 0.0, *first))
    moved = nested("weights", weights) | nested("mean", mean) | nested("square", square)
    return state | moved | {"updates": state["updates"] + steps}, total / steps

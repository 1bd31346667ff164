"""The fitted function classes. Each maps inputs to features; the learner adds a linear head, an output an action.

`features` is written once, against an array module `xp`: TensorFlow's NumPy interface in the learner, and NumPy itself
in a policy. A user's class (`--model file.py:Name`) has the same two methods.
"""

from typing import Protocol

import numpy as np

from hytq import user_code
from hytq.errors import InputError, describe
from hytq.files import Arrays
from hytq.policies.arrays import NUMPY, Array, ArrayModule, normalised_relu, softmax
from hytq.policies.convolution import Convolutional
from hytq.spaces import Spaces

CENTRES = "head.centres"  # the weight, [bins, 1], that makes a head's outputs the logits of a histogram


class Network(Protocol):
    def init(self, rng: np.random.Generator, inputs: int, width: int) -> Arrays:
        """The first weights, by name."""

    def features(self, xp: ArrayModule, weights: Arrays, x: Array) -> Array:
        """[B, inputs] standardised inputs to [B, any number] features."""


class Mlp:
    """Two hidden layers. The second is normalised, so that values cannot run away beyond the data."""

    def init(self, rng: np.random.Generator, inputs: int, width: int) -> Arrays:
        return {
            "w1": rng.normal(0, inputs**-0.5, (inputs, width)),
            "b1": rng.uniform(-1, 1, width),
            "w2": rng.normal(0, width**-0.5, (width, width)),
            "b2": np.zeros(width),
        }

    def features(self, xp: ArrayModule, weights: Arrays, x: Array) -> Array:
        hidden = xp.maximum(x @ weights["w1"] + weights["b1"], 0.0)
        return normalised_relu(hidden @ weights["w2"] + weights["b2"], xp)


class FourierFeatures:
    """The inputs beside random Fourier features of them. Only the head is fitted."""

    def init(self, rng: np.random.Generator, inputs: int, width: int) -> Arrays:
        bandwidths = np.geomspace(0.5, 4, width)  # several scales, since the right one is unknown
        return {
            "frequencies": rng.normal(0, inputs**-0.5, (inputs, width)) * bandwidths,
            "phases": rng.uniform(0, 2 * np.pi, width),
        }

    def features(self, xp: ArrayModule, weights: Arrays, x: Array) -> Array:
        return xp.concatenate([x, xp.cos(x @ weights["frequencies"] + weights["phases"])], axis=1)


class SoftmaxEncoder:
    """A softmax over `width` latent states, for observations that are noisy views of a few states."""

    def init(self, rng: np.random.Generator, inputs: int, width: int) -> Arrays:
        return {"encoder": rng.normal(0, 0.1 * inputs**-0.5, (inputs, width))}

    def features(self, xp: ArrayModule, weights: Arrays, x: Array) -> Array:
        return softmax(x @ weights["encoder"], xp)


class Shortcut:
    """The inputs beside one layer of tanh units. The search on the return uses it, since it has few weights."""

    def init(self, rng: np.random.Generator, inputs: int, width: int) -> Arrays:
        return {"w": rng.normal(0, inputs**-0.5, (inputs, width)), "b": rng.normal(0, 0.5, width)}

    def features(self, xp: ArrayModule, weights: Arrays, x: Array) -> Array:
        return xp.concatenate([x, xp.tanh(x @ weights["w"] + weights["b"])], axis=x.ndim - 1 if xp is NUMPY else 1)


_BUILT_IN: dict[str, type[Network]] = {
    "mlp": Mlp,
    "linear": FourierFeatures,
    "latent": SoftmaxEncoder,
    "shortcut": Shortcut,
}


def network(model: str, spaces: Spaces) -> Network:
    if model == "cnn":
        return Convolutional(spaces)
    return (_BUILT_IN.get(model) or user_code.load(model))()


def first_weights(model: str, rng: np.random.Generator, spaces: Spaces, width: int, outputs: int) -> Arrays:
    """A network's first weights in float32, with a zero `head` [features, outputs] and `bias` [outputs]."""
    try:
        net = network(model, spaces)
        inputs = spaces.num_inputs
        weights = {name: np.asarray(array, np.float32) for name, array in net.init(rng, inputs, width).items()}
        rows, features = net.features(NUMPY, weights, np.zeros((2, inputs), np.float32)).shape
        if rows != 2 or {"head", "bias"} & set(weights):
            raise InputError("features must have a row an input, and no weight may be named 'head' or 'bias'")
    except Exception as error:
        raise InputError(f"--model {model} cannot be used: {describe(error)}") from error
    return {**weights, "head": np.zeros((features, outputs), np.float32), "bias": np.zeros(outputs, np.float32)}


def forward(xp: ArrayModule, net: Network, weights: Arrays, x: Array) -> Array:
    """Returns the head on the network's features, [B, outputs], or for a histogram its mean, [B, 1]."""
    outputs = net.features(xp, weights, x) @ weights["head"] + weights["bias"]
    return softmax(outputs, xp) @ weights[CENTRES] if CENTRES in weights else outputs

"""A function class of your own: hytq train --model examples/network.py:Residual ..."""

import numpy as np


class Residual:
    """One tanh layer and a residual block. hytq adds the linear head."""

    def init(self, rng, inputs, width):
        return {
            "enter": rng.normal(0, inputs**-0.5, (inputs, width)),
            "offset": np.zeros(width),
            "block": rng.normal(0, width**-0.5, (width, width)),
        }

    def features(self, xp, weights, x):
        # xp is TensorFlow's NumPy interface while training, and NumPy in the finished policy.
        hidden = xp.tanh(x @ weights["enter"] + weights["offset"])
        return hidden + xp.maximum(hidden @ weights["block"], 0.0)

"""A divergence of your own: hytq train --divergence examples/divergence.py:Hellinger --lam 1 ..."""

import numpy as np
import tensorflow as tf

from hytq.learner.divergences import Divergence

LIMIT = 0.9  # here nature makes an outcome 1/(1 − z)² = 100 times as likely


def phi(ratio):
    """The squared Hellinger distance is the mean of this, over the ratios P/P°. Only the exact solver needs it."""
    return (np.sqrt(ratio) - 1) ** 2


class Hellinger(Divergence):
    def conjugate(self, z):
        """Returns the largest z·t − φ(t), which is z/(1 − z). A tangent takes over before its pole."""
        limited = tf.minimum(z, LIMIT)
        return limited / (1 - limited) + (z - limited) / (1 - LIMIT) ** 2

"""A learned correction of a simulator's step: a few linear models over shared random features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from gymnasium import spaces as gym
from pydantic import PlainSerializer, PlainValidator

from hytq.policies.arrays import NUMPY
from hytq.policies.networks import FourierFeatures
from hytq.spaces import Spaces

# An array that JSON holds as nested lists.
Floats = Annotated[
    np.ndarray,
    PlainValidator(lambda lists: np.array(lists, float)),
    PlainSerializer(lambda array: array.tolist()),  # pydantic 2.7 needs a signature, which NumPy's method lacks
]

MEMBER = "correction"  # the family's parameter that says which model acts in an episode
WAVES = 160
LINEAR_WEIGHT = 3.0  # a straight line is likelier than any wave, so ridge regression shrinks it less


def situations(spaces: Spaces, columns: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Returns observations beside the simulator's own actions, [B, inputs], with discrete values one-hot."""
    values = np.reshape(actions, (len(columns), -1))
    if isinstance(spaces.action, gym.Discrete):
        values = values == spaces.action.start + np.arange(spaces.action.n)
    return np.concatenate([spaces.inputs(columns), values], axis=1, dtype=np.float64)


@dataclass(frozen=True)
class Features:
    """A constant and random Fourier features, weighted so that gentle waves count for more than quick ones."""

    middle: Floats  # [inputs]
    scale: Floats  # [inputs]
    frequencies: Floats  # [inputs, WAVES]
    phases: Floats  # [WAVES]
    heights: Floats  # [WAVES]

    @classmethod
    def around(cls, points: np.ndarray, rng: np.random.Generator) -> "Features":
        binary = np.isin(points, (0, 1)).all(axis=0)
        scale = np.where(binary | (np.ptp(points, axis=0) == 0), 1.0, points.std(axis=0))
        paces = np.geomspace(0.3, 6, WAVES)
        variances = points.var(axis=0)[:, None] / scale[:, None] ** 2
        # A missing effect usually depends on few inputs, so the waves read one, two and all of them in turn.
        ranks = (rng.random((len(scale), WAVES)) / (variances + 1e-9)).argsort(axis=0).argsort(axis=0)
        read = ranks < np.resize([1, 2, len(scale)], WAVES)
        frequencies = read * rng.standard_normal(read.shape) * paces / np.sqrt((read * variances).sum(axis=0).clip(1))
        return cls(points.mean(axis=0), scale, frequencies, rng.uniform(0, 2 * np.pi, WAVES), 0.1 / paces**1.5)

    def standardised(self, points: np.ndarray) -> np.ndarray:
        return (points - self.middle) / self.scale

    def __call__(self, points: np.ndarray) -> np.ndarray:
        features = FourierFeatures().features(NUMPY, vars(self), self.standardised(points))
        weights = np.append(np.full(1 + len(self.scale), LINEAR_WEIGHT), self.heights)
        return weights * np.column_stack([np.ones(len(points)), features])


class StateAttribute(NamedTuple):
    """Where a simulator keeps the value of one column of its observation."""

    name: str
    element: int | None  # of a sequence
    column: int


@dataclass(frozen=True)
class Correction:
    """What to add to the state's columns and, last, to the reward.

    Member 0 is the best fit. The others agree with it near the log, and stray from it where the log says nothing.
    """

    features: Features
    weights: Floats  # [members, features, columns + 1]
    limits: Floats  # [columns + 1]: on the best fit, and on a member's distance from it
    acts: bool  # whether the simulator's state can be set, without which it is not applied
    before: bool  # whether the state is moved before each step, or after it
    ends: Floats | None = None  # [2, inputs] of the log: beyond them the best fit stays as it is there
    attributes: Sequence[StateAttribute] = ()  # through which the state is set, if the simulator has no way of its own

    def __call__(self, points: np.ndarray, member: int = 0) -> np.ndarray:
        features = self.features(points)
        held = points if self.ends is None else points.clip(*self.ends)
        best = (features if (held == points).all() else self.features(held)) @ self.weights[0]
        apart = features @ (self.weights[member] - self.weights[0])
        if member in (1, 2):  # beyond the log, these two part by up to a third of the limit
            beyond = np.abs((points - held) / self.features.scale).max(axis=1, keepdims=True)
            apart = apart + (-1) ** member * np.tanh(beyond) * self.limits / 3
        return best.clip(-self.limits, self.limits) + apart.clip(-self.limits, self.limits)

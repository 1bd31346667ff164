"""A fitted function of (observation, h), with an output an action, evaluated in NumPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hytq.files import Arrays, nested, under
from hytq.policies import networks
from hytq.spaces import Spaces


@dataclass(frozen=True)
class Standardiser:
    """The fixed map from stored columns to a network's inputs."""

    mean: np.ndarray  # float32 [inputs]
    scale: np.ndarray

    @classmethod
    def identity(cls, spaces: Spaces) -> "Standardiser":
        return cls(np.zeros(spaces.num_inputs, np.float32), np.ones(spaces.num_inputs, np.float32))

    @classmethod
    def fit(cls, spaces: Spaces, columns: np.ndarray) -> "Standardiser":
        """Continuous inputs get mean 0 and deviation 1. One-hot inputs, and the scale of constant ones, are left."""
        result = cls.identity(spaces)
        continuous = spaces.sizes == 0
        sample = columns[:: max(1, len(columns) // 50_000), continuous].astype(np.float64)
        mean, deviation = sample.mean(axis=0), sample.std(axis=0)
        places = np.repeat(continuous, np.maximum(spaces.sizes, 1))
        result.mean[places] = mean
        result.scale[places] = np.where(deviation > 1e-6 * np.abs(mean) + 1e-12, deviation, 1)
        return result

    def __call__(self, spaces: Spaces, columns: np.ndarray) -> np.ndarray:
        return (spaces.inputs(columns) - self.mean) / self.scale


@dataclass(frozen=True)
class Function:
    model: str  # "tabular", or a network's name or reference
    weights: Arrays  # each with a first axis over slots; a table is {"table": [slots, states, actions]}
    slots: np.ndarray  # the slot of each step h; a single entry for a function that ignores h
    standardiser: Standardiser | None = None  # None for a table

    @classmethod
    def stationary(cls, model: str, weights: Arrays, standardiser: Standardiser | None = None) -> "Function":
        return cls(model, {name: array[None] for name, array in weights.items()}, np.zeros(1, np.int64), standardiser)

    @cached_property
    def _network(self) -> networks.Network:
        return networks.network(self.model)

    def __call__(self, spaces: Spaces, columns: np.ndarray, h: int = 0) -> np.ndarray:
        """[B, actions]"""
        slot = self.slots[h if len(self.slots) > 1 else 0]
        if self.standardiser is None:
            return self.weights["table"][slot, spaces.states(columns)]
        weights = {name: array[slot] for name, array in self.weights.items()}
        return networks.forward(np, self._network, weights, self.standardiser(spaces, columns))

    def arrays(self) -> Arrays:
        inputs = vars(self.standardiser) if self.standardiser else {}
        return {"slots": self.slots, **nested("weights", self.weights), **nested("inputs", inputs)}

    @classmethod
    def from_arrays(cls, model: str, arrays: Arrays) -> "Function":
        inputs = under("inputs", arrays)
        return cls(model, under("weights", arrays), arrays["slots"], Standardiser(**inputs) if inputs else None)

"""A fitted function of (observation, h). It is written against an array module `xp`: NumPy, or the ONNX tracer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hytq.files import Arrays, nested, under
from hytq.policies import networks
from hytq.policies.arrays import NUMPY, Array, ArrayModule
from hytq.spaces import Spaces


@dataclass(frozen=True)
class Standardiser:
    """The fixed map from columns to a network's float32 inputs."""

    mean: np.ndarray  # [inputs]; float64 if the columns are, so that a large offset costs none of the signal
    scale: np.ndarray

    @classmethod
    def identity(cls, spaces: Spaces) -> "Standardiser":
        kind = np.promote_types(spaces.dtype, np.float32)
        return cls(np.zeros(spaces.num_inputs, kind), np.ones(spaces.num_inputs, kind))

    @classmethod
    def fit(cls, spaces: Spaces, columns: np.ndarray) -> "Standardiser":
        """Continuous inputs get mean 0 and deviation 1. One-hot inputs, and the scale of constant ones, are left.

        An input that is often exactly 0, such as a contact force, gets less, by the share in which it is not.
        Otherwise its rare spikes would drown the other inputs.
        """
        result = cls.identity(spaces)
        continuous = spaces.sizes == 0
        sample = columns[:: max(1, len(columns) // 50_000), continuous].astype(np.float64)
        mean = sample.mean(axis=0)
        deviation = sample.std(axis=0)
        places = np.repeat(continuous, np.maximum(spaces.sizes, 1))
        result.mean[places] = mean
        spreads = np.zeros(spaces.num_inputs)
        spreads[places] = deviation
        rounding = 8 * np.finfo(result.mean.dtype).eps * np.abs(mean) + 1e-12
        active_share = np.count_nonzero(sample, axis=0).clip(1) / len(sample)
        variance = active_share * np.maximum(active_share, 0.25)  # so that even a rare flag reads about a half
        result.scale[places] = np.where(deviation > rounding, deviation / np.sqrt(variance), 1)
        for image in spaces.images:  # one scale for all pixels, or one that seldom lights would count the most
            result.scale[image] = 4 * np.sqrt(np.mean(np.square(spreads[image]))) or 1
        return result

    def __call__(self, spaces: Spaces, columns: Array, xp: ArrayModule = NUMPY) -> Array:
        return xp.asarray((spaces.inputs(columns, xp) - self.mean) / self.scale, np.float32)


@dataclass(frozen=True)
class Function:
    model: str  # "tabular", or a network's name or reference
    weights: Arrays  # each with a first axis over slots; a table is {"table": [slots, states, actions]}
    slots: np.ndarray  # the slot of each step h; a single entry for a function that ignores h
    standardiser: Standardiser | None = None  # None for a table

    @classmethod
    def stationary(cls, model: str, weights: Arrays, standardiser: Standardiser | None = None) -> "Function":
        return cls(model, {name: array[None] for name, array in weights.items()}, np.zeros(1, np.int64), standardiser)

    def _network(self, spaces: Spaces) -> networks.Network:
        """Made once, since a function serves one kind of observation."""
        if "network" not in self._made:
            self._made["network"] = networks.network(self.model, spaces)
        return self._made["network"]

    @cached_property
    def _made(self) -> dict[str, networks.Network]:
        return {}

    def __call__(self, spaces: Spaces, columns: Array, h: int = 0, xp: ArrayModule = NUMPY) -> Array:
        """Returns its outputs at step `h`, [B, outputs]."""
        slot = xp.asarray(self.slots)[h] if len(self.slots) > 1 else int(self.slots[0])
        if self.standardiser is None:
            table = self.weights["table"]
            _, states, actions = table.shape
            return xp.take(table.reshape(-1, actions), spaces.states(columns, xp) + slot * states, axis=0)
        weights = {name: xp.asarray(array, np.float32)[slot] for name, array in self.weights.items()}
        return networks.forward(xp, self._network(spaces), weights, self.standardiser(spaces, columns, xp))

    def arrays(self) -> Arrays:
        inputs = vars(self.standardiser) if self.standardiser else {}
        return {"slots": self.slots, **nested("weights", self.weights), **nested("inputs", inputs)}

    @classmethod
    def from_arrays(cls, model: str, arrays: Arrays) -> "Function":
        inputs = under("inputs", arrays)
        return cls(model, under("weights", arrays), arrays["slots"], Standardiser(**inputs) if inputs else None)

"""All that a learner carries from one update to the next. Nothing here is changed in place, so a copy is free."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from hytq.files import Arrays, nested, under
from hytq.policies.functions import Standardiser

Weights: TypeAlias = dict[str, tf.Tensor]  # by name. Outside a compiled call they may be NumPy's arrays
CRITICS = ("q", "twin")  # their names in a checkpoint
ONE_SLOT = np.zeros(1, np.int64)


class Fit(NamedTuple):
    """A function that is being fitted, which is shift + scale · network, and the state of its Adam optimiser."""

    weights: Weights
    mean: Weights  # Adam's first moments, for the weights that it moves
    square: Weights  # and its second moments
    updates: tf.Tensor = np.zeros((), np.float32)
    shift: tf.Tensor = np.zeros((), np.float32)
    scale: tf.Tensor = np.ones((), np.float32)

    def to_arrays(self) -> Arrays:
        arrays = nested("weights", self.weights) | nested("mean", self.mean) | nested("square", self.square)
        arrays |= {"updates": self.updates, "shift": self.shift, "scale": self.scale}
        return {name: np.asarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Fit":
        scalars = {name: arrays[name] for name in cls._field_defaults if name in arrays}
        return cls(under("weights", arrays), under("mean", arrays), under("square", arrays), **scalars)


NO_FIT = Fit({}, {}, {})  # stands for a function that a learner does not have, or has yet to make


class Networks(NamedTuple):
    """What a backup changes."""

    critics: tuple[Fit, ...] = ()  # Q, and with continuous actions its twin
    targets: tuple[Weights, ...] = ()  # a target network for each critic, if there are any
    dual: Fit = NO_FIT
    actor: Fit = NO_FIT
    temperature: tf.Tensor = np.array(0.02, np.float32)  # a soft actor's, in units of the targets' deviation


class Snapshot(NamedTuple):
    """The weights of a policy. Shifts and scales are folded into the heads, so snapshots can be averaged."""

    critics: tuple[Weights, ...]
    actor: Weights


class Iterate(NamedTuple):
    """A policy, as a stack of snapshots."""

    stack: Snapshot  # each array has a first axis over slots
    slots: np.ndarray = ONE_SLOT  # the slot of each step, or a single entry for them all
    bounds: np.ndarray | None = None  # [steps, 2]: the lowest and highest value possible


@dataclass(frozen=True)
class LearnerState:
    networks: Networks = Networks()  # noqa: RUF009
    average: Iterate | None = None  # the policy, which is a mean of neighbouring fits
    backups: int = 0  # of a stationary Q, so far
    standardiser: Standardiser | None = None
    standardised: int = 0  # how many rows there were when the standardiser was fitted
    lam: float | None = None  # if it is derived from the data
    lam_outgrown: bool = False  # whether the values have grown until they call for a new one
    allowed: np.ndarray | None = None  # [states, actions]: for a table, the actions that a mask has ever allowed
    masks_read: int = 0  # how many online rows those are from. It is not stored, since to read them again does no harm

    def to_arrays(self) -> Arrays:
        networks = self.networks
        arrays = {name: getattr(self, name) for name in (*_SCALARS, "allowed")}
        arrays["temperature"] = networks.temperature
        fits = dict(zip(CRITICS, networks.critics, strict=False), dual=networks.dual, actor=networks.actor)
        for name, fit in fits.items():
            if fit.weights:
                arrays |= nested(name, fit.to_arrays())
        arrays |= nested("target", _by_critic(networks.targets))
        if self.average:
            stack, slots, bounds = self.average
            average = _by_critic(stack.critics) | nested("actor", stack.actor) | {"slots": slots, "bounds": bounds}
            arrays |= nested("average", average)
        if self.standardiser:
            arrays |= nested("inputs", vars(self.standardiser))
        return {name: np.asarray(value) for name, value in arrays.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "LearnerState":
        """Undoes `to_arrays`. It ignores other names, and leaves what is missing at its default."""
        networks = Networks(
            critics=tuple(map(Fit.from_arrays, _of_critics(arrays))),
            targets=_of_critics(under("target", arrays)),
            dual=Fit.from_arrays(under("dual", arrays)),
            actor=Fit.from_arrays(under("actor", arrays)),
            temperature=arrays.get("temperature", Networks().temperature),
        )
        average = None
        if stored := under("average", arrays):
            stack = Snapshot(_of_critics(stored), under("actor", stored))
            average = Iterate(stack, stored["slots"], stored.get("bounds"))
        inputs = under("inputs", arrays)
        return cls(
            networks,
            average,
            standardiser=Standardiser(**inputs) if inputs else None,
            allowed=arrays.get("allowed"),
            **{name: arrays[name].item() for name in _SCALARS if name in arrays},
        )


_SCALARS = ("backups", "standardised", "lam", "lam_outgrown")


def _by_critic(critics: tuple[Weights, ...]) -> Arrays:
    arrays: Arrays = {}
    for name, weights in zip(CRITICS, critics, strict=False):
        arrays |= nested(name, weights)
    return arrays


def _of_critics(arrays: Arrays) -> tuple[Arrays, ...]:
    return tuple(stored for name in CRITICS if (stored := under(name, arrays)))

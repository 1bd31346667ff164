"""Policies that are played and never handed over: a search's population, fixed actions, and a function."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from hytq.policies import networks
from hytq.policies.arrays import NUMPY, Array, Mask
from hytq.policies.functions import Function, Standardiser
from hytq.policies.moment import Chooser, Proposer
from hytq.policies.policy import Context, Policy, Step
from hytq.spaces import Spaces


@dataclass(frozen=True, repr=False, eq=False)
class Population(Policy):
    """Small actors for continuous actions. Each row is played by the weights at its place on their first axis."""

    actor: Function

    def for_members(self, members: np.ndarray) -> Policy:
        weights = {name: array[members] for name, array in self.actor.weights.items()}
        return replace(self, actor=replace(self.actor, weights=weights))

    @cached_property
    def _weights(self) -> dict[str, np.ndarray]:
        """The weights as stacks of matrices, so that each row has a product of its own."""
        return {name: array[:, None] if array.ndim == 2 else array for name, array in self.actor.weights.items()}

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        inputs = cast(Standardiser, self.actor.standardiser)(self.spaces, columns)
        network = networks.network(self.actor.model, self.spaces)
        outputs = networks.forward(NUMPY, network, self._weights, inputs[:, None])
        return Step(self.spaces.from_unit(np.tanh(outputs[:, 0])), memory)


@dataclass(frozen=True, repr=False, eq=False)
class OpenLoop(Policy):
    """Takes given actions, whatever it observes. With no horizon, it holds the first."""

    actions: np.ndarray  # stored actions, [members, steps, ...]
    rows: np.ndarray | None = None  # the member that plays each row, which is by default the first

    def for_members(self, members: np.ndarray) -> Policy:
        return replace(self, rows=members) if len(self.actions) > 1 else self

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        rows = np.zeros(len(columns), int) if self.rows is None else self.rows
        return Step(self.actions[rows, context.h], memory)


def idle(spaces: Spaces) -> Policy:
    """Returns the policy whose stored action is always 0. Under a regulator, that is no departure."""
    return OpenLoop(spaces, None, no_actions(spaces, 1, 1))


def no_actions(spaces: Spaces, *shape: int) -> np.ndarray:
    """Returns zeros of the type of stored actions, with these first axes."""
    if spaces.continuous:
        return np.zeros((*shape, spaces.action_size), spaces.action.dtype)
    return np.zeros(shape, np.int32)


@dataclass(frozen=True, repr=False, eq=False)
class Choosing(Policy):
    """Takes what a function chooses, such as a user's controller. It cannot be sent to an actor."""

    chooser: Chooser
    tabulates = False

    def proposer(self) -> Proposer:
        return self.chooser

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        return Step(cast(Array, context.proposal), memory)

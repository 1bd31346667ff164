"""A policy for continuous actions: an actor, and the critics that it was trained on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces as gym
from numpy.typing import ArrayLike

from hytq.errors import InputError
from hytq.policies.arrays import NUMPY, Array, ArrayModule, Mask
from hytq.policies.functions import Function
from hytq.policies.policy import Context, Observations, Policy, Step
from hytq.spaces import Spaces

LOG_DEVIATIONS = (-4.0, 0.5)  # the range of a cloned policy's


@dataclass(frozen=True, repr=False, eq=False)
class ActorPolicy(Policy):
    actor: Function  # the action is the tanh of its outputs, stretched to the bounds
    q: Function | None = None  # of the columns of `with_actions`; PRO-RL has none
    twin: Function | None = None  # a second critic: Q is the mean of the two
    bounds: np.ndarray | None = None  # [steps, 2]: the lowest and highest value possible at each step
    guard: Function | None = None  # the logging policy's means and log deviations
    guard_margin: float = 0.0  # an action is allowed if its log density is within this of the highest
    clone: Function | None = None  # the logging policy again: its action is taken where the critics like it no less

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        unit = self.unit(columns, context.h, context.xp, context.normal)
        return Step(self.spaces.from_unit(unit, context.xp), memory)

    def unit(self, columns: Array, h: int, xp: ArrayModule = NUMPY, normal: Array | None = None) -> Array:
        """Returns the action between −1 and 1, [B, action_size]. A soft actor adds its noise, if given `normal`."""
        size = self.spaces.action_size
        ends = None
        if self.guard is not None:
            ends = guard_bounds(self.guard(self.spaces, columns, 0, xp), self.guard_margin, size, xp)
        outputs = self.actor(self.spaces, columns, h, xp)
        if self.actor.weights["bias"].shape[-1] > size:
            outputs = outputs[:, :size] if normal is None else sampled(outputs, normal)
        action = squashed(outputs, ends, xp)
        if self.clone is None:
            return action
        proposal = cloned_actions(self.spaces, self.clone, columns, xp)
        of_action, of_proposal = (xp.minimum(*self._critics(columns, units, h, xp)) for units in (action, proposal))
        return xp.where(of_action > of_proposal, action, proposal)

    def _critics(self, columns: Array, units: Array, h: int, xp: ArrayModule = NUMPY) -> list[Array]:
        """Returns each critic's value of the actions, [B, 1]."""
        pairs = xp.concatenate([columns, units], axis=1)
        return [critic(self._pair_spaces, pairs, h, xp) for critic in (self.q, self.twin) if critic]

    @cached_property
    def _pair_spaces(self) -> Spaces:
        return with_actions(self.spaces)

    def value(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        return self.value_of(columns, h)

    def value_of(self, columns: np.ndarray, h: int, actions: np.ndarray | None = None) -> np.ndarray:
        """Returns the robust value of the stored actions, by default the policy's own, [B]."""
        if self.q is None:
            raise InputError("PRO-RL's policy has no Q")
        units = self.unit(columns, h) if actions is None else self.spaces.to_unit(actions)
        values = np.mean(self._critics(columns, units, h), axis=0)[:, 0]
        return values if self.bounds is None else np.clip(values, *self.bounds[h])

    def q_values(
        self, observations: Observations, h: ArrayLike | None = None, actions: ArrayLike | None = None
    ) -> np.ndarray:
        """Returns the robust value of an action for each observation, by default the policy's own, [B]."""
        given = None if actions is None else self.spaces.stored_actions(np.asarray(actions))
        return self._apply(self.value_of, observations, h, given)


def cloned_actions(spaces: Spaces, clone: Function, columns: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns a clone's most likely actions between −1 and 1, [B, action_size]."""
    return xp.clip(xp.take(clone(spaces, columns, 0, xp), np.arange(spaces.action_size), axis=1), -1.0, 1.0)


def guard_bounds(logged: Array, margin: float, size: int, xp: ArrayModule = NUMPY) -> tuple[Array, Array]:
    """Returns the lowest and the highest allowed action, where the clone's log density is `margin` below its peak."""
    mean = xp.take(logged, np.arange(size), axis=1)
    log_deviation = xp.take(logged, size + np.arange(size), axis=1)
    half = (2 * margin) ** 0.5 * xp.exp(xp.clip(log_deviation, *LOG_DEVIATIONS))
    return xp.clip(mean - half, -1.0, 1.0), xp.clip(mean + half, -1.0, 1.0)


def soft_deviations(outputs: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns a soft actor's deviations before its tanh, from the second half of its outputs."""
    return xp.exp(3 * xp.tanh(outputs / 3 + 0.5) - 2)


def sampled(outputs: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Returns a soft actor's action before its tanh, with its own noise."""
    size = normal.shape[1]
    return outputs[:, :size] + soft_deviations(outputs[:, size:]) * normal


def squashed(outputs: Array, ends: tuple[Array, Array] | None, xp: ArrayModule = NUMPY) -> Array:
    """Returns an actor's outputs as an action between `ends`, by default −1 and 1."""
    return xp.tanh(outputs) if ends is None else ends[0] + (ends[1] - ends[0]) * (xp.tanh(outputs) + 1) / 2


def with_actions(spaces: Spaces) -> Spaces:
    """Returns the spaces of a critic, whose columns are an observation's and then an action between −1 and 1."""
    return Spaces(gym.Tuple([spaces.observation, gym.Box(-1, 1, (spaces.action_size,))]), spaces.action)

"""A policy for continuous actions: an actor, and the critics that it was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError
from hytq.policies.functions import Function
from hytq.policies.policy import Mask, Policy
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

    def unit(self, columns: Any, h: Any, xp: Any = np) -> Any:
        """The action between −1 and 1, [B, action_size]."""
        logged = self.guard and self.guard(self.spaces, columns, 0, xp)
        ends = None if logged is None else guard_bounds(logged, self.guard_margin, self.spaces.action_size, xp)
        return squashed(self.actor(self.spaces, columns, h, xp), ends, xp)

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        return self.spaces.from_unit(self.unit(columns, h, xp), xp)

    def value(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        return self.value_of(columns, h)

    def value_of(self, columns: np.ndarray, h: int, actions: np.ndarray | None = None) -> np.ndarray:
        """The robust value of the stored actions, by default the policy's own, [B]."""
        if self.q is None:
            raise InputError("PRO-RL's policy has no Q")
        units = self.unit(columns, h) if actions is None else self.spaces.to_unit(actions)
        pairs = with_actions(self.spaces), np.concatenate([columns, units], axis=1)
        values = np.mean([critic(*pairs, h)[:, 0] for critic in (self.q, self.twin) if critic], axis=0)
        return values if self.bounds is None else np.clip(values, *self.bounds[h])

    def q_values(self, observations: Any, h: Any = None, actions: Any = None) -> np.ndarray:
        """The robust value of an action for each observation, by default the policy's own, [B]."""
        given = [] if actions is None else [self.spaces.stored_actions(np.asarray(actions))]
        return self._apply(self.value_of, observations, h, *given)


def guard_bounds(logged: Any, margin: float, size: int, xp: Any = np) -> tuple[Any, Any]:
    """The lowest and highest action that a guard allows: where a normal density is `margin` below its peak, in logs."""
    mean, log_deviation = (xp.take(logged, first + np.arange(size), axis=1) for first in (0, size))
    half = (2 * margin) ** 0.5 * xp.exp(xp.clip(log_deviation, *LOG_DEVIATIONS))
    return xp.clip(mean - half, -1.0, 1.0), xp.clip(mean + half, -1.0, 1.0)


def soft_deviations(outputs: Any, xp: Any = np) -> Any:
    """A soft actor's deviations before its tanh, from the second half of its outputs."""
    return xp.exp(3 * xp.tanh(outputs / 3 + 0.5) - 2)


def squashed(outputs: Any, ends: tuple[Any, Any] | None, xp: Any = np) -> Any:
    """An actor's outputs as an action between `ends`, by default −1 and 1."""
    return xp.tanh(outputs) if ends is None else ends[0] + (ends[1] - ends[0]) * (xp.tanh(outputs) + 1) / 2


def with_actions(spaces: Spaces) -> Spaces:
    """The spaces of a critic, whose columns are an observation's and then an action between −1 and 1."""
    return Spaces(gym.Tuple([spaces.observation, gym.Box(-1, 1, (spaces.action_size,))]), spaces.action)

"""A policy for continuous actions: an actor, and the critics that it was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError
from hytq.policies.functions import Function
from hytq.policies.policy import Mask, Policy
from hytq.spaces import Spaces


@dataclass(frozen=True, repr=False, eq=False)
class ActorPolicy(Policy):
    actor: Function  # the action is the tanh of its outputs, stretched to the bounds
    q: Function | None = None  # of the columns of `with_actions`; PRO-RL has none
    twin: Function | None = None  # a second critic: Q is the mean of the two
    bounds: np.ndarray | None = None  # [steps, 2]: the lowest and highest value possible at each step

    def unit(self, columns: Any, h: Any, xp: Any = np) -> Any:
        """The action between −1 and 1, [B, action_size]."""
        return xp.tanh(self.actor(self.spaces, columns, h, xp))

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        return self.spaces.from_unit(self.unit(columns, h, xp), xp)

    def value(self, columns: np.ndarray, h: int, actions: np.ndarray | None = None) -> np.ndarray:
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
        return self._apply(self.value, observations, h, *given)


def with_actions(spaces: Spaces) -> Spaces:
    """The spaces of a critic, whose columns are an observation's and then an action between −1 and 1."""
    return Spaces(gym.Tuple([spaces.observation, gym.Box(-1, 1, (spaces.action_size,))]), spaces.action)

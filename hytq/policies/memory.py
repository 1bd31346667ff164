"""--history: the last few steps as one wide observation, so that a policy with memory is an ordinary one on that."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError
from hytq.policies.policy import Mask, Policy
from hytq.spaces import Spaces
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Window:
    """`length` observations, newest first, and the actions between them. Before an episode's start, its first
    observation stands in, with no action.

    An older continuous value is held as its change to the next step, which is where a plant's parameters show. Images
    are stacked as they are, and without the actions.
    """

    spaces: Spaces
    length: int

    @cached_property
    def wide(self) -> Spaces:
        if self.length == 1:
            return self.spaces
        own, older = self.spaces, self.length - 1
        action = gym.Box(-1, 1, (own.action_size,)) if own.continuous else gym.Discrete(own.num_actions + 1)
        return replace(own, observation=gym.Tuple([own.observation] * self.length + [action] * older * self._acts))

    @cached_property
    def _acts(self) -> bool:
        return not self.spaces.images

    @cached_property
    def action_width(self) -> int:
        return self.spaces.action_size if self.spaces.continuous else 1

    def noted(self, actions: Any, xp: Any = np) -> Any:
        """Stored actions as columns, in which 0 stands for none."""
        own = self.spaces.to_unit(actions) if self.spaces.continuous else xp.reshape(actions + 1, (-1, 1))
        return own.astype(np.float32)

    def columns(self, observations: list[Any], actions: list[Any], xp: Any = np) -> Any:
        if not self._acts:
            return xp.concatenate(observations, axis=1)
        seen = [one.astype(np.float64 if one.dtype == np.float64 else np.float32) for one in observations]
        older = [xp.where(self.spaces.sizes == 0, new - old, old) for new, old in pairwise(seen)]
        return xp.concatenate([seen[0], *older, *actions], axis=1)

    def rows(self, data: Transitions) -> Transitions:
        """The same rows and frames, which give wide columns."""
        if self.length == 1:
            return data
        leads = np.zeros(len(data.frames), bool)  # whether a row leads to this frame
        actions = np.zeros((len(data.frames), self.action_width), np.float32)
        leads[data.places + 1], actions[data.places + 1] = True, self.noted(data.actions)
        firsts = np.maximum.accumulate(np.where(leads, 0, np.arange(len(leads))))
        return _Recalled(**vars(data), recall=(self, firsts, actions))

    def policy(self, inner: Policy) -> Policy:
        return inner if self.length == 1 else Remembering(self.spaces, inner.horizon, (inner,), self.length)


@dataclass(frozen=True)
class _Recalled(Transitions):
    recall: Any = None  # the window; and for each frame, its episode's first frame and the action that led to it

    def columns(self, places: np.ndarray) -> np.ndarray:
        window, firsts, actions = self.recall
        past = [np.maximum(places - back, firsts[places]) for back in range(window.length)]
        return window.columns([Transitions.columns(self, one) for one in past], [actions[one] for one in past[:-1]])

    def __getitem__(self, rows: np.ndarray | slice) -> Transitions:
        own: Any = {name: array[rows] for name, array in self.fields().items() if name not in self.extras}
        return replace(self, **own, extras={name: array[rows] for name, array in self.extras.items()})


@dataclass(frozen=True, repr=False, eq=False)
class Remembering(Policy):
    """Its memory is a row an episode: 1 once it has begun, the older observations, and the actions since."""

    members: tuple[Any]  # the policy for the window's wide columns
    history: int

    @cached_property
    def window(self) -> Window:
        return Window(self.spaces, self.history)

    @property
    def memory_size(self) -> int:
        return 1 + (self.history - 1) * (self.spaces.num_columns + self.window.action_width)

    def _unpacked(self, columns: Any, memory: Any, xp: Any) -> tuple[list[Any], list[Any]]:
        widths = [1, *np.repeat([self.spaces.num_columns, self.window.action_width], self.history - 1)]
        ends = zip(np.cumsum(widths), widths, strict=True)
        begun, *parts = (xp.take(memory, np.arange(end - width, end), axis=1) for end, width in ends)
        older = [xp.where(begun > 0, part, columns).astype(columns.dtype) for part in parts[: self.history - 1]]
        return [columns, *older], parts[self.history - 1 :]

    def recalled(self, columns: Any, memory: Any, xp: Any = np) -> Any:
        """The wide columns."""
        return self.window.columns(*self._unpacked(columns, memory, xp), xp)

    def remembered(self, columns: Any, memory: Any, actions: Any, xp: Any = np) -> Any:
        """The memory after these stored actions."""
        seen, taken = self._unpacked(columns, memory, xp)
        begun = xp.take(memory, np.arange(1), axis=1) * 0 + 1
        return xp.concatenate([begun, *seen[:-1], self.window.noted(actions, xp), *taken[:-1]], axis=1)

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        raise InputError(
            f"this policy remembers its last {self.history} steps (--history): "
            "call policy.for_episode(seed) as each episode starts, and act on what that returns"
        )

    def q_values(self, *arguments: Any, **named: Any) -> np.ndarray:
        return self.choose(None, None)

    def for_episode(self, seed: int) -> "Policy":
        return _Episode(self.spaces, self.horizon, self, self.members[0].for_episode(seed), [])


@dataclass(frozen=True, repr=False, eq=False)
class _Episode(Policy):
    """Each row of its batch is one episode, and each `act` one step of them all."""

    whole: Remembering
    inner: Any
    memory: list[np.ndarray]  # empty until the first step

    def _recalled(self, observations: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        columns = self.spaces.columns(observations)
        memory = self.memory[0] if self.memory else np.zeros((len(columns), self.whole.memory_size))
        if len(memory) != len(columns):
            raise InputError(f"this policy follows {len(memory)} episodes, a row each, and was given {len(columns)}")
        return columns, memory, self.inner.spaces.observations(self.whole.recalled(columns, memory))

    def act(self, observations: Any, h: Any = None, mask: Any = None) -> np.ndarray:
        columns, memory, wide = self._recalled(observations)
        actions = self.inner.act(wide, h, self._given_or_observed(observations, mask))
        self.memory[:] = [
            self.whole.remembered(columns, memory, self.spaces.stored_actions(self.spaces.flattened(actions)))
        ]
        return actions

    def q_values(self, observations: Any, *arguments: Any, **named: Any) -> np.ndarray:
        """For the step that `act` would take next. The memory stays as it is."""
        return self.inner.q_values(self._recalled(observations)[2], *arguments, **named)

    def probabilities(self, observations: Any, mask: Any = None) -> np.ndarray:
        return self.inner.probabilities(self._recalled(observations)[2], self._given_or_observed(observations, mask))

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        return self.spaces.stored_actions(self.spaces.flattened(self.act(self.spaces.observations(columns), h, mask)))

    def for_episode(self, seed: int) -> "Policy":
        return self.whole.for_episode(seed)

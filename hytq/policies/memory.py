"""--history: the last few steps as one wide observation, so that a policy with memory is an ordinary one on that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.policies.arrays import NOTHING, NUMPY, Array, ArrayModule, Mask, sliced
from hytq.policies.composite import MixturePolicy
from hytq.policies.policy import Context, Policy, Step
from hytq.policies.wrapper import Wrapper
from hytq.spaces import Spaces
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Window:
    """`length` observations, newest first, and the actions between them. Before an episode's start, its first
    observation stands in, with no action.

    An older continuous value is held as its change to the next step, which is where a plant's parameters show. Images
    are stacked as they are, and without the actions.

    Its memory is a row for each episode: 1 once that has begun, the older observations, and the actions since.
    """

    spaces: Spaces
    length: int

    @cached_property
    def wide(self) -> Spaces:
        if self.length == 1:
            return self.spaces
        spaces = self.spaces
        parts = [spaces.observation] * self.length
        if not spaces.images:
            action = (
                gym.Box(-1, 1, (spaces.action_size,)) if spaces.continuous else gym.Discrete(spaces.num_actions + 1)
            )
            parts += [action] * (self.length - 1)
        return replace(spaces, observation=gym.Tuple(parts))

    @cached_property
    def action_width(self) -> int:
        return self.spaces.action_size if self.spaces.continuous else 1

    @cached_property
    def first_action(self) -> int:
        """The column of the memory at which the actions start."""
        return 1 + (self.length - 1) * self.spaces.num_columns

    @cached_property
    def memory_size(self) -> int:
        return self.first_action + (self.length - 1) * self.action_width if self.length > 1 else 0

    def noted(self, actions: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns stored actions as columns, in which 0 stands for none."""
        columns = self.spaces.to_unit(actions) if self.spaces.continuous else xp.reshape(actions + 1, (-1, 1))
        return columns.astype(np.float32)

    def columns(self, observations: list[Array], actions: list[Array], xp: ArrayModule = NUMPY) -> Array:
        """Returns the wide columns."""
        if self.spaces.images:
            return xp.concatenate(observations, axis=1)
        seen: list[Array] = [x.astype(np.float64 if x.dtype == np.float64 else np.float32) for x in observations]
        older = [xp.where(self.spaces.sizes == 0, new - old, old) for new, old in pairwise(seen)]
        return xp.concatenate([seen[0], *older, *actions], axis=1)

    def recalled(self, memory: Array, columns: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns the wide columns of this step."""
        return self.columns(*self._past(memory, columns, xp), xp)

    def remembered(self, memory: Array, columns: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns the memory after a step with these columns and stored actions."""
        if self.length == 1:
            return memory
        observations, actions = self._past(memory, columns, xp)
        begun = sliced(memory, 0, 1, xp) * 0 + 1
        return xp.concatenate([begun, *observations[:-1], self.noted(action, xp), *actions[:-1]], axis=1)

    def _past(self, memory: Array, columns: Array, xp: ArrayModule) -> tuple[list[Array], list[Array]]:
        """Returns the observations and the actions, newest first."""
        begun = sliced(memory, 0, 1, xp) > 0
        observations = [columns]
        for start, end in pairwise(range(1, self.first_action + 1, self.spaces.num_columns)):
            observations.append(xp.where(begun, sliced(memory, start, end, xp), columns).astype(columns.dtype))
        return observations, self.actions(memory, xp)

    def actions(self, memory: Array, xp: ArrayModule) -> list[Array]:
        """Returns the actions in a memory, newest first."""
        ends = range(self.first_action, self.memory_size + 1, self.action_width)
        return [sliced(memory, start, end, xp) for start, end in pairwise(ends)]

    def rows(self, data: Transitions) -> Transitions:
        """The same rows and frames, which give wide columns."""
        if self.length == 1:
            return data
        return _Recalled(**vars(data), recall=(self, data))

    def policy(self, inner: Policy) -> Policy:
        return inner if self.length == 1 else Remembering(self.spaces, inner.horizon, (inner,), self.length)


@dataclass(frozen=True)
class _Recalled(Transitions):
    recall: Any = None  # the window, and all the rows, of which these may be a part

    def columns(self, places: np.ndarray) -> np.ndarray:
        window, whole = self.recall
        observations = [whole.columns(places)]
        actions = []
        for _ in range(window.length - 1):
            row = whole.places.searchsorted(places) - 1
            leads_here = whole.places[row] == places - 1
            places = places - leads_here
            observations.append(whole.columns(places))
            actions.append(np.where(leads_here[:, None], window.noted(whole.actions[row]), np.float32(0)))
        return window.columns(observations, actions)

    def __getitem__(self, rows: np.ndarray | slice) -> Transitions:
        fields: Any = {name: array[rows] for name, array in self.fields().items() if name not in self.extras}
        return replace(self, **fields, extras={name: array[rows] for name, array in self.extras.items()})


@dataclass(frozen=True, repr=False, eq=False)
class Remembering(Wrapper):
    """Shows its member the wide columns of a window."""

    history: int

    @cached_property
    def window(self) -> Window:
        return Window(self.spaces, self.history)

    @property
    def memory_size(self) -> int:
        return self.window.memory_size

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        step = self.inner.step(NOTHING, self.window.recalled(memory, columns, context.xp), mask, context)
        return step._replace(memory=self.track(memory, columns, step.action, context.xp))

    def track(self, memory: Array, columns: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        return self.window.remembered(memory, columns, action, xp)

    def amended(self, memory: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        window = self.window
        older = window.actions(memory, xp)[1:]
        return xp.concatenate([sliced(memory, 0, window.first_action, xp), window.noted(action, xp), *older], axis=1)

    def without_history(self, rows: Transitions) -> tuple[Policy, Transitions]:
        return self.inner, self.window.rows(rows)

    def shown(self, memory: Array, columns: Array) -> tuple[Policy, Array]:
        return self.inner, self.window.recalled(memory, columns)

    def drawn(self, seed: int) -> Policy:
        return replace(self, members=(self.inner.drawn(seed),))

    def q_values(self, *arguments: object, **named: object) -> None:
        self._refuse_memory()


def mixture(iterates: Sequence[Policy]) -> Policy:
    """Returns the uniform mixture of a run's iterates. With --history, its members share one window."""
    last = iterates[-1]  # which has a horizon if the run has turned to the backward pass
    mixed = MixturePolicy(last.core.spaces, last.horizon, tuple(iterate.core for iterate in iterates))
    return last.window.policy(mixed) if isinstance(last, Remembering) else mixed

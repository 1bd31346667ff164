"""What history, the regulator and the guard share, and the episode that keeps their memory for a user."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hytq.errors import InputError
from hytq.policies.arrays import Rows, rows_of
from hytq.policies.composite import Composite
from hytq.policies.moment import moment
from hytq.policies.policy import Context, Policy, check_rows


@dataclass(frozen=True, repr=False, eq=False)
class Wrapper(Composite):
    """Its step calls that of its one member, with other columns or with a change to the action."""

    tabulates = False

    @property
    def inner(self) -> Policy:
        return self.members[0]

    @property
    def core(self) -> Policy:
        return self.inner.core if self.members else self

    def for_episode(self, seed: int) -> "Episode":
        return Episode(self, seed)


class Episode:
    """Each row of its batch is one episode, and each `act` one step of them all."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self.spaces = policy.spaces
        self.horizon = policy.horizon
        self.for_episode = policy.for_episode
        self.status: np.ndarray | None = None  # the guard's, for each row at the last step
        self._policy = policy.drawn(seed)
        self._propose = policy.proposer()
        self._memory: np.ndarray | None = None  # until the first step gives the number of rows
        self._steps = 0

    def act(self, observations: object, h: ArrayLike | None = None, mask: ArrayLike | None = None) -> np.ndarray:
        """Acts as a policy's `act` does, but `h` is by default the number of steps so far."""
        policy = self._policy
        columns, memory = self._read(observations)
        allowed = policy.checked_mask(observations, mask)
        check_rows(columns, allowed)
        if h is None and self._steps == self.horizon:
            raise InputError(f"this policy has {self.horizon} steps, and its episode has had them all")
        proposal = self._propose(moment(columns, self._steps, allowed))

        def step(h: int, rows: Rows) -> list[np.ndarray]:
            context = Context(h, proposal=rows_of(proposal, rows))
            result = policy.step(memory[rows], columns[rows], rows_of(allowed, rows), context)
            return [array for array in (result.action, result.memory, result.status) if array is not None]

        with np.errstate(all="ignore"):
            stored, self._memory, *status = policy.by_step(step, self._steps if h is None else h, len(columns))
        self._steps += 1
        if status:
            self.status = status[0][:, 0].astype(int)
        return self.spaces.in_parts(self.spaces.simulator_actions(stored))

    def track(self, observations: object, actions: ArrayLike) -> None:
        """Call it in place of `act` while something else drives the plant, so that the next `act` makes no bump."""
        if not self._policy.safeguard:
            raise InputError("only a policy with a guard can track: that of a plant file's finished run")
        columns, memory = self._read(observations)
        taken = np.asarray(actions, np.float32)
        if taken.size != len(columns) * self.spaces.action_size:
            raise InputError(f"track takes an action of {self.spaces.action} for each of {len(columns)} observations")
        with np.errstate(all="ignore"):
            self._memory = self._policy.track(memory, columns, taken.reshape(len(columns), -1))

    def q_values(self, observations: object, *arguments: object, **named: object) -> np.ndarray:
        """Returns those of the step that `act` would take next. The memory stays as it is."""
        policy, shown = self._shown(observations)
        return policy.q_values(shown, *arguments, **named)

    def probabilities(self, observations: object, mask: ArrayLike | None = None) -> np.ndarray:
        policy, shown = self._shown(observations)
        return policy.probabilities(shown, self._policy.checked_mask(observations, mask))

    def _shown(self, observations: object) -> tuple[Any, object]:
        columns, memory = self._read(observations)
        policy, shown = self._policy.shown(memory, columns)
        return policy, policy.spaces.observations(shown)

    def _read(self, observations: object) -> tuple[np.ndarray, np.ndarray]:
        """Returns the columns and their memory. A bad observation is an error, unless a guard will deal with it."""
        columns = self.spaces.columns(observations)
        if not self._policy.safeguard:
            self.spaces.check(columns)
        memory = self._policy.blank_memory(len(columns)) if self._memory is None else self._memory
        if len(memory) != len(columns):
            raise InputError(f"this policy follows {len(memory)} episodes, a row each, and was given {len(columns)}")
        return columns, memory

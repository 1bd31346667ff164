"""Policies that carry a state from step to step, and the one step that runs, exports and checks any policy."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hytq.errors import InputError
from hytq.policies.memory import Remembering
from hytq.policies.moment import Moment, moment
from hytq.policies.policy import Mask, Policy

Pick = Callable[[Any, Any, Mask], Any]  # the stored actions of a policy with no memory, for these columns
Step = tuple[Any, Any, Any]  # stored actions, the next memory, and the guard's status or None


@dataclass(frozen=True, repr=False, eq=False)
class Stateful(Policy):
    """Its memory is a row of float32 for each episode, and zeros at the start."""

    @property
    @abstractmethod
    def memory_size(self) -> int: ...

    @abstractmethod
    def step(self, columns: Any, memory: Any, mask: Mask, pick: Pick, xp: Any, proposal: Any) -> Step: ...

    @abstractmethod
    def proposer(self) -> Callable[[Moment], Any]:
        """For some episodes: what the user's controller underneath proposes, or None if there is none."""

    def track(self, columns: Any, memory: Any, action: Any, xp: Any = np) -> Any:
        """Returns the memory after a step in which something else chose the action."""
        raise InputError("only a policy with a guard can track: that of a plant file's finished run")

    @property
    def checks(self) -> bool:
        """Whether a bad observation is an error."""
        return True

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        raise InputError(
            "this policy has a memory: call policy.for_episode(seed) as each episode starts, and act with that"
        )

    def for_episode(self, seed: int) -> Policy:
        return Episode(self.spaces, self.horizon, self, self.proposer())


@dataclass(frozen=True, repr=False, eq=False)
class Episode(Policy):
    """Each row of its batch is one episode, and each `act` one step of them all."""

    whole: Stateful
    propose: Callable[[Moment], Any]
    kept: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> np.ndarray | None:
        """Of each row at the last step: 0, or 1 if a reading was far from training's, or 2 if one was not valid."""
        return self.kept.get("status")

    def act(self, observations: Any, h: Any = None, mask: Any = None) -> np.ndarray:
        columns = self.spaces.columns(observations)
        if self.whole.checks:
            self.spaces.check(columns)
        stored = self.choose(columns, h, *self._mask(observations, mask))
        return self.spaces.in_parts(self.spaces.simulator_actions(stored))

    def track(self, observations: Any, actions: Any) -> None:
        """Call it in place of `act` while something else drives the plant, so that the next `act` makes no bump."""
        columns = self.spaces.columns(observations)
        taken = np.asarray(actions, np.float32)
        if taken.size != len(columns) * self.spaces.action_size:
            raise InputError(f"track takes an action of {self.spaces.action} for each of {len(columns)} observations")
        with np.errstate(all="ignore"):
            self.kept["memory"] = self.whole.track(columns, self._memory(columns), taken.reshape(len(columns), -1))

    def _memory(self, columns: np.ndarray) -> np.ndarray:
        memory = self.kept.get("memory", np.zeros((len(columns), self.whole.memory_size), np.float32))
        if len(memory) != len(columns):
            raise InputError(f"this policy follows {len(memory)} episodes, a row each, and was given {len(columns)}")
        return memory

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        memory = self._memory(columns)
        if (h := self.kept.get("h", 0)) == self.horizon:
            raise InputError(f"this policy has {self.horizon} steps, and its episode has had them all")
        proposal = self.propose(moment(columns, h, mask))
        with np.errstate(all="ignore"):
            stored, memory, status = self.whole.step(columns, memory, mask, picking(h), np, proposal)
        self.kept.update(memory=memory, h=h + 1, status=None if status is None else status[:, 0].astype(int))
        return stored

    def for_episode(self, seed: int) -> Policy:
        return self.whole.for_episode(seed)


def picking(h: Any, xp: Any = np) -> Pick:
    return lambda policy, columns, mask: policy.choose(columns, 0 if policy.horizon is None else h, mask, xp)


def memory_size(policy: Policy) -> int:
    return policy.memory_size if isinstance(policy, Stateful | Remembering) else 0


def stepped(policy: Policy, columns: Any, memory: Any, mask: Mask, pick: Pick, xp: Any, proposal: Any = None) -> Step:
    if isinstance(policy, Stateful):
        return policy.step(columns, memory, mask, pick, xp, proposal)
    if isinstance(policy, Remembering):
        stored = pick(policy.members[0], policy.recalled(columns, memory, xp), mask)
        return stored, policy.remembered(columns, memory, stored, xp), None
    return pick(policy, columns, mask), None, None


def parts(memory: Any, widths: Sequence[int], xp: Any) -> list[Any]:
    """The first columns of a memory, in parts. One of no width is None."""
    ends = zip(itertools.accumulate(widths), widths, strict=True)
    if xp is np:
        return [memory[:, end - width : end] if width else None for end, width in ends]
    return [xp.take(memory, np.arange(end - width, end), axis=1) if width else None for end, width in ends]


def joined(pieces: Iterable[Any], xp: Any) -> Any:
    """The inverse of `parts`. NumPy keeps each column in one piece, which is several times quicker for narrow parts."""
    present = [piece for piece in pieces if piece is not None]
    if xp is np:
        shape = len(present[0]), sum(piece.shape[1] for piece in present)
        return np.concatenate(present, axis=1, out=np.empty(shape, np.float32, order="F"))
    return xp.concatenate([piece.astype(np.float32) for piece in present], axis=1)

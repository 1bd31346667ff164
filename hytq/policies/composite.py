"""Policies that are made of others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq.policies.arrays import NOTHING, NUMPY, Array, ArrayModule, Mask
from hytq.policies.policy import Context, Observations, Policy, Step, one_hot


@dataclass(frozen=True, repr=False, eq=False)
class Composite(Policy):
    """A policy that is made of others."""

    members: tuple[Policy, ...]

    @property
    def samples(self) -> bool:
        return len(self.components) > 1 or any(member.samples for member in self.members)

    def for_members(self, members: np.ndarray) -> Policy:
        parts = tuple(part.for_members(members) for part in self.members)
        return self if parts == self.members else replace(self, members=parts)

    def ranked(self) -> Policy:
        return replace(self, members=tuple(member.ranked() for member in self.members))


@dataclass(frozen=True, repr=False, eq=False)
class MixturePolicy(Composite):
    """The paper's output: one of the iterates, drawn uniformly for each episode."""

    members: tuple[Any, ...]  # greedy policies, or actors

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        """With no number to draw by, it takes the members' most common action, or their mean if that is continuous."""
        xp = context.xp
        if context.per_episode is not None:
            drawn, places = np.unique((context.per_episode * len(self.members)).astype(int), return_inverse=True)
            actions = np.stack([self.members[index].step(memory, columns, mask, context).action for index in drawn])
            return Step(actions[places, np.arange(len(places))], memory)
        if self.spaces.continuous:
            units = sum(member.unit(columns, context.h, xp) for member in self.members)
            return Step(self.spaces.from_unit(units / len(self.members), xp), memory)
        return Step(xp.argmax(self.distribution(columns, context.h, mask, xp), axis=1), memory)

    def distribution(self, columns: Array, h: int, mask: Mask = None, xp: ArrayModule = NUMPY) -> Array:
        steps = [member.step(NOTHING, columns, mask, Context(h, xp)) for member in self.members]
        first, *others = (one_hot(step.action, self.spaces, xp) for step in steps)
        return sum(others, first) / len(steps)

    def q_values(self, observations: Observations, *arguments: Any, **named: Any) -> np.ndarray:
        """The mean of the members' values."""
        return np.mean([member.q_values(observations, *arguments, **named) for member in self.members], axis=0)

    @property
    def components(self) -> tuple[Policy, ...]:
        return self.members

    def drawn(self, seed: int) -> Policy:
        return self.members[np.random.default_rng(seed).integers(len(self.members))]

"""A policy on top of a controller, with the memory that controlling a plant takes.

The learner sees an ordinary problem. Its observations are the `wide` ones, and its actions are departures from what the
controller proposes, so that 0 is the controller's own behaviour.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.policies import actuators as limits
from hytq.policies import pid
from hytq.policies.controllers.controller import Controller
from hytq.policies.moment import Moment, moment
from hytq.policies.policy import Mask, Policy
from hytq.policies.stateful import Pick, Stateful, Step, joined, memory_size, parts, stepped
from hytq.spaces import Spaces

FAST, SLOW, LEAK = 0.5, 0.1, 0.95  # how far two filters move in a step, and how much of the integral a step keeps


@dataclass(frozen=True, repr=False, eq=False)
class Regulator(Stateful):
    members: tuple[Any, ...] = ()  # the policy for the wide problem; none for the controller's own behaviour
    authority: float = 0.5
    controller: str = ""  # the user's, as file.py:name or FILE.onnx
    actuators: np.ndarray | None = None  # of a plant file, as `policies.actuators` has them
    fallback: np.ndarray | None = None  # of a plant file, if it names one for each action
    loops: np.ndarray | None = None  # [3, setpoints]: the reading's column, the setpoint's, and a typical error
    pairs: np.ndarray | None = None  # [2, actions]: the same two columns for each action's PID
    names: list[list[str]] | None = None  # of a plant file's observations and actions, with their units
    gains: np.ndarray | None = None  # as `policies.pid` has them

    @cached_property
    def _widths(self) -> list[int]:
        """Of its memory: begun, two filters, the errors' integrals, the PID's two states, and the last action."""
        if self.actuators is None:
            return [1, 0, 0, 0, 0, 0, 0]
        actions, columns, errors = self.spaces.action_size, self.spaces.num_columns, np.asarray(self.loops).shape[1]
        return [1, columns, columns, errors, *[actions * (self.gains is not None)] * 2, actions]

    @property
    def own_size(self) -> int:
        return sum(self._widths)

    @property
    def memory_size(self) -> int:
        return self.own_size + sum(map(memory_size, self.members))

    @cached_property
    def wide(self) -> Spaces:
        own = self.spaces
        if not own.continuous:
            return Spaces(
                gym.Tuple([own.observation, gym.Discrete(own.num_actions)]),
                gym.Discrete(own.num_actions),
                None,
                own.masked,
            )
        added = 2 * self._widths[1] + 3 * self._widths[3] + self._widths[6] + own.action_size
        observation = gym.Tuple([own.observation, gym.Box(-np.inf, np.inf, (added,))])
        return Spaces(observation, gym.Box(-1, 1, (own.action_size,)))

    def over(self, inner: Policy | None) -> "Regulator":
        return replace(self, members=(inner,) if inner else (), horizon=inner and inner.horizon)  # type: ignore[arg-type]

    def proposer(self) -> Callable[[Moment], Any]:
        return Controller(self.controller).chooser(self.spaces) if self.controller else lambda now: None

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        if self.memory_size > 1 or Controller(self.controller).remembers:
            return super().choose(columns, h, mask, xp)
        memory, proposal = np.zeros((len(columns), 1), np.float32), self.proposer()(moment(columns, h, mask))
        return self.step(columns, memory, mask, lambda inner, *seen: inner.choose(seen[0], h, seen[1]), np, proposal)[0]

    def observe(
        self, columns: Any, memory: Any, proposal: Any, xp: Any = np, gains: Any = None
    ) -> tuple[Any, Any, Any]:
        """The wide columns, the memory that has taken them in, and the proposal. `gains` replace its own."""
        begun, fast, slow, summed, integral, smooth, last = parts(memory, self._widths, xp)
        if self.actuators is None:
            shown = self.spaces.to_unit(proposal) if self.spaces.continuous else proposal[:, None]
            return np.hstack([columns, shown]).astype(self.wide.dtype), begun * 0 + 1, proposal
        bounds, loops = self.actuators[: limits.RATE], np.asarray(self.loops)
        last = xp.where(begun > 0, last, self.actuators[limits.START])
        if self.gains is not None:
            reading, setpoint = (xp.take(columns, at, axis=1) for at in np.asarray(self.pairs))
            own, smooth = self.gains if gains is None else gains, xp.where(begun > 0, smooth, reading)
            proposal, integral, smooth = pid.step(own, bounds, reading, setpoint, integral, smooth, xp)
        elif proposal is None:
            proposal = last * 0 + bounds.mean(axis=0)
        quick, gradual = (xp.where(begun > 0, columns - one, 0.0) for one in (fast, slow))
        errors = fine = None
        if summed is not None:
            errors = xp.take(columns, loops[1].astype(int), axis=1) - xp.take(columns, loops[0].astype(int), axis=1)
            fine = xp.tanh(errors / loops[2])
            summed = summed * LEAK + fine * (1 - LEAK)
        wide = joined([columns, errors, fine, summed, quick, gradual, last - proposal, proposal], xp)
        filters = columns - quick * (1 - FAST), columns - gradual * (1 - SLOW)
        return wide, joined([begun * 0 + 1, *filters, summed, integral, smooth, last], xp), proposal

    def wide_mask(self, mask: Mask, proposal: Any) -> Mask:
        if mask is None:
            return None
        return np.take_along_axis(mask, (proposal[:, None] + np.arange(mask.shape[1])) % mask.shape[1], axis=1)

    def departed(self, memory: Any, proposal: Any, departure: Any, xp: Any = np) -> tuple[Any, Any]:
        """The action, and the memory that has taken it in."""
        if not self.spaces.continuous:
            return (proposal + (0 if departure is None else departure)) % self.spaces.num_actions, memory
        if self.actuators is None:
            unit = self.spaces.to_unit(proposal)
            return proposal if departure is None else self.spaces.from_unit(
                unit + 2 * self.authority * departure
            ), memory
        rest, last = parts(memory, [self.own_size - self._widths[6], self._widths[6]], xp)
        reach = self.authority * (self.actuators[limits.HIGH] - self.actuators[limits.LOW])
        action = limits.applied(
            self.actuators, proposal if departure is None else proposal + departure * reach, last, xp
        )
        return action, joined([rest, action], xp)

    def step(self, columns: Any, memory: Any, mask: Mask, pick: Pick, xp: Any, proposal: Any) -> Step:
        own, inner = parts(memory, [self.own_size, self.memory_size - self.own_size], xp)
        (wide, own, proposal), departure = self.observe(columns, own, proposal, xp), None
        if self.members:
            departure, inner, _ = stepped(self.members[0], wide, inner, self.wide_mask(mask, proposal), pick, xp)
        action, own = self.departed(own, proposal, departure, xp)
        return action, joined([own, inner], xp), None

"""A policy on top of a controller, with the memory that controlling a plant takes.

The learner sees an ordinary problem. Its observations are the `wide` ones, and its actions are departures from what the
controller proposes, so that 0 is the controller's own behaviour.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from hytq.policies import actuators, pid
from hytq.policies.controllers.controller import Controller
from hytq.policies.moment import Moment, moment
from hytq.policies.policy import Mask, Policy
from hytq.policies.stateful import Pick, Stateful, Step, joined, memory_size, parts, stepped
from hytq.spaces import Spaces

FAST, SLOW, LEAK = 0.5, 0.1, 0.95  # how far two filters move in a step, and how much of the integral a step keeps


class _Memory(NamedTuple):
    """Each part is [B, width]. One of no width is None, as are all but the first without a plant file."""

    reading: Any  # 1 while the filters follow the readings. At 0 they start afresh from the next
    acted: Any = 0  # 1 once there is a last action
    fast: Any = 0  # the readings after a filter
    slow: Any = 0
    summed: Any = 0  # a leaky integral of each error
    integral: Any = 0  # this and the next two are the PID's state
    filtered: Any = 0
    smoothed: Any = 0
    departure: Any = 0  # how far the last action lay from the PID's
    action: Any = 0  # the last one
    inner: Any = 0  # the memory of the policy on top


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
    sensors: np.ndarray | None = None  # of a plant file, as `policies.sensors` has them before training

    @property
    def has_controller(self) -> bool:
        return bool(self.controller) or self.gains is not None

    @cached_property
    def _widths(self) -> _Memory:
        inner = sum(map(memory_size, self.members))
        if self.actuators is None:
            return _Memory(1, inner=inner)
        columns = self.spaces.num_columns
        actions = self.spaces.action_size
        pids = 0 if self.gains is None else actions
        return _Memory(1, 1, columns, columns, np.asarray(self.loops).shape[1], pids, pids, pids, pids, actions, inner)

    @property
    def memory_size(self) -> int:
        return sum(self._widths)

    def _unpacked(self, memory: Any, xp: Any) -> _Memory:
        return _Memory(*parts(memory, self._widths, xp))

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
        widths = self._widths
        added = widths.fast + widths.slow + 3 * widths.summed + widths.action + own.action_size
        observation = gym.Tuple([own.observation, gym.Box(-np.inf, np.inf, (added,))])
        return Spaces(observation, gym.Box(-1, 1, (own.action_size,)))

    def over(self, inner: Policy | None) -> "Regulator":
        return replace(self, members=(inner,) if inner else (), horizon=inner and inner.horizon)  # type: ignore[arg-type]

    def held_back(self, share: float) -> "Regulator":
        """The same policy, which departs only `share` as far from its controller."""
        return replace(self, authority=share * self.authority)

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
        state = self._unpacked(memory, xp)
        if self.actuators is None:
            shown = self.spaces.to_unit(proposal) if self.spaces.continuous else proposal[:, None]
            return np.hstack([columns, shown]).astype(self.wide.dtype), memory, proposal
        bounds = self.actuators[: actuators.RATE]
        last = xp.where(state.acted > 0, state.action, self.actuators[actuators.START])
        if self.gains is not None:
            reading, setpoint, loop = self._pid_inputs(columns, state, xp)
            proposal, loop = pid.step(self.gains if gains is None else gains, bounds, reading, setpoint, loop, xp)
            state = state._replace(**loop._asdict())
        elif proposal is None:
            proposal = last * 0 + bounds.mean(axis=0)
        features, state = self._filtered(columns, state._replace(action=last), xp)
        return joined([columns, *features, last - proposal, proposal], xp), joined(state, xp), proposal

    def _pid_inputs(self, columns: Any, state: _Memory, xp: Any) -> tuple[Any, Any, pid.State]:
        reading, setpoint = (xp.take(columns, places, axis=1) for places in np.asarray(self.pairs))
        filtered, smoothed = (xp.where(state.reading > 0, kept, reading) for kept in (state.filtered, state.smoothed))
        return reading, setpoint, pid.State(state.integral, filtered, smoothed)

    def _filtered(self, columns: Any, state: _Memory, xp: Any) -> tuple[list[Any], _Memory]:
        """Returns what the policy sees beside the readings and the actions, and the memory with its filters moved."""
        quick, gradual = (xp.where(state.reading > 0, columns - kept, 0.0) for kept in (state.fast, state.slow))
        ones = state.reading * 0 + 1
        fast = columns - quick * (1 - FAST)
        slow = columns - gradual * (1 - SLOW)
        state = state._replace(reading=ones, acted=ones, fast=fast, slow=slow)
        if state.summed is None:
            return [quick, gradual], state
        readings, setpoints, typical = np.asarray(self.loops)
        errors = xp.take(columns, setpoints.astype(int), axis=1) - xp.take(columns, readings.astype(int), axis=1)
        fine = xp.tanh(errors / typical)
        summed = state.summed * LEAK + fine * (1 - LEAK)
        return [errors, fine, summed, quick, gradual], state._replace(summed=summed)

    def wide_mask(self, mask: Mask, proposal: Any) -> Mask:
        if mask is None:
            return None
        return np.take_along_axis(mask, (proposal[:, None] + np.arange(mask.shape[1])) % mask.shape[1], axis=1)

    def departed(self, memory: Any, proposal: Any, departure: Any, xp: Any = np) -> tuple[Any, Any]:
        """The action, and the memory that has taken it in."""
        if not self.spaces.continuous:
            return (proposal + (0 if departure is None else departure)) % self.spaces.num_actions, memory
        if self.actuators is None:
            if departure is None:
                return proposal, memory
            return self.spaces.from_unit(self.spaces.to_unit(proposal) + 2 * self.authority * departure), memory
        state = self._unpacked(memory, xp)
        low, high = self.actuators[: actuators.RATE]
        wanted = proposal
        if departure is not None:
            wanted = xp.minimum(xp.maximum(proposal + departure * (self.authority * (high - low)), low), high)
        if self.gains is not None:
            state = state._replace(departure=wanted - proposal)
        action = actuators.applied(self.actuators, wanted, state.action, xp)
        return action, joined(state._replace(action=action), xp)

    def step(self, columns: Any, memory: Any, mask: Mask, pick: Pick, xp: Any, proposal: Any) -> Step:
        wide, memory, proposal = self.observe(columns, memory, proposal, xp)
        departure = None
        if self.members:
            state = self._unpacked(memory, xp)
            departure, inner, _ = stepped(self.members[0], wide, state.inner, self.wide_mask(mask, proposal), pick, xp)
            memory = memory if inner is None else joined(state._replace(inner=inner), xp)
        return *self.departed(memory, proposal, departure, xp), None

    def tracked(self, columns: Any, memory: Any, action: Any, xp: Any) -> Any:
        """Returns the memory that has followed the readings, and whose PID would itself have chosen `action`."""
        state = self._unpacked(memory, xp)
        if self.gains is not None:
            reading, setpoint, loop = self._pid_inputs(columns, state, xp)
            loop = pid.track(self.gains, reading, setpoint, action, loop, xp)
            state = state._replace(departure=action * 0, **loop._asdict())
        return joined(self._filtered(columns, state, xp)[1], xp)

    def overruled(self, memory: Any, action: Any, stale: Any, xp: Any) -> Any:
        """Returns the memory after the guard's `action`. Where `stale`, the filters will start afresh."""
        state = self._unpacked(memory, xp)
        reading = xp.where(stale, 0.0, state.reading)
        return joined(state._replace(reading=reading, acted=reading * 0 + 1, action=action), xp)

    def handed_back(self, memory: Any, alone: Any, xp: Any) -> Any:
        """Where the PID is to act `alone`, its integral takes over the policy's departure, so that nothing jumps."""
        if self.gains is None:
            return memory
        state = self._unpacked(memory, xp)
        taken = xp.where(alone, state.departure, 0.0)
        return joined(state._replace(integral=state.integral + taken, departure=state.departure - taken), xp)

"""A policy on top of a controller, with the memory that controlling a plant takes.

The learner sees an ordinary problem. Its observations are the `wide` ones, and its actions are departures from what the
controller proposes, so that 0 is the controller's own behaviour.

A policy that sees the PID's proposal can learn to cancel its integral, and a load then leaves an offset. So at each
step the integral takes over a share of the departure, and the policy's later departures lose as much. That changes no
action by itself. But the loop can come to rest only with no departure, and so only where the PID alone would.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from hytq.policies import actuators, pid
from hytq.policies.arrays import NOTHING, NUMPY, Array, ArrayModule, Mask, clipped, joined, split
from hytq.policies.controllers.controller import Controller
from hytq.policies.moment import Proposer
from hytq.policies.policy import Context, Policy, Step
from hytq.policies.wrapper import Wrapper
from hytq.spaces import Spaces

FAST = 0.5  # how far a filter moves in a step
SLOW = 0.1
LEAK = 0.95  # how much of an integral a step keeps


class _Memory(NamedTuple):
    """Each part is [B, width]. Without a plant file, only `inner` can have a width."""

    reading: Array = NOTHING  # 1 while the filters follow the readings. At 0 they start afresh from the next
    acted: Array = NOTHING  # 1 once there is a last action
    fast: Array = NOTHING  # the readings after a filter
    slow: Array = NOTHING
    summed: Array = NOTHING  # a leaky integral of each error
    integral: Array = NOTHING  # this and the next two are the PID's state
    filtered: Array = NOTHING
    smoothed: Array = NOTHING
    departure: Array = NOTHING  # how far the last action lay from the PID's
    taken: Array = NOTHING  # how much of the policy's departure the integral has taken over
    action: Array = NOTHING  # the last one
    inner: Array = NOTHING  # the memory of the policy on top


@dataclass(frozen=True, repr=False, eq=False)
class Regulator(Wrapper):
    members: tuple[Policy, ...] = ()  # the policy for the wide problem; none for the controller's own behaviour
    authority: float = 0.5
    controller: str = ""  # the user's, as file.py:name or FILE.onnx
    actuators: np.ndarray | None = None  # of a plant file, as `policies.actuators` has them
    fallback: np.ndarray | None = None  # of a plant file, if it names one for each action
    loops: np.ndarray | None = None  # [3, setpoints]: the reading's column, the setpoint's, and a typical error
    pairs: np.ndarray | None = None  # [2, actions]: the same two columns for each action's PID
    names: list[list[str]] | None = None  # of a plant file's observations and actions, with their units
    gains: np.ndarray | None = None  # as `policies.pid` has them
    sensors: np.ndarray | None = None  # of a plant file, as `policies.sensors` has them before training
    takeover: float = 0.0  # the share of a departure that the PID's integral takes over in a step

    @property
    def has_controller(self) -> bool:
        return bool(self.controller) or self.gains is not None

    @property
    def regulator(self) -> "Regulator":
        return self

    @property
    def remembers(self) -> bool:
        return self.memory_size > 0 or Controller(self.controller).remembers

    @cached_property
    def _widths(self) -> dict[str, int]:
        widths = {}
        if self.actuators is not None:
            columns = self.spaces.num_columns
            actions = self.spaces.action_size
            setpoints = np.asarray(self.loops).shape[1]
            widths = {"reading": 1, "acted": 1, "fast": columns, "slow": columns, "summed": setpoints}
            if self.gains is not None:
                widths |= dict.fromkeys([*pid.State._fields, "departure"], actions)
            if self.takeover:
                widths["taken"] = actions
            widths["action"] = actions
        return widths | {"inner": self.inner.memory_size if self.members else 0}

    @cached_property
    def memory_size(self) -> int:
        return sum(self._widths.values())

    @property
    def _bounds(self) -> np.ndarray:
        return np.asarray(self.actuators)[: actuators.RATE]

    def _unpacked(self, memory: Array, xp: ArrayModule) -> _Memory:
        return _Memory(**split(memory, self._widths, xp))

    @cached_property
    def wide(self) -> Spaces:
        spaces = self.spaces
        if not spaces.continuous:
            action = gym.Discrete(spaces.num_actions)
            return Spaces(gym.Tuple([spaces.observation, action]), action, None, spaces.masked)
        added = spaces.action_size
        if self.actuators is not None:
            added += 2 * spaces.num_columns + 3 * self._widths["summed"] + spaces.action_size
        observation = gym.Tuple([spaces.observation, gym.Box(-np.inf, np.inf, (added,))])
        return Spaces(observation, gym.Box(-1, 1, (spaces.action_size,)))

    def over(self, inner: Policy | None) -> "Regulator":
        if inner is None:
            return replace(self, members=(), horizon=None)
        return replace(self, members=(inner,), horizon=inner.horizon)

    def held_back(self, share: float) -> "Regulator":
        """Returns the same policy, which departs only `share` as far from its controller."""
        return replace(self, authority=share * self.authority)

    def for_members(self, members: np.ndarray) -> Policy:
        """A population of PIDs has gains [rows of gains, members, actions]."""
        if self.gains is not None and self.gains.ndim == 3:
            return replace(self, gains=self.gains[:, members])
        return super().for_members(members)

    def proposer(self) -> Proposer:
        return Controller(self.controller).chooser(self.spaces) if self.controller else super().proposer()

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        xp = context.xp
        wide, state, proposal = self._observed(self._unpacked(memory, xp), columns, context.proposal, xp)
        departure = None
        if self.members:
            departure, inner, *_ = self.inner.step(state.inner, wide, self.wide_mask(mask, proposal), context)
            if context.share is not None:
                departure = departure * context.share
                inner = self.inner.amended(inner, departure, xp)
            state = state._replace(inner=inner)
        action, state = self._departed(state, proposal, departure, xp)
        return Step(action, joined(state, xp))

    def observe(self, memory: Array, columns: Array, proposal: Array | None) -> tuple[Array, Array, Array]:
        """The first half of a step, for training. Returns the wide columns, the memory, and the proposal."""
        wide, state, proposal = self._observed(self._unpacked(memory, NUMPY), columns, proposal, NUMPY)
        return wide, joined(state, NUMPY), proposal

    def depart(self, memory: Array, proposal: Array, departure: Array) -> tuple[Array, Array]:
        """The second half of a step. Returns the action and the memory."""
        action, state = self._departed(self._unpacked(memory, NUMPY), proposal, departure, NUMPY)
        return action, joined(state, NUMPY)

    def departure(self, memory: Array, proposal: Array, action: Array) -> Array:
        """Returns the departure from the proposal that gives this stored action."""
        if self.takeover:
            proposal = proposal - self._unpacked(memory, NUMPY).taken
            return (action - proposal) / (self.authority * np.ptp(self._bounds, axis=0))
        if self.spaces.continuous:
            return (self.spaces.to_unit(action) - self.spaces.to_unit(proposal)) / (2 * self.authority)
        return ((action - proposal) % self.spaces.num_actions).astype(np.int32)

    def _observed(
        self, state: _Memory, columns: Array, proposal: Array | None, xp: ArrayModule
    ) -> tuple[Array, _Memory, Array]:
        if self.actuators is None:
            proposal = np.asarray(proposal)
            shown = self.spaces.to_unit(proposal) if self.spaces.continuous else proposal[:, None]
            return np.hstack([columns, shown]).astype(self.wide.dtype), state, proposal
        bounds = self._bounds
        last = xp.where(state.acted > 0, state.action, self.actuators[actuators.START])
        if self.gains is not None:
            reading, setpoint, loop = self._pid_inputs(columns, state, xp)
            proposal, loop = pid.step(self.gains, bounds, reading, setpoint, loop, xp)
            state = state._replace(**loop._asdict())
        elif proposal is None:
            proposal = last * 0 + bounds.mean(axis=0)
        features, state = self._filtered(columns, state._replace(action=last), xp)
        return joined([columns, *features, last - proposal, proposal], xp), state, proposal

    def _pid_inputs(self, columns: Array, state: _Memory, xp: ArrayModule) -> tuple[Array, Array, pid.State]:
        reading, setpoint = (xp.take(columns, places, axis=1) for places in np.asarray(self.pairs))
        filtered, smoothed = (xp.where(state.reading > 0, kept, reading) for kept in (state.filtered, state.smoothed))
        return reading, setpoint, pid.State(state.integral, filtered, smoothed)

    def _filtered(self, columns: Array, state: _Memory, xp: ArrayModule) -> tuple[list[Array], _Memory]:
        """Returns what the policy sees beside the readings and the actions, and the memory with its filters moved."""
        quick, gradual = (xp.where(state.reading > 0, columns - kept, 0.0) for kept in (state.fast, state.slow))
        ones = state.reading * 0 + 1
        fast = columns - quick * (1 - FAST)
        slow = columns - gradual * (1 - SLOW)
        state = state._replace(reading=ones, acted=ones, fast=fast, slow=slow)
        if not self._widths["summed"]:
            return [quick, gradual], state
        readings, setpoints, typical = np.asarray(self.loops)
        errors = xp.take(columns, setpoints.astype(int), axis=1) - xp.take(columns, readings.astype(int), axis=1)
        fine = xp.tanh(errors / typical)
        summed = state.summed * LEAK + fine * (1 - LEAK)
        return [errors, fine, summed, quick, gradual], state._replace(summed=summed)

    def wide_mask(self, mask: Mask, proposal: Array) -> Mask:
        if mask is None:
            return None
        return np.take_along_axis(mask, (proposal[:, None] + np.arange(mask.shape[1])) % mask.shape[1], axis=1)

    def _departed(
        self, state: _Memory, proposal: Array, departure: Array | None, xp: ArrayModule
    ) -> tuple[Array, _Memory]:
        if self.actuators is None:
            if departure is None:
                return proposal, state
            if not self.spaces.continuous:
                return (proposal + departure) % self.spaces.num_actions, state
            return self.spaces.from_unit(self.spaces.to_unit(proposal) + 2 * self.authority * departure), state
        low, high = self._bounds
        wanted = proposal
        if departure is not None:
            reach = self.authority * (high - low)
            change = clipped(departure * reach - state.taken, -reach, reach, xp) if self.takeover else departure * reach
            wanted = clipped(proposal + change, low, high, xp)
        if self.gains is not None:
            state = state._replace(departure=wanted - proposal)
        if self.takeover:
            share = state.departure * self.takeover
            state = _taken_over(state, share)._replace(taken=state.taken + share)
        action = actuators.applied(self.actuators, wanted, state.action, xp)
        return action, state._replace(action=action)

    def track(self, memory: Array, columns: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns the memory that has followed the readings, and whose PID would itself have chosen `action`."""
        state = self._unpacked(memory, xp)
        if self.gains is not None:
            reading, setpoint, loop = self._pid_inputs(columns, state, xp)
            loop = pid.track(self.gains, reading, setpoint, action, loop, xp)
            state = state._replace(departure=action * 0, **loop._asdict())
        if self.takeover:
            state = state._replace(taken=action * 0)
        return joined(self._filtered(columns, state, xp)[1], xp)

    def overruled(self, memory: Array, action: Array, stale: Array, xp: ArrayModule) -> Array:
        """Returns the memory after the guard's `action`. Where `stale`, the filters will start afresh."""
        state = self._unpacked(memory, xp)
        reading = xp.where(stale, 0.0, state.reading)
        return joined(state._replace(reading=reading, acted=reading * 0 + 1, action=action), xp)

    def handed_back(self, memory: Array, alone: Array, xp: ArrayModule) -> Array:
        """Where the PID is to act `alone`, its integral takes over the policy's departure, so that nothing jumps."""
        if self.gains is None:
            return memory
        state = self._unpacked(memory, xp)
        state = _taken_over(state, xp.where(alone, state.departure, 0.0))
        if self.takeover:
            state = state._replace(taken=xp.where(alone, 0.0, state.taken))
        return joined(state, xp)


def _taken_over(state: _Memory, part: Array) -> _Memory:
    """Returns the memory in which this part of the last departure has moved into the PID's integral."""
    return state._replace(integral=state.integral + part, departure=state.departure - part)

"""A guard round a policy: who acts when a reading is bad or unfamiliar, and how control is handed back.

A true reading never leads to the fallback, since the fallback can keep a plant out of range for good.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hytq.policies import actuators, sensors
from hytq.policies.arrays import NOTHING, NUMPY, Array, ArrayModule, Mask, clipped, joined, split
from hytq.policies.moment import Moment, Proposer
from hytq.policies.policy import Context, Policy, Step
from hytq.policies.regulator import Regulator
from hytq.policies.sensors import INVALID, LARGEST, PAST_HORIZON, UNFAMILIAR
from hytq.policies.wrapper import Wrapper

HOLD = 3  # steps for which the last good action is held
RAMP = 5  # steps in which a continuous action goes from the fallback, or from an operator's, to the policy's own
STUCK = 20  # repeats of a noisy reading: enough that a sensor which rounds its readings seldom makes as many


class _Memory(NamedTuple):
    """Each part is [B, width]."""

    begun: Array
    faults: Array  # steps in a row with a bad reading
    manual: Array  # 1 if something else chose the last action
    ramp: Array  # steps that are left of it
    recovering: Array  # steps until the policy has its whole authority again
    action: Array  # the last one
    readings: Array  # the last ones of the noisy sensors
    repeats: Array  # how many times in a row each of those has come again
    inner: Array  # the policy's own memory


@dataclass(frozen=True, repr=False, eq=False)
class Guarded(Wrapper):
    sensors: np.ndarray  # as `policies.sensors` has them
    fallback: np.ndarray  # a stored action, as a row
    recovery: int = 1  # steps after an upset: the controller underneath acts alone for half, and the policy fades in

    @classmethod
    def around(cls, policy: Policy, table: np.ndarray, recovery: int = 1) -> "Guarded":
        """Guards a policy. The fallback is its plant file's, or else the action nearest to 0."""
        zero = np.zeros((1, policy.spaces.action_size), np.float32)
        guard = cls(policy.spaces, policy.horizon, (policy,), table, zero[0], recovery)
        named = guard.regulator.fallback if guard.regulator else None
        return replace(guard, fallback=guard._nearest(zero, NUMPY)[0] if named is None else named)

    @property
    def safeguard(self) -> "Guarded":
        return self

    @cached_property
    def regulator(self) -> Regulator | None:
        return self.inner.regulator

    @property
    def has_controller(self) -> bool:
        """Whether a PID or the user's controller lies underneath, to take over from the policy."""
        return self.regulator is not None and self.regulator.has_controller

    @cached_property
    def _noisy(self) -> np.ndarray:
        return np.flatnonzero(self.sensors[sensors.NOISY])

    @cached_property
    def _widths(self) -> dict[str, int]:
        counters = dict.fromkeys(["begun", "faults", "manual", "ramp", "recovering"], 1)
        noisy = dict.fromkeys(["readings", "repeats"], len(self._noisy))
        return {**counters, "action": len(self.fallback), **noisy, "inner": self.inner.memory_size}

    @property
    def memory_size(self) -> int:
        return sum(self._widths.values())

    def proposer(self) -> Proposer:
        if not (self.regulator and self.regulator.controller):
            return super().proposer()
        propose = self.regulator.proposer()

        def of_valid_rows(now: Moment) -> np.ndarray:
            proposals = np.tile(self.fallback, (len(now.columns), 1))
            valid = sensors.status(self.sensors, self.spaces, now.columns)[:, 0] < INVALID
            if valid.any():
                proposals[valid] = propose(now._replace(columns=now.columns[valid], episodes=now.episodes[valid]))
            return proposals

        return of_valid_rows

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        xp = context.xp
        state, status = self._read(columns, memory, xp)
        if mask is not None:
            status = xp.maximum(status, (1 - xp.max(mask * 1.0, axis=1, keepdims=True)) * INVALID)
        if context.late is not None:
            status = xp.maximum(status, context.late * PAST_HORIZON)
        state, share = self._authority(state, status, xp)
        step = self.inner.step(state.inner, self._usable(columns, status, xp), mask, context._replace(share=share))
        wanted = xp.reshape(step.action, (-1, len(self.fallback))).astype(np.float32)
        status = xp.maximum(status, _not_finite(wanted, xp) * INVALID)

        valid = status < INVALID
        faults = xp.where(valid, 0.0, state.faults + 1 + HOLD * (1 - state.begun))
        faults = xp.where(status == PAST_HORIZON, HOLD + 1.0, xp.minimum(faults, HOLD + 1.0))
        given_up = faults > HOLD
        action = xp.where(valid, self._ramped(wanted, state, xp), xp.where(given_up, self.fallback, state.action))
        action = self._possible(action, state.action, mask, xp)

        inner = _updated(state.inner, step.memory, valid, xp)
        if self.regulator:
            inner = self.regulator.overruled(inner, action, given_up, xp)
        state = state._replace(
            begun=state.begun * 0 + 1,
            faults=faults,
            manual=state.manual * 0,
            ramp=xp.where(valid, xp.maximum(state.ramp - 1, 0.0), xp.where(given_up, float(RAMP), state.ramp)),
            recovering=xp.where(given_up, float(self.recovery), state.recovering),
            action=action,
            inner=inner,
        )
        if self.spaces.continuous:
            stored = self.spaces.bounded(action, xp)
        else:
            stored = xp.reshape(action, (-1,)).astype(np.int64)
        return Step(stored, joined(state, xp), status, step.probabilities)

    def track(self, memory: Array, columns: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns the memory after a step in which something else chose `action`, the simulator's, [B, size].

        The next `step` repeats that action. A PID underneath goes on from there, and any other policy is ramped in.
        """
        state, status = self._read(columns, memory, xp)
        action = xp.where(_not_finite(action, xp) > 0, state.action, self._nearest(action, xp))
        tracked = self.inner.track(state.inner, self._usable(columns, status, xp), action, xp)
        inner = _updated(state.inner, tracked, status < INVALID, xp)
        if self.regulator:
            inner = self.regulator.overruled(inner, action, status >= INVALID, xp)
        ones = state.begun * 0 + 1
        has_pid = self.regulator is not None and self.regulator.gains is not None
        state = state._replace(
            begun=ones,
            faults=ones * 0,
            manual=ones,
            ramp=xp.where(status < INVALID, 0.0 if has_pid else RAMP + 1.0, RAMP + 1.0),
            recovering=ones * self.recovery,
            action=action,
            inner=inner,
        )
        return joined(state, xp)

    def _read(self, columns: Array, memory: Array, xp: ArrayModule) -> tuple[_Memory, Array]:
        """Returns the memory that has taken in the readings, and their status. A corrupt memory starts afresh."""
        corrupt = _not_finite(memory, xp)
        state = _Memory(**split(xp.where(corrupt > 0, 0.0, memory), self._widths, xp))
        first = self.fallback if self._actuators is None else self._actuators[actuators.START]
        state = state._replace(action=xp.where(state.begun > 0, state.action, first))
        status = xp.maximum(sensors.status(self.sensors, self.spaces, columns, xp), corrupt * INVALID)
        if not len(self._noisy):
            return state, status
        readings = xp.take(columns, self._noisy, axis=1).astype(np.float32)
        repeats = xp.where(readings == state.readings, xp.minimum(state.repeats + 1, STUCK), 0.0)
        status = xp.where(xp.max(repeats, axis=1, keepdims=True) >= STUCK, INVALID, status)
        return state._replace(readings=xp.where(xp.abs(readings) <= LARGEST, readings, 0.0), repeats=repeats), status

    def _authority(self, state: _Memory, status: Array, xp: ArrayModule) -> tuple[_Memory, Array | None]:
        """Returns the memory, and the policy's share of its authority: 0 after an upset, and then slowly back to 1."""
        if not (self.regulator and self.has_controller):
            return state, None
        recovering = xp.where(status == UNFAMILIAR, float(self.recovery), xp.maximum(state.recovering - 1, 0.0))
        share = xp.maximum(1 - recovering * (2 / self.recovery), 0.0)
        inner = self.regulator.handed_back(state.inner, share == 0, xp)
        return state._replace(recovering=recovering, inner=inner), share

    def _usable(self, columns: Array, status: Array, xp: ArrayModule) -> Array:
        """Returns what the policy is shown. A controller copes with any valid reading, but a network alone does not."""
        low, high = self.sensors[sensors.TRAINED]
        if not self.has_controller:
            columns = clipped(columns, low, high, xp)
        return xp.where(status < INVALID, columns, np.floor(low / 2 + high / 2))

    def _ramped(self, wanted: Array, state: _Memory, xp: ArrayModule) -> Array:
        if not self.spaces.continuous:
            return wanted
        part_way = state.action + (wanted - state.action) / xp.maximum(state.ramp, 1.0)
        return xp.where(state.manual > 0, state.action, xp.where(state.ramp > 1, part_way, wanted))

    @property
    def _actuators(self) -> np.ndarray | None:
        return self.regulator.actuators if self.regulator else None

    def _possible(self, action: Array, last: Array, mask: Mask, xp: ArrayModule) -> Array:
        """Returns the action within the actuators' rates and levels. A held one may also be forbidden by now."""
        if self._actuators is not None:
            return actuators.applied(self._actuators, action, last, xp)
        if mask is None:
            return action
        preference = xp.where(action == np.arange(self.spaces.num_actions, dtype=np.float32), 2.0, 1.0)
        return _index_of_highest(xp.where(mask, preference, 0.0), xp)

    def _nearest(self, action: Array, xp: ArrayModule) -> Array:
        """Returns the stored action that is nearest to a simulator's, as a row."""
        if self._actuators is not None:
            return actuators.nearest(self._actuators, action, xp)
        if self.spaces.continuous:
            return self.spaces.bounded(action, xp).astype(np.float32)
        choices = self.spaces.actions.reshape(self.spaces.num_actions, -1).astype(np.float32)
        return _index_of_highest(action @ (2 * choices.T) - np.square(choices).sum(axis=1), xp)


def ranges_in_words(guard: Guarded) -> list[str]:
    """Returns what the guard expects of each reading."""

    def span(low: float, high: float) -> str:
        return "at any value" if min(-low, high) >= LARGEST else f"from {low:.5g} to {high:.5g}"

    lines = []
    for column in guard.sensors.T:
        line = f"valid {span(*column[sensors.VALID])}, trained {span(*column[sensors.TRAINED])}"
        lines.append(f"{line}, stuck after {STUCK} repeats" if column[sensors.NOISY] else line)
    return lines


def _updated(old: Array, new: Array, valid: Array, xp: ArrayModule) -> Array:
    """Returns the policy's new memory where its readings were valid."""
    return old if old is NOTHING else xp.where(valid, new, old)


def _not_finite(values: Array, xp: ArrayModule) -> Array:
    """Returns 1 for each row that holds a NaN or an infinity, and else 0, [B, 1]."""
    return xp.max(xp.where(xp.abs(values) <= LARGEST, 0.0, 1.0), axis=1, keepdims=True).astype(np.float32)


def _index_of_highest(scores: Array, xp: ArrayModule) -> Array:
    return xp.reshape(xp.argmax(scores, axis=1), (-1, 1)).astype(np.float32)

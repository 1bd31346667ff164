"""A guard round a policy: who acts when a reading is bad or unfamiliar, and how control is handed back.

A true reading never leads to the fallback, since the fallback can keep a plant out of range for good.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hytq.policies import actuators, sensors
from hytq.policies.memory import Remembering
from hytq.policies.moment import Moment
from hytq.policies.policy import Mask, Policy
from hytq.policies.regulator import Regulator
from hytq.policies.sensors import INVALID, LARGEST, PAST_HORIZON, UNFAMILIAR
from hytq.policies.stateful import Pick, Stateful, Step, joined, memory_size, parts, stepped

HOLD = 3  # steps for which the last good action is held
RAMP = 5  # steps in which a continuous action goes from the fallback, or from an operator's, to the policy's own
STUCK = 20  # repeats of a noisy reading: enough that a sensor which rounds its readings seldom makes as many


class _Memory(NamedTuple):
    """Each part is [B, width]. One of no width is None."""

    begun: Any
    faults: Any  # steps in a row with a bad reading
    manual: Any  # 1 if something else chose the last action
    ramp: Any  # steps that are left of it
    recovering: Any  # steps until the policy has its whole authority again
    action: Any  # the last one
    readings: Any  # the last ones of the noisy sensors
    repeats: Any  # how many times in a row each of those has come again
    inner: Any  # the policy's own memory


@dataclass(frozen=True, repr=False, eq=False)
class Guarded(Stateful):
    members: tuple[Any]
    sensors: np.ndarray  # as `policies.sensors` has them
    fallback: np.ndarray  # a stored action, as a row
    recovery: int = 1  # steps after an upset: the controller underneath acts alone for half, and the policy fades in

    @classmethod
    def around(cls, policy: Policy, table: np.ndarray, recovery: int = 1) -> "Guarded":
        """Guards a policy. The fallback is its plant file's, or else the action nearest to 0."""
        zero = np.zeros((1, policy.spaces.action_size), np.float32)
        guard = cls(policy.spaces, policy.horizon, (policy,), table, zero[0], recovery)
        named = guard.regulator.fallback if guard.regulator else None
        return replace(guard, fallback=guard._nearest(zero, np)[0] if named is None else named)

    @property
    def checks(self) -> bool:
        return False

    @cached_property
    def regulator(self) -> Regulator | None:
        """Its policy, if that is a plant file's."""
        (policy,) = self.members
        return policy if isinstance(policy, Regulator) and policy.actuators is not None else None

    @property
    def has_controller(self) -> bool:
        """Whether a PID or the user's controller lies underneath, to take over from the policy."""
        return self.regulator is not None and self.regulator.has_controller

    @cached_property
    def _noisy(self) -> np.ndarray:
        return np.flatnonzero(self.sensors[sensors.NOISY])

    @cached_property
    def _widths(self) -> _Memory:
        noisy = len(self._noisy)
        return _Memory(1, 1, 1, 1, 1, len(self.fallback), noisy, noisy, memory_size(self.members[0]))

    @property
    def memory_size(self) -> int:
        return sum(self._widths)

    def proposer(self) -> Callable[[Moment], Any]:
        if not (self.regulator and self.regulator.controller):
            return lambda now: None
        propose = self.regulator.proposer()

        def of_valid_rows(now: Moment) -> np.ndarray:
            proposals = np.tile(self.fallback, (len(now.columns), 1))
            valid = sensors.status(self.sensors, self.spaces, now.columns)[:, 0] < INVALID
            if valid.any():
                proposals[valid] = propose(now._replace(columns=now.columns[valid], episodes=now.episodes[valid]))
            return proposals

        return of_valid_rows

    def step(self, columns: Any, memory: Any, mask: Mask, pick: Pick, xp: Any, proposal: Any, late: Any = None) -> Step:
        """`late` is 1 past the policy's horizon, which gives the fallback at once."""
        state, status = self._read(columns, memory, xp)
        if mask is not None:
            status = xp.maximum(status, (1 - xp.max(mask * 1.0, axis=1, keepdims=True)) * INVALID)
        if late is not None:
            status = xp.maximum(status, late * PAST_HORIZON)
        state, pick = self._with_authority(state, status, pick, xp)
        wanted, following, _ = stepped(
            self.members[0], self._usable(columns, status, xp), state.inner, mask, pick, xp, proposal
        )
        wanted = xp.reshape(wanted, (-1, len(self.fallback))).astype(np.float32)
        status = xp.maximum(status, _not_finite(wanted, xp) * INVALID)

        valid = status < INVALID
        faults = xp.where(valid, 0.0, state.faults + 1 + HOLD * (1 - state.begun))
        faults = xp.where(status == PAST_HORIZON, HOLD + 1.0, xp.minimum(faults, HOLD + 1.0))
        given_up = faults > HOLD
        action = xp.where(valid, self._ramped(wanted, state, xp), xp.where(given_up, self.fallback, state.action))
        action = self._possible(action, state.action, mask, xp)

        inner = None if state.inner is None else xp.where(valid, following, state.inner)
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
            return self.spaces.bounded(action, xp), joined(state, xp), status
        return xp.reshape(action, (-1,)).astype(np.int64), joined(state, xp), status

    def track(self, columns: Any, memory: Any, action: Any, xp: Any = np) -> Any:
        """Returns the memory after a step in which something else chose `action`, the simulator's, [B, size].

        The next `step` repeats that action. A PID underneath goes on from there, and any other policy is ramped in.
        """
        (policy,) = self.members
        state, status = self._read(columns, memory, xp)
        action = xp.where(_not_finite(action, xp) > 0, state.action, self._nearest(action, xp))
        usable = self._usable(columns, status, xp)
        inner = state.inner
        if self.regulator:
            inner = xp.where(status < INVALID, self.regulator.tracked(usable, inner, action, xp), inner)
            inner = self.regulator.overruled(inner, action, status >= INVALID, xp)
        elif isinstance(policy, Remembering):
            inner = xp.where(status < INVALID, policy.remembered(usable, inner, action, xp), inner)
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

    def _read(self, columns: Any, memory: Any, xp: Any) -> tuple[_Memory, Any]:
        """Returns the memory that has taken in the readings, and their status. A corrupt memory starts afresh."""
        corrupt = _not_finite(memory, xp)
        state = _Memory(*parts(xp.where(corrupt > 0, 0.0, memory), self._widths, xp))
        first = self.fallback if self._actuators is None else self._actuators[actuators.START]
        state = state._replace(action=xp.where(state.begun > 0, state.action, first))
        status = xp.maximum(sensors.status(self.sensors, self.spaces, columns, xp), corrupt * INVALID)
        if not len(self._noisy):
            return state, status
        readings = xp.take(columns, self._noisy, axis=1).astype(np.float32)
        repeats = xp.where(readings == state.readings, xp.minimum(state.repeats + 1, STUCK), 0.0)
        status = xp.where(xp.max(repeats, axis=1, keepdims=True) >= STUCK, INVALID, status)
        return state._replace(readings=xp.where(xp.abs(readings) <= LARGEST, readings, 0.0), repeats=repeats), status

    def _with_authority(self, state: _Memory, status: Any, pick: Pick, xp: Any) -> tuple[_Memory, Pick]:
        """Scales the policy's departures from its controller: to 0 after an upset, and then slowly back."""
        if not (self.regulator and self.has_controller):
            return state, pick
        recovering = xp.where(status == UNFAMILIAR, float(self.recovery), xp.maximum(state.recovering - 1, 0.0))
        share = xp.maximum(1 - recovering * (2 / self.recovery), 0.0)
        inner = self.regulator.handed_back(state.inner, share == 0, xp)
        return state._replace(recovering=recovering, inner=inner), lambda *seen: pick(*seen) * share

    def _usable(self, columns: Any, status: Any, xp: Any) -> Any:
        """What the policy is shown. A controller can cope with any valid reading, but a network alone cannot."""
        low, high = self.sensors[sensors.TRAINED]
        if not self.has_controller:
            columns = xp.minimum(xp.maximum(columns, low), high)
        return xp.where(status < INVALID, columns, np.floor(low / 2 + high / 2))

    def _ramped(self, wanted: Any, state: _Memory, xp: Any) -> Any:
        if not self.spaces.continuous:
            return wanted
        part_way = state.action + (wanted - state.action) / xp.maximum(state.ramp, 1.0)
        return xp.where(state.manual > 0, state.action, xp.where(state.ramp > 1, part_way, wanted))

    @property
    def _actuators(self) -> np.ndarray | None:
        return self.regulator.actuators if self.regulator else None

    def _possible(self, action: Any, last: Any, mask: Mask, xp: Any) -> Any:
        """The action within the actuators' rates and levels. A held one may also be forbidden by now."""
        if self._actuators is not None:
            return actuators.applied(self._actuators, action, last, xp)
        if mask is None:
            return action
        preference = xp.where(action == np.arange(self.spaces.num_actions, dtype=np.float32), 2.0, 1.0)
        return _index_of_highest(xp.where(mask, preference, 0.0), xp)

    def _nearest(self, action: Any, xp: Any) -> Any:
        """The stored action that is nearest to a simulator's, as a row."""
        if self._actuators is not None:
            return actuators.nearest(self._actuators, action, xp)
        if self.spaces.continuous:
            return self.spaces.bounded(action, xp).astype(np.float32)
        choices = self.spaces.actions.reshape(self.spaces.num_actions, -1).astype(np.float32)
        return _index_of_highest(action @ (2 * choices.T) - np.square(choices).sum(axis=1), xp)


def ranges_in_words(guard: Guarded) -> list[str]:
    """What the guard expects of each reading."""

    def span(low: float, high: float) -> str:
        return "at any value" if min(-low, high) >= LARGEST else f"from {low:.5g} to {high:.5g}"

    lines = []
    for column in guard.sensors.T:
        line = f"valid {span(*column[sensors.VALID])}, trained {span(*column[sensors.TRAINED])}"
        lines.append(f"{line}, stuck after {STUCK} repeats" if column[sensors.NOISY] else line)
    return lines


def _not_finite(values: Any, xp: Any) -> Any:
    """1 for each row that holds a NaN or an infinity, and else 0, [B, 1]."""
    return xp.max(xp.where(xp.abs(values) <= LARGEST, 0.0, 1.0), axis=1, keepdims=True).astype(np.float32)


def _index_of_highest(scores: Any, xp: Any) -> Any:
    return xp.reshape(xp.argmax(scores, axis=1), (-1, 1)).astype(np.float32)

"""A guard round a policy: what to do when a reading is not finite, or far from all that training saw."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.policies import actuators as limits
from hytq.policies.moment import Moment
from hytq.policies.policy import Mask, Policy
from hytq.policies.stateful import Pick, Stateful, Step, joined, memory_size, parts, stepped
from hytq.spaces import Spaces
from hytq.spaces.layout import leaves

HOLD = 3  # steps for which the last good action is held
RAMP = 5  # steps in which a continuous action goes from the fallback to the policy's own
MARGIN = 0.25  # of the range that training saw, to either side
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True, repr=False, eq=False)
class Guarded(Stateful):
    members: tuple[Any]
    ranges: np.ndarray  # [2, columns]: a reading outside is no good
    fallback: np.ndarray  # a stored action, as a row

    @property
    def checks(self) -> bool:
        return False

    @property
    def memory_size(self) -> int:
        """Begun, the bad steps in a row, the steps of the ramp that are left, the last action, and its policy's."""
        return 3 + len(self.fallback) + memory_size(self.members[0])

    def proposer(self) -> Callable[[Moment], Any]:
        if not getattr(self.members[0], "controller", ""):
            return lambda now: None
        propose = self.members[0].proposer()

        def of_good_rows(now: Moment) -> np.ndarray:
            proposals, good = np.tile(self.fallback, (len(now.columns), 1)), self.status(now.columns)[:, 0] == 0
            if good.any():
                proposals[good] = propose(now._replace(columns=now.columns[good], episodes=now.episodes[good]))
            return proposals

        return of_good_rows

    def status(self, columns: Any, xp: Any = np) -> Any:
        """[B, 1]: 0, or 1 if a reading is out of its range, or 2 if one is not finite."""
        low, high = self.ranges
        inside = xp.where(columns >= low, xp.where(columns <= high, 0.0, 1.0), 1.0)
        if self.spaces.sizes.any():
            inside = xp.where(xp.where(self.spaces.sizes > 0, xp.floor(columns), columns) == columns, inside, 1.0)
        return xp.max(xp.where(xp.abs(columns) <= _LARGEST, inside, 2.0), axis=1, keepdims=True).astype(np.float32)

    def step(self, columns: Any, memory: Any, mask: Mask, pick: Pick, xp: Any, proposal: Any, late: Any = None) -> Step:
        """`late` is 1 past the policy's horizon, which gives the fallback at once and the status 3."""
        (policy,), size = self.members, len(self.fallback)
        spoilt = xp.max(xp.where(xp.abs(memory) <= _LARGEST, 0.0, 2.0), axis=1, keepdims=True).astype(np.float32)
        begun, faults, ramp, last, inner = parts(
            xp.where(spoilt > 0, 0.0, memory), [1, 1, 1, size, memory_size(policy)], xp
        )
        table, status = getattr(policy, "actuators", None), xp.maximum(self.status(columns, xp), spoilt)
        status = status if mask is None else xp.maximum(status, 1 - xp.max(mask * 1.0, axis=1, keepdims=True))
        status = status if late is None else xp.maximum(status, late * 3)
        safe = xp.where(status == 0, columns, np.floor(self.ranges.mean(axis=0)))
        stored, following, _ = stepped(policy, safe, inner, mask, pick, xp, proposal)
        own = xp.reshape(stored, (-1, size)).astype(np.float32)
        status = xp.maximum(status, xp.max(xp.where(xp.abs(own) <= _LARGEST, 0.0, 2.0), axis=1, keepdims=True))
        good = status == 0
        faults = xp.where(
            good, 0.0, xp.where(status == 3, HOLD + 1.0, xp.minimum(faults + 1 + HOLD * (1 - begun), HOLD + 1.0))
        )
        last = xp.where(begun > 0, last, self.fallback if table is None else table[limits.START])
        if self.spaces.continuous:
            own = xp.where(ramp > 1, last + (own - last) / xp.maximum(ramp, 1.0), own)
        action = xp.where(good, own, xp.where(faults > HOLD, self.fallback, last))
        if table is not None:
            action = limits.applied(table, action, last, xp)
        if mask is not None:  # a held action may be forbidden by now
            allowed = xp.where(
                mask, xp.where(action == np.arange(self.spaces.num_actions, dtype=np.float32), 2.0, 1.0), 0.0
            )
            action = xp.reshape(xp.argmax(allowed, axis=1), (-1, 1)).astype(np.float32)
        ramp = xp.where(good, xp.maximum(ramp - 1, 0.0), xp.where(faults > HOLD, float(RAMP), ramp))
        kept = None if inner is None else xp.where(good, following, inner)
        memory = joined([begun * 0 + 1, faults, ramp, action, kept], xp)
        if self.spaces.continuous:
            return self.spaces.bounded(action, xp), memory, status
        return xp.reshape(action, (-1,)).astype(np.int64), memory, status


def seen_ranges(spaces: Spaces, observations: Iterable[np.ndarray]) -> np.ndarray:
    """The range of each column with its margin. A discrete column and an image keep their whole space."""
    ends = [
        (one.min(axis=0), one.max(axis=0)) for one in (x[:, : spaces.num_columns] for x in observations) if len(one)
    ]
    low, high = np.min(ends, axis=(0, 1)).astype(float), np.max(ends, axis=(0, 1)).astype(float)
    margin = MARGIN * np.where(high > low, high - low, np.maximum(np.abs(high), 1e-3))
    ranges = np.where(spaces.sizes > 0, whole_ranges(spaces), [low - margin, high + margin])
    if spaces.images:
        boxes: list[Any] = [one for one in leaves(spaces.observation) if hasattr(one, "low")]
        ranges[:, spaces.sizes == 0] = [
            np.hstack([getattr(one, end).ravel() for one in boxes]) for end in ("low", "high")
        ]
    return ranges.clip(-_LARGEST, _LARGEST).astype(np.promote_types(spaces.dtype, np.float32))


def whole_ranges(spaces: Spaces) -> np.ndarray:
    """Any finite reading, and any value of a discrete column."""
    ends = np.where(spaces.sizes > 0, [spaces.starts, spaces.starts + spaces.sizes - 1], [[-_LARGEST], [_LARGEST]])
    return ends.astype(np.promote_types(spaces.dtype, np.float32))


def neutral(policy: Policy) -> np.ndarray:
    """The stored action nearest to 0, as a row."""
    spaces, table = policy.spaces, getattr(policy, "actuators", None)
    if not spaces.continuous:
        return (
            np.square(spaces.actions.reshape(spaces.num_actions, -1).astype(float))
            .sum(axis=1)
            .argmin(keepdims=True)
            .astype(np.float32)
        )
    zero = spaces.bounded(np.zeros((1, spaces.action_size), np.float32))[0].astype(np.float32)
    for at in np.flatnonzero(~np.isnan(table[-1])) if table is not None and len(table) > limits.LEVELS else ():
        zero[at] = min(table[limits.LEVELS :, at], key=abs)  # type: ignore[index]
    return zero

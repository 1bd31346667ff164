"""Steps of a policy in Python, which each export must repeat before it is written."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.errors import InputError
from hytq.policies.guarded import HOLD, Guarded
from hytq.policies.policy import Policy
from hytq.policies.stateful import memory_size, picking, stepped

STEPS, MOST_VALUES = 200, 4000
TOLERANCE, TIES = 1e-4, 0.01  # of a continuous action's range; and the share of steps that may differ, as ties do
MANUAL = slice(-7, -5)  # the steps that an operator takes, where a recording has such


@dataclass(frozen=True)
class Recording:
    """Each array has a row a step. The memory is cleared wherever `h` is 0."""

    columns: np.ndarray
    masks: np.ndarray
    h: np.ndarray
    actions: np.ndarray  # the simulator's, flat
    statuses: np.ndarray
    tolerances: np.ndarray  # of each action
    manual: np.ndarray  # whether the policy only tracks the step's action

    @property
    def allowed(self) -> int:
        return int(TIES * len(self.h))

    def check(self, actions: Any, statuses: Any) -> None:
        near = (np.abs(np.reshape(actions, self.actions.shape) - self.actions) <= self.tolerances).all(axis=1)
        if (wrong := np.count_nonzero(~near | (np.ravel(statuses) != self.statuses))) > self.allowed:
            raise InputError(f"its export acts otherwise in {wrong} of {len(near)} steps")


def recorded(
    policy: Policy, seen: np.ndarray | None, dtype: Any, past_horizon: bool = False, manual: bool = False
) -> Recording:
    """Plays the columns `seen`, or else random ones. A guard also meets bad readings, and if asked an operator."""
    spaces, rng = policy.spaces, np.random.default_rng(0)
    columns = _columns(policy, seen, rng).astype(dtype)
    count = len(columns)
    masks = rng.random((count, spaces.num_actions * spaces.masked)) < 0.7
    masks[:, :1] |= ~masks.any(axis=1, keepdims=True)
    by_hand = np.zeros(count, bool)
    by_hand[MANUAL] = manual
    operators = spaces.simulator_actions(
        spaces.uniform_actions(np.full((1, spaces.action_size) if spaces.continuous else 1, 0.4))
    )
    steps, actions, statuses = [], [], []
    h = 0
    for row, mask, tracks in zip(columns[:, None], masks[:, None], by_hand, strict=True):
        if not h:
            memory = np.zeros((1, memory_size(policy)), dtype)
        steps.append(h)
        with np.errstate(all="ignore"):
            if tracks and isinstance(policy, Guarded):
                action, status = operators, 0
                memory = policy.track(row, memory, operators.reshape(1, -1).astype(np.float32))
            else:
                action, memory, status = _step(policy, row, memory, mask if spaces.masked else None, h)
                h = (h + 1) % ((policy.horizon or count) + past_horizon)
        actions.append(action.ravel())
        statuses.append(status)
    ends = spaces.from_unit(np.array([[-1], [1]])).astype(float) if spaces.continuous else np.zeros((2, 1))
    tolerances = np.broadcast_to(TOLERANCE * (ends[1] - ends[0]), len(actions[0]))
    return Recording(columns, masks, np.array(steps), np.array(actions), np.array(statuses), tolerances, by_hand)


def _columns(policy: Policy, seen: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    spaces = policy.spaces
    count = int(np.clip(MOST_VALUES // spaces.num_columns, 24, STEPS))
    if seen is None:
        space = copy.deepcopy(spaces.observation)
        space.seed(0)
        seen = spaces.columns([space.sample() for _ in range(count)])
        seen = np.where((np.abs(seen) > 1e6) & (spaces.sizes == 0), rng.normal(size=seen.shape), seen)
    columns = seen[np.arange(count) % len(seen)].astype(float)
    if isinstance(policy, Guarded) and not spaces.sizes.all():
        column, start = int(spaces.sizes.argmin()), count - 24  # late, since the policy then rests for a while
        columns[start + 6, column] = -1e30
        columns[start + 10 : start + 12 + HOLD, column] = np.nan
    return columns


def _step(policy: Policy, row: np.ndarray, memory: Any, mask: np.ndarray | None, h: int) -> tuple[np.ndarray, Any, int]:
    """Returns the simulator's action, the next memory and the status."""
    if h == policy.horizon and isinstance(policy, Guarded):
        stored, memory, status = policy.step(row, memory, mask, picking(h - 1), np, None, late=1)
    else:
        stored, memory, status = stepped(policy, row, memory, mask, picking(h), np)
    return policy.spaces.simulator_actions(stored), memory, 0 if status is None else int(status[0, 0])

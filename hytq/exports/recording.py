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


@dataclass(frozen=True)
class Recording:
    """Each array has a row a step. The memory is cleared wherever `h` is 0."""

    columns: np.ndarray
    masks: np.ndarray
    h: np.ndarray
    actions: np.ndarray  # the simulator's, flat
    statuses: np.ndarray
    tolerances: np.ndarray  # of each action

    @property
    def allowed(self) -> int:
        return int(TIES * len(self.h))

    def check(self, actions: Any, statuses: Any) -> None:
        near = (np.abs(np.reshape(actions, self.actions.shape) - self.actions) <= self.tolerances).all(axis=1)
        if (wrong := np.count_nonzero(~near | (np.ravel(statuses) != self.statuses))) > self.allowed:
            raise InputError(f"its export acts otherwise in {wrong} of {len(near)} steps")


def recorded(policy: Policy, seen: np.ndarray | None, dtype: Any, past_horizon: bool = False) -> Recording:
    """On the columns `seen`, or else on random ones. A guard also meets some bad readings."""
    spaces, rng, space = policy.spaces, np.random.default_rng(0), copy.deepcopy(policy.spaces.observation)
    count = int(np.clip(MOST_VALUES // spaces.num_columns, 24, STEPS))
    if seen is None:
        space.seed(0)
        seen = spaces.columns([space.sample() for _ in range(count)])
        seen = np.where((np.abs(seen) > 1e6) & (spaces.sizes == 0), rng.normal(size=seen.shape), seen)
    columns = seen[np.arange(count) % len(seen)].astype(dtype)
    if isinstance(policy, Guarded) and not spaces.sizes.all():
        column = int(spaces.sizes.argmin())
        columns[6, column], columns[10 : 12 + HOLD, column] = -1e30, np.nan
    masks = rng.random((count, spaces.num_actions * spaces.masked)) < 0.7
    masks[:, :1] |= ~masks.any(axis=1, keepdims=True)
    steps, actions, statuses = np.arange(count) % ((policy.horizon or count) + past_horizon), [], []
    memory: Any = None
    for row, mask, h in zip(columns[:, None], masks[:, None], steps.tolist(), strict=True):
        memory = memory if h else np.zeros((1, memory_size(policy)), dtype)
        arguments = row, memory, mask if spaces.masked else None, picking(min(h, (policy.horizon or h + 1) - 1)), np
        with np.errstate(all="ignore"):
            if h == policy.horizon and isinstance(policy, Guarded):
                stored, memory, status = policy.step(*arguments, None, late=1)
            else:
                stored, memory, status = stepped(policy, *arguments)
        actions.append(spaces.simulator_actions(stored).ravel())
        statuses.append(0 if status is None else int(status[0, 0]))
    ends = spaces.from_unit(np.array([[-1], [1]])).astype(float) if spaces.continuous else np.zeros((2, 1))
    tolerances = np.broadcast_to(TOLERANCE * (ends[1] - ends[0]), len(actions[0]))
    return Recording(columns, masks, steps, np.array(actions), np.array(statuses), tolerances)

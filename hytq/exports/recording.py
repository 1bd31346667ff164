"""Steps of a policy in Python, which each export must repeat before it is written."""

import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hytq.errors import InputError
from hytq.policies.guarded import HOLD
from hytq.policies.policy import Context, Policy

STEPS = 200
MOST_VALUES = 4000
TOLERANCE = 1e-4  # of a continuous action's range
TIES = 0.01  # the share of steps that may differ, as ties do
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

    def check(self, actions: ArrayLike, statuses: ArrayLike) -> None:
        near = (np.abs(np.reshape(actions, self.actions.shape) - self.actions) <= self.tolerances).all(axis=1)
        if (wrong := np.count_nonzero(~near | (np.ravel(statuses) != self.statuses))) > self.allowed:
            raise InputError(f"its export acts otherwise in {wrong} of {len(near)} steps")


def recorded(
    policy: Policy, seen: np.ndarray | None, dtype: DTypeLike, past_horizon: bool = False, manual: bool = False
) -> Recording:
    """Plays the columns `seen`, or else random ones. A guard also meets bad readings, and if asked an operator."""
    spaces = policy.spaces
    rng = np.random.default_rng(0)
    columns = _columns(policy, seen, rng).astype(dtype)
    count = len(columns)
    masks = rng.random((count, spaces.num_actions * spaces.masked)) < 0.7
    masks[:, :1] |= ~masks.any(axis=1, keepdims=True)
    by_hand = np.zeros(count, bool)
    by_hand[MANUAL] = manual
    operators = spaces.simulator_actions(
        spaces.uniform_actions(np.full((1, spaces.action_size) if spaces.continuous else 1, 0.4))
    )
    steps = []
    actions = []
    statuses = []
    h = 0
    for row, mask, tracks in zip(columns[:, None], masks[:, None], by_hand, strict=True):
        if not h:
            memory = policy.blank_memory(1)
        steps.append(h)
        with np.errstate(all="ignore"):
            if tracks:
                memory = policy.track(memory, row, operators.reshape(1, -1).astype(np.float32))
                action = operators
                status = None
            else:
                context = _context(h, policy.horizon)
                stored, memory, status, _ = policy.step(memory, row, mask if spaces.masked else None, context)
                action = spaces.simulator_actions(stored)
                h = (h + 1) % ((policy.horizon or count) + past_horizon)
        actions.append(action.ravel())
        statuses.append(0 if status is None else int(status[0, 0]))
    ends = spaces.from_unit(np.array([[-1], [1]])).astype(float) if spaces.continuous else np.zeros((2, 1))
    tolerances = np.broadcast_to(TOLERANCE * (ends[1] - ends[0]), len(actions[0]))
    return Recording(columns, masks, np.array(steps), np.array(actions), np.array(statuses), tolerances, by_hand)


def _context(h: int, horizon: int | None) -> Context:
    if horizon is None:
        return Context(0)
    return Context(h) if h < horizon else Context(horizon - 1, late=1)


def _columns(policy: Policy, seen: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    spaces = policy.spaces
    count = int(np.clip(MOST_VALUES // spaces.num_columns, 24, STEPS))
    if seen is None:
        space = copy.deepcopy(spaces.observation)
        space.seed(0)
        seen = spaces.columns([space.sample() for _ in range(count)])
        seen = np.where((np.abs(seen) > 1e6) & (spaces.sizes == 0), rng.normal(size=seen.shape), seen)
    columns = seen[np.arange(count) % len(seen)].astype(float)
    if policy.safeguard and not spaces.sizes.all():
        column = int(spaces.sizes.argmin())
        start = count - 24  # late, since the policy then rests for a while
        columns[start + 6, column] = -1e30
        columns[start + 10 : start + 12 + HOLD, column] = np.nan
    return columns

"""The one rollout loop, for actors, evaluation and collecting logs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hytq.errors import InputError, RunError
from hytq.policies.policy import Mask, MixturePolicy, Policy, StochasticPolicy
from hytq.simulators.batches import Batch
from hytq.spaces import Spaces, sample
from hytq.transitions import Transitions


class Moment(NamedTuple):
    """What there is to choose by at one step. Each array has a row for each episode that is still going."""

    columns: np.ndarray
    h: int
    mask: Mask
    episodes: np.ndarray  # their numbers among those that started together
    previous: np.ndarray | None  # the recorded actions of the step before
    per_episode: np.ndarray  # a uniform number, fixed for the episode
    per_step: np.ndarray  # a new one each step, as `Spaces.uniform_actions` takes them


Chooser = Callable[[Moment], np.ndarray]  # gives stored actions


@dataclass(frozen=True)
class Episodes:
    returns: np.ndarray  # undiscounted, an entry an episode
    transitions: Transitions | None  # episode after episode, if recorded

    @property
    def recorded(self) -> Transitions:
        if self.transitions is None:
            raise ValueError("these episodes were not recorded")
        return self.transitions


def following(policy: Policy) -> Chooser:
    """Follows a policy as `for_episode` does: PRO-RL samples at each step, and a mixture once an episode."""

    def choose(now: Moment) -> np.ndarray:
        h = 0 if policy.horizon is None else now.h
        if isinstance(policy, StochasticPolicy):
            return sample(policy.distribution(now.columns, h, now.mask), now.per_step)
        if not isinstance(policy, MixturePolicy):
            return policy.choose(now.columns, h, now.mask)
        members, actions = (
            (now.per_episode * len(policy.members)).astype(int),
            policy.spaces.uniform_actions(now.per_step),
        )
        for member in np.unique(members):
            rows = members == member
            actions[rows] = policy.members[member].choose(now.columns[rows], h, _part(now.mask, rows))
        return actions

    return choose


def uniformly(spaces: Spaces) -> Chooser:
    return lambda now: spaces.uniform_actions(now.per_step, now.mask)


def rollout(
    batch: Batch,
    choose: Chooser,
    *,
    episodes: int,
    horizon: int,
    seed: int,
    noise: float = 0.0,
    exploration: float = 0.0,
    dither: float = 0.0,
    persistence: float = 0.0,
    record: bool = True,
) -> Episodes:
    """Runs episodes of at most `horizon` steps. One seed gives every policy the same starts and the same noise.

    `exploration` is part of the policy, so its random action is recorded. `noise` is part of the simulator, so the
    chosen action is recorded and the random one is taken. With chance `persistence`, an exploring action is repeated.
    `dither` is the deviation, in half ranges, of normal noise on continuous actions; `persistence` is its correlation.
    """
    returns, parts = [], []
    for first in range(0, episodes, batch.capacity):
        rng, count = np.random.default_rng([seed, first]), min(batch.capacity, episodes - first)
        chance = _Chance(batch.spaces, count, rng, noise, exploration, dither, persistence)
        totals, rows = _lockstep(batch, choose, chance, horizon, record)
        returns.append(totals)
        parts += [_ordered(batch.spaces, rows)] if record else []
    return Episodes(np.concatenate(returns), Transitions.concatenate(parts) if record else None)


@dataclass
class _Chance:
    """All that is random about acting. It draws for ended episodes too, to keep the others' draws aligned."""

    spaces: Spaces
    count: int
    rng: np.random.Generator
    noise: float
    exploration: float
    dither: float
    persistence: float

    def __post_init__(self) -> None:
        self.seeds, self._per_episode = self.rng.integers(2**31, size=self.count), self.rng.random(self.count)
        self._shape = (self.count, self.spaces.action_size) if self.spaces.continuous else (self.count,)
        self._held, self._holding = np.zeros(self._shape), np.zeros(self.count, bool)
        self._drift: Any = self.rng.standard_normal(self._shape) if self.dither else 0.0

    def act(self, choose: Chooser, *seen: Any, live: np.ndarray, previous: Any) -> tuple[np.ndarray, np.ndarray]:
        """The actions that are recorded, and those that are taken. `seen` is the columns, h and the mask."""
        spaces, mask, draws = self.spaces, seen[2], self.rng.random((6, self.count))
        own, fresh, slipped = self.rng.random((3, *self._shape)) if spaces.continuous else draws[[0, 3, 4]]
        chosen = choose(Moment._make([*seen, live, previous, self._per_episode[live], own[live]]))
        if self.dither:
            step = math.sqrt(1 - self.persistence**2) * self.rng.standard_normal(self._shape)
            self._drift = drift = self.persistence * self._drift + step
            chosen = spaces.from_unit(spaces.to_unit(chosen) + self.dither * drift[live])
        if self.exploration:
            repeated = self._holding & (draws[5] < self.persistence)
            self._held[~repeated], self._holding = fresh[~repeated], repeated | (draws[1] < self.exploration)
            chosen = np.where(self._holding[live], spaces.uniform_actions(self._held[live], mask).T, chosen.T).T
        if not self.noise:
            return chosen, chosen
        return chosen, np.where(draws[2, live] < self.noise, spaces.uniform_actions(slipped[live], mask).T, chosen.T).T


def _lockstep(batch: Batch, choose: Chooser, chance: _Chance, horizon: int, record: bool) -> tuple[np.ndarray, list]:
    live, returns, rows = np.arange(chance.count), np.zeros(chance.count), []
    columns, previous = batch.reset(chance.seeds), None
    _check(batch, columns, np.zeros(0), 0)
    mask = _masks(batch, live, np.zeros(len(live), bool), 0)
    for h in range(horizon):
        chosen, taken = chance.act(choose, columns, h, mask, live=live, previous=previous)
        successors, rewards, terminated, truncated = batch.step(live, taken)
        _check(batch, successors, rewards, h)
        returns[live] += rewards
        truncated = (truncated | (h == horizon - 1)) & ~terminated
        ended = terminated | truncated
        next_mask = _masks(batch, live, ended, h + 1)
        if record:
            steps = np.full(len(live), h)
            rows.append((live, columns, chosen, rewards, successors, terminated, truncated, steps, mask, next_mask))
        going = ~ended
        live, columns, previous, mask = live[going], successors[going], chosen[going], _part(next_mask, going)
        if not len(live):
            break
    return returns, rows


def _ordered(spaces: Spaces, rows: list) -> Transitions:
    """Rows by step as transitions by episode."""
    order = np.argsort(np.concatenate([row[0] for row in rows]), kind="stable")
    fields: Any = (None if field[0] is None else np.concatenate(field)[order] for field in zip(*rows, strict=True))
    _, columns, actions, rewards, successors, terminated, truncated, steps, mask, next_mask = fields
    before, after = spaces.frames(columns), spaces.frames(successors)
    actions = actions.astype(spaces.action.dtype if spaces.continuous else np.int32)
    flags = terminated, truncated, steps, np.ones(len(order), bool)
    return Transitions.of(before, actions, rewards, after, *flags, mask=mask, next_mask=next_mask)


def _part(mask: Mask, rows: np.ndarray) -> Mask:
    return None if mask is None else mask[rows]


def _masks(batch: Batch, live: np.ndarray, ended: np.ndarray, h: int) -> Mask:
    """An episode's last observation may allow nothing. It is then taken to allow everything."""
    if not batch.spaces.masked:
        return None
    mask = batch.masks(live)
    if ((empty := ~mask.any(axis=1)) & ~ended).any():
        raise RunError(f"at step {h}, the simulator's mask allows no action, and yet the episode has not ended")
    return mask | empty[:, None]


def _check(batch: Batch, columns: np.ndarray, rewards: np.ndarray, h: int) -> None:
    try:
        batch.spaces.check(columns)
    except InputError as error:
        raise RunError(f"at step {h}, {error}") from error
    if not np.isfinite(rewards).all():
        raise RunError(f"at step {h}, the reward is NaN or infinite")

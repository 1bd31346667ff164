"""Faults that suit any simulator."""

from collections import deque

import numpy as np

from hytq.files import Arrays
from hytq.simulators.batches import Batch, Outcome
from hytq.simulators.shifts.perturb import Shifted
from hytq.spaces.layout import column_type, leaves

_UNUSED = np.random.default_rng(0)  # for a seat with no noise, where its numbers count for nothing


class Faulty:
    """A batch with a shifted simulator's faults. What befalls an episode depends on its own seed alone.

    - `observation_noise` σ: the policy sees each continuous value plus N(0, σ²), and each discrete one replaced by a
      uniform one with probability σ.
    - `action_delay` d: an action takes effect d steps late. Until then the first one is held.
    - `breakdown` p: with probability p, a step ends the episode, which is paid `fail_reward` for each step left.

    Where the rows are to be `stored`, a blurred byte is rounded to a byte again.
    """

    def __init__(self, batch: Batch, faults: Shifted, horizon: int, fail_reward: float, stored: bool = False) -> None:
        self.spaces, self.capacity = batch.spaces, batch.capacity
        self.simulators = batch.simulators = [faults] * batch.capacity
        self._batch, self._horizon, self._fail_reward = batch, horizon, fail_reward
        parts = [np.full(leaf.shape or 1, column_type(leaf) == np.uint8) for leaf in leaves(self.spaces.observation)]
        self._bytes = np.concatenate(parts, axis=None) if stored else None
        self._sigmas, (self._delays, self._lives, self._h) = np.zeros(self.capacity), np.zeros((3, self.capacity), int)
        self._rngs: dict[int, np.random.Generator] = {}
        self._waiting: dict[int, deque[np.ndarray]] = {}  # the actions that have yet to take effect

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        own = np.arange(len(seeds)) if seats is None else seats
        chosen = [self.simulators[seat] for seat in own.tolist()]
        sigmas, delays, rates = np.array([(x.observation_noise, x.action_delay, x.breakdown) for x in chosen], float).T
        self._sigmas[own], self._delays[own] = sigmas, np.minimum(delays, self._horizon)
        self._lives[own] = self._h[own] = 0  # a life of 0 never ends
        for row in np.flatnonzero(sigmas + rates):
            self._rngs[own[row]] = rng = np.random.default_rng([1, int(seeds[row])])
            self._lives[own[row]] = rng.geometric(rates[row]) if rates[row] else 0
        self._late, self._breaks, self._blurs = self._delays.any(), self._lives.any(), self._sigmas.any()
        return self._seen(self._batch.reset(seeds, seats), own)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        if self._late:
            actions = np.array([self._delayed(*pair) for pair in zip(live.tolist(), actions.copy(), strict=True)])
        columns, rewards, terminated, truncated = self._batch.step(live, actions)
        if self._late or self._breaks:
            self._h[live] += 1
            broken = (self._lives[live] == self._h[live]) & ~(terminated | truncated)
            rewards = rewards + broken * self._fail_reward * (self._horizon - self._h[live])
            terminated = terminated | broken
        return self._seen(columns, live), rewards, terminated, truncated

    def _delayed(self, seat: int, action: np.ndarray) -> np.ndarray:
        if not self._h[seat] or not self._delays[seat]:
            self._waiting[seat] = deque([action] * self._delays[seat])
        self._waiting[seat].append(action)
        return self._waiting[seat].popleft()

    def signals(self, live: np.ndarray) -> Arrays:
        return self._batch.signals(live)

    def successes(self, live: np.ndarray) -> None:
        return None

    def masks(self, live: np.ndarray) -> np.ndarray:
        return self._batch.masks(live)

    def _seen(self, columns: np.ndarray, live: np.ndarray) -> np.ndarray:
        if not self._blurs:
            return columns
        spaces, sigmas = self.spaces, self._sigmas[live, None]
        rngs = [self._rngs[seat] if self._sigmas[seat] else _UNUSED for seat in live.tolist()]
        seen = columns + sigmas * np.array([rng.standard_normal(spaces.num_columns) for rng in rngs])
        if spaces.sizes.any():
            draw, pick = np.stack([rng.random((2, spaces.num_columns)) for rng in rngs], axis=1)
            misread = np.where(draw < sigmas, spaces.starts + np.floor(pick * spaces.sizes), columns)
            seen = np.where(spaces.sizes > 0, misread, seen)
        if self._bytes is not None:
            seen = np.where(self._bytes, np.clip(seen.round(), 0, 255), seen)
        return seen.astype(np.promote_types(columns.dtype, np.float32))

    def close(self) -> None:
        self._batch.close()

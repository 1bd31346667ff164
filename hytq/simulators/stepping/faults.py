"""Faults that suit any simulator."""

from collections.abc import Sequence

import numpy as np

from hytq.simulators.shifts.perturb import Shifted
from hytq.simulators.stepping.batches import Batch, Outcome
from hytq.spaces.layout import column_type, leaves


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
        self.simulators: Sequence[Shifted] = [faults] * batch.capacity  # for the episodes of the next reset
        self._batch, self._horizon, self._fail_reward = batch, horizon, fail_reward
        parts = [np.full(leaf.shape or 1, column_type(leaf) == np.uint8) for leaf in leaves(self.spaces.observation)]
        self._bytes = np.concatenate(parts, axis=None) if stored else None

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        sizes = [(one.observation_noise, one.action_delay, one.breakdown) for one in self.simulators[: len(seeds)]]
        self._sigmas, delays, rates = np.array(sizes, float).T
        self._delays, self._h = np.minimum(delays, self._horizon).astype(int), 0
        self._blurs, self._breaks, self._kept = self._sigmas.any(), rates.any(), self._delays.max() + 1
        if self._blurs or self._breaks:
            self._rngs = [np.random.default_rng([1, seed]) for seed in seeds.tolist()]
            pairs = zip(self._rngs, rates, strict=True)
            self._lives = np.array([rng.geometric(rate) if rate else 0 for rng, rate in pairs])  # 0 never comes
        return self._seen(self._batch.reset(seeds), np.arange(len(seeds)))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        if self._kept > 1:
            if not self._h:
                self._past = np.repeat(actions[None], self._kept, axis=0)
            self._past[self._h % self._kept, live] = actions
            actions = self._past[np.maximum(self._h - self._delays[live], 0) % self._kept, live]
        columns, rewards, terminated, truncated = self._batch.step(live, actions)
        self._h += 1
        if self._breaks:
            broken = (self._lives[live] == self._h) & ~(terminated | truncated)
            rewards, terminated = rewards + broken * self._fail_reward * (self._horizon - self._h), terminated | broken
        return self._seen(columns, live), rewards, terminated, truncated

    def masks(self, live: np.ndarray) -> np.ndarray:
        return self._batch.masks(live)

    def _seen(self, columns: np.ndarray, live: np.ndarray) -> np.ndarray:
        if not self._blurs:
            return columns
        spaces, sigmas, rngs = self.spaces, self._sigmas[live, None], [self._rngs[index] for index in live.tolist()]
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

"""The learner's copy of the data, and the pool of rows that each step h fits on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hytq.config import limits
from hytq.config.ranges import Ranges
from hytq.errors import InputError
from hytq.learner.fitting.store import Store
from hytq.transitions import Transitions


class Drawn(NamedTuple):
    """Rows for one backup. Every field has a first axis over them."""

    columns: Any
    actions: Any
    rewards: Any
    next_columns: Any
    terminated: Any
    next_mask: Any  # None where every action is allowed
    spans: Any = None  # with --lookahead, how many steps each row covers; its reward is their discounted sum
    parameters: Any = None  # in a family, each row's, between −1 and 1; a log's are 0

    def take(self, rows: np.ndarray) -> "Drawn":
        return Drawn._make(None if field is None else field.take(rows, axis=0) for field in self)


@dataclass(frozen=True)
class Source:
    data: Transitions
    rows: np.ndarray  # which of them belong to the pool
    share: float  # of the pool's weight
    odds: np.ndarray | None = None  # of each of `rows`, if they do not count alike
    recency: float = 1.0  # a sampled row's age, as a share of them all, is a uniform number to this power

    def weights(self) -> np.ndarray:
        odds = np.ones(len(self.rows)) if self.odds is None else self.odds
        return odds * (self.share / odds.sum())

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Rows that count alike are all given before any repeats. Others are drawn one from each equal slice."""
        if self.odds is None and self.recency == 1:
            rounds, rest = divmod(size, len(self.rows))
            return np.append(np.tile(self.rows, rounds), self.rows[rng.integers(len(self.rows), size=rest)])
        ages = ((np.arange(size) + rng.random(size)) / size) ** self.recency
        if self.odds is None:
            return self.rows[::-1][(ages * len(self.rows)).astype(int)]
        return self.rows[self._edges.searchsorted(1 - ages, "right")]

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.cumsum(self.weights()[:-1]) / self.share


class Pool:
    """The offline and online rows of one step."""

    def __init__(self, cache: "Cache", sources: list[Source]) -> None:
        self._cache, self._sources = cache, sources

    def __len__(self) -> int:
        return sum(len(source.rows) for source in self._sources)

    def sample(self, count: int, rng: np.random.Generator) -> Drawn:
        """Rows in random order, from each source by its share."""
        sizes = np.diff(np.round(np.cumsum([0, *(source.share for source in self._sources)]) * count)).astype(int)
        chosen = [source.sample(size, rng) for source, size in zip(self._sources, sizes, strict=True)]
        return self._drawn(chosen).take(rng.permutation(count))

    @cached_property
    def distinct(self) -> tuple[Drawn, np.ndarray, np.ndarray]:
        """Each different row once, with its weight and how often it occurs. The weights sum to 1."""
        rows = self._drawn([source.rows for source in self._sources])
        weights = np.concatenate([one.weights() for one in self._sources])
        masks = [] if rows.next_mask is None else [np.packbits(rows.next_mask, axis=1)]
        keys = np.column_stack([*rows[:5], *masks])
        order = np.lexsort(keys.T)
        firsts = np.flatnonzero(np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)])
        return rows.take(order[firsts]), np.add.reduceat(weights[order], firsts), np.diff(firsts, append=len(order))

    def _drawn(self, chosen: list[np.ndarray]) -> Drawn:
        parts = [self._cache.drawn(source.data, rows) for source, rows in zip(self._sources, chosen, strict=True)]
        return Drawn._make(None if field[0] is None else np.concatenate(field) for field in zip(*parts, strict=True))


class Cache:
    """`horizon` is None where one Q serves every step. `offline_share` is None to weigh every row alike.

    `view` turns stored rows into those that are fitted, as --history does. `lookahead` is how many steps an online
    row covers, and their discount. `recency` is that of the online rows' `Source`.
    """

    def __init__(
        self,
        offline: Transitions,
        horizon: int | None,
        share_steps: bool = True,
        offline_share: float | None = None,
        view: Callable[[Transitions], Transitions] = lambda rows: rows,
        lookahead: tuple[int, float] = (1, 1.0),
        ranges: Ranges | None = None,
        recency: float = 1.0,
    ) -> None:
        self._ranges, self.recency = ranges, recency
        self.offline, self.online, self._view = view(offline), offline[:0], view
        self._horizon, self._share_steps, self._offline_share = horizon, share_steps, offline_share
        self._store, self._lookahead = Store(), lookahead
        self._offline_rows, self._online_rows = self._index(offline), self._index(self.online)
        self._pools: dict[int, Pool | None] = {}
        self._odds: np.ndarray | None = None
        self._price: tuple[float, np.ndarray] | None = None

    def price_limits(self, price: float, margins: np.ndarray) -> None:
        """From now on, each row's reward is less what its nearness to the limits costs at this price."""
        self._price, self._pools = (price, margins), {}

    def _rewards(self, data: Transitions, rows: Any) -> np.ndarray:
        if self._price is None:
            return data.rewards[rows]
        return data.rewards[rows] - np.float32(self._price[0]) * limits.cost(
            data.extras["excess"][rows], self._price[1]
        )

    def append(self, batch: Transitions, limit: float = math.inf) -> bool:
        """Returns whether older batches had to go, to keep the online rows within `limit` bytes."""
        dropped = self._store.make_room(batch, limit)
        self.online = self._view(self._store.append(batch))
        self._online_rows, self._pools = self._index(self.online), {}
        if self._odds is not None:
            self._odds = np.append(self._odds, np.ones(len(batch)))[-len(self.online) :]
        return dropped

    def separate_steps(self, horizon: int) -> None:
        """From now on each step has a pool of its own rows."""
        self._horizon, self._share_steps, self._lookahead, self._pools = horizon, False, (1, 1.0), {}
        self.recency = 1.0
        self._offline_rows, self._online_rows = self._index(self.offline), self._index(self.online)

    def weigh(self, odds: np.ndarray) -> None:
        """Makes each online row count by its positive entry. Later rows count 1."""
        self._pools, self._odds = {}, odds

    def pool(self, h: int) -> Pool | None:
        """The rows that step h fits on, or None if there are none."""
        key = h if not self._share_steps else int(self._horizon is not None and h == self._horizon - 1)
        if key not in self._pools:
            offline, online = self._offline_rows[key], self._online_rows[key]
            share = self._offline_share
            if share is None or (0 < share < 1 and not (len(offline) and len(online))):
                share = len(offline) / max(1, len(offline) + len(online))
            odds = None if self._odds is None else self._odds[online]
            sources = [
                Source(self.offline, offline, share),
                Source(self.online, online, 1 - share, odds, self.recency),
            ]
            sources = [source for source in sources if source.share > 0 and len(source.rows)]
            self._pools[key] = Pool(self, sources) if sources else None
        return self._pools[key]

    @property
    def offline_share(self) -> float:
        """The log's share of a batch."""
        given = self._offline_share if len(self.offline) else None
        return len(self.offline) / max(1, len(self.offline) + len(self.online)) if given is None else given

    def whole(self) -> Pool:
        """The rows of one Q for every step."""
        if (pool := self.pool(0)) is None:
            raise InputError("no row has a successor, so there is nothing to learn from")
        return pool

    def _index(self, data: Transitions) -> dict[int, np.ndarray]:
        """Row numbers by pool. A row with no successor serves the last step alone, which is pool 1 if steps share."""
        if self._share_steps or self._horizon is None:
            return {0: np.flatnonzero(data.bootstraps), 1: np.arange(len(data))}
        usable = np.flatnonzero(data.bootstraps | (data.steps == self._horizon - 1))
        ordered = usable[np.argsort(data.steps[usable], kind="stable")]
        edges = np.searchsorted(data.steps[ordered], np.arange(self._horizon + 1))
        return {h: ordered[edges[h] : edges[h + 1]] for h in range(self._horizon)}

    def drawn(self, data: Transitions, rows: np.ndarray) -> Drawn:
        (steps, gamma), masks, last = self._lookahead, data.extras.get("next_mask"), rows
        rewards, spans = self._rewards(data, rows), np.ones(len(rows), np.float32) if steps > 1 else None
        for ahead in range(1, steps if data is self.online else 1):  # a log's later actions are not the policy's
            following = np.minimum(last + 1, len(data) - 1)
            going = data.places[following] == data.places[last] + 1
            if "explored" in data.extras:  # what follows an exploring action is not the policy's value
                going &= ~data.extras["explored"][following]
            last, spans = last + going, spans + going
            rewards = rewards + np.float32(gamma**ahead) * going * self._rewards(data, last)
        before, after = data.columns(data.places[rows]), data.columns(data.places[last] + 1)
        mask = None if masks is None else masks.take(last, axis=0)
        actions, ended = data.actions.take(rows, axis=0), data.terminated[last]
        return Drawn(before, actions, rewards, after, ended, mask, spans, self._parameters(data, rows))

    def _parameters(self, data: Transitions, rows: np.ndarray) -> np.ndarray | None:
        if self._ranges is None:
            return None
        if "parameters" not in data.extras:
            return np.zeros((len(rows), len(self._ranges.names)), np.float32)
        return (2 * self._ranges.unit(data.extras["parameters"][rows]) - 1).astype(np.float32)

    def reward_range(self) -> tuple[float, float]:
        rewards = [self._rewards(data, slice(None)) for data in (self.offline, self.online) if len(data)]
        return min(float(one.min()) for one in rewards), max(float(one.max()) for one in rewards)

    def observations(self) -> np.ndarray:
        """A spread of the observations, to standardise by."""
        parts = [data for data in (self.offline, self.online) if len(data)]
        stride = 1 + sum(map(len, parts)) // min(50_000, 2**22 // parts[0].columns(parts[0].places[:1]).size)
        return np.concatenate([self.drawn(data, np.arange(0, len(data), stride)).columns for data in parts])

    def starts(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Start observations and their masks: the simulator's latest, else the log's."""
        data = self.online if len(self.online) else self.offline
        rows = np.flatnonzero(data.steps == 0)[-4096:]
        return self.drawn(data, rows).columns, data.extras["mask"][rows] if "mask" in data.extras else None

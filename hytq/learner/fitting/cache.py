"""The learner's copy of the data, and the pool of rows that each step h fits on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hytq.transitions import Transitions


@dataclass(frozen=True)
class Source:
    data: Transitions
    rows: np.ndarray  # which of them belong to the pool
    share: float  # of the pool's weight


class Pool:
    """The offline and online rows of one step."""

    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        """Rows in random order, from each source by its share. A source gives all its rows before it repeats any."""
        edges = np.round(np.cumsum([source.share for source in self._sources]) * count).astype(int)
        places = np.split(rng.permutation(count), edges[:-1])
        first = self._sources[0].data
        drawn = {name: np.empty((count, *array.shape[1:]), array.dtype) for name, array in first.arrays().items()}
        for source, place in zip(self._sources, places, strict=True):
            rounds, rest = divmod(len(place), len(source.rows))
            rows = np.concatenate(
                [np.tile(source.rows, rounds), source.rows[rng.integers(len(source.rows), size=rest)]]
            )
            for name, array in drawn.items():
                array[place] = getattr(source.data, name).take(rows, axis=0)
        return Transitions(**drawn)

    @cached_property
    def distinct(self) -> tuple[Transitions, np.ndarray]:
        """Each different row once, with its weight. The weights sum to 1."""
        data = Transitions.concatenate([source.data[source.rows] for source in self._sources])
        weights = np.concatenate([np.full(len(one.rows), one.share / len(one.rows)) for one in self._sources])
        keys = np.column_stack([data.observations, data.next_observations, data.actions, data.rewards, data.terminated])
        order = np.lexsort(keys.T)
        firsts = np.flatnonzero(np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)])
        return data[order[firsts]], np.add.reduceat(weights[order], firsts)


class Cache:
    """`horizon` is None for the discounted problem. `offline_share` is None to weigh every row alike."""

    def __init__(
        self, offline: Transitions, horizon: int | None, share_steps: bool, offline_share: float | None
    ) -> None:
        self.offline = replace(offline, action_probabilities=None)
        self._horizon, self._share_steps, self._offline_share = horizon, share_steps, offline_share
        self._store = self.online = Transitions.empty(offline.observations.shape[1])
        self._offline_rows = self._index(self.offline)
        self._online_rows: dict[int, np.ndarray] | None = None
        self._pools: dict[int, Pool | None] = {}

    def append(self, batch: Transitions) -> None:
        size, needed = len(self.online), len(self.online) + len(batch)
        if needed > len(self._store):
            arrays = self.online.arrays().items()
            self._store = Transitions(
                **{name: np.empty((2 * needed, *old.shape[1:]), old.dtype) for name, old in arrays}
            )
            self._write(0, self.online)
        self._write(size, batch)
        self.online, self._online_rows, self._pools = self._store[:needed], None, {}

    def _write(self, start: int, batch: Transitions) -> None:
        for name, array in self._store.arrays().items():
            array[start : start + len(batch)] = getattr(batch, name)

    def pool(self, h: int) -> Pool | None:
        """The rows that step h fits on, or None if there are none."""
        key = h if not self._share_steps else int(self._horizon is not None and h == self._horizon - 1)
        if key not in self._pools:
            self._online_rows = self._online_rows or self._index(self.online)
            offline, online = self._offline_rows[key], self._online_rows[key]
            share = self._offline_share
            if share is None or (0 < share < 1 and not (len(offline) and len(online))):
                share = len(offline) / max(1, len(offline) + len(online))
            sources = [Source(self.offline, offline, share), Source(self.online, online, 1 - share)]
            sources = [source for source in sources if source.share > 0 and len(source.rows)]
            self._pools[key] = Pool(sources) if sources else None
        return self._pools[key]

    def _index(self, data: Transitions) -> dict[int, np.ndarray]:
        """Row numbers by pool. A row with no successor serves the last step alone, which is pool 1 if steps share."""
        if self._share_steps or self._horizon is None:
            return {0: np.flatnonzero(data.bootstraps), 1: np.arange(len(data))}
        usable = np.flatnonzero(data.bootstraps | (data.steps == self._horizon - 1))
        ordered = usable[np.argsort(data.steps[usable], kind="stable")]
        edges = np.searchsorted(data.steps[ordered], np.arange(self._horizon + 1))
        return {h: ordered[edges[h] : edges[h + 1]] for h in range(self._horizon)}

    def reward_range(self) -> tuple[float, float]:
        rewards = [data.rewards for data in (self.offline, self.online) if len(data)]
        return min(float(one.min()) for one in rewards), max(float(one.max()) for one in rewards)

    def observations(self) -> np.ndarray:
        """A spread of the observations, to standardise by."""
        parts = [data.observations for data in (self.offline, self.online)]
        stride = max(1, sum(map(len, parts)) // 50_000)
        return np.concatenate([part[::stride] for part in parts])

    def starts(self) -> np.ndarray:
        """Start observations: the simulator's latest, else the log's."""
        data = self.online if len(self.online) else self.offline
        return data.observations[np.flatnonzero(data.steps == 0)[-4096:]]

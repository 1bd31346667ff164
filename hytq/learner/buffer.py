"""The replay buffer: the log and the online rows, and the batches that backups draw from them."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hytq.config import limits
from hytq.config.ranges import Ranges
from hytq.errors import InputError
from hytq.learner.storage import LIMIT_COST, WEIGHT, RowStore, Selection
from hytq.policies.memory import Window
from hytq.transitions import Transitions

DROPPED_SHARE = 1 / 8  # of a full buffer's online rows, which go together so that an append seldom moves any
MOST_STARTS = 4096


@dataclass(frozen=True)
class Sampling:
    """Says how batches are drawn. The recency, the lookahead and the last two fields concern only online rows."""

    log_share: float | None = None  # of each batch; by default every row counts alike
    recency: float = 1.0  # above 1, new rows are sampled more often
    lookahead: int = 1  # the n of n-step returns
    limit_price: float = 0.0  # how much reward a unit of `limits.cost` takes away
    imitation: float = 0.0  # from 0 to 1: how far the log's clone is trusted in the sampled states
    without: str | None = None  # the name of a boolean extra field, which marks rows to leave out
    weighted: bool = True  # whether rows count as `ReplayBuffer.set_row_weights` says


class Batch(NamedTuple):
    """Transitions as they are stored. Every field has a first axis over them."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # the discounted sum over the span
    next_observations: np.ndarray  # at the end of the span
    terminated: np.ndarray
    spans: np.ndarray  # how many steps each transition covers
    next_mask: np.ndarray  # [B, actions], or [B, 0] where every action is allowed
    parameters: np.ndarray  # [B, P]: the family's, between −1 and 1. A log's are 0

    def take(self, rows: np.ndarray) -> "Batch":
        return Batch._make(field.take(rows, axis=0) for field in self)

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        return cls._make(np.concatenate(parts) for parts in zip(*batches, strict=True))


@dataclass(frozen=True, eq=False)
class Distinct:
    """All that could be sampled, with equal transitions merged."""

    batch: Batch
    weights: np.ndarray  # which sum to 1
    counts: np.ndarray


class ReplayBuffer:
    """Appending and sampling cost nothing that grows with the number of rows, but for a binary search.

    `with_sampling` and `at_step` return views, which share the rows. `window` widens observations by their history,
    `family` gives the ranges of the rows' parameters, and `limit_margins` are those of `limits.cost`.
    """

    def __init__(
        self,
        log: Transitions,
        window: Window | None = None,
        family: Ranges | None = None,
        limit_margins: Sequence[float] = (),
    ) -> None:
        self.sampling = Sampling()
        self._selection = Selection()
        self._window = window
        self._family = family
        self._limit_margins = np.array(limit_margins, np.float32)
        self._extremes = {"low": math.inf, "high": -math.inf, "cost": 0.0}
        self._distinct: dict[tuple[Sampling, Selection], Distinct] = {}
        self._log = RowStore(self._admitted(log))
        self._online = RowStore(log[:0])

    def with_sampling(self, sampling: Sampling) -> "ReplayBuffer":
        view = copy.copy(self)
        view.sampling = sampling
        return view

    def at_step(self, step: int | None, final: bool) -> "ReplayBuffer":
        """Returns a view of one step's rows, or of every step's. A row with no successor serves only a `final` step."""
        view = copy.copy(self)
        view._selection = Selection(step, final)
        return view

    @property
    def log(self) -> Transitions:
        return self._widened(self._log)

    @property
    def online(self) -> Transitions:
        return self._widened(self._online)

    @property
    def dropped(self) -> int:
        """How many online rows have gone to make room."""
        return self._online.dropped

    def __len__(self) -> int:
        """Returns how many rows can be sampled."""
        return sum(len(store.index(selection)) for store, selection, _ in self._sources())

    def require_rows(self) -> None:
        if not len(self):
            raise InputError("no row has a successor, so there is nothing to learn from")

    @property
    def log_share(self) -> float:
        """The log's share of a batch."""
        return sum(share for store, _, share in self._sources() if store is self._log)

    def reward_range(self) -> tuple[float, float]:
        """Returns bounds on every reward so far, after the limits' price."""
        extremes = self._extremes
        return extremes["low"] - self.sampling.limit_price * extremes["cost"], extremes["high"]

    def append(self, rows: Transitions, capacity: float = math.inf) -> bool:
        """Adds online rows. Returns whether the oldest had to go, to keep within `capacity` rows.

        Which rows are kept depends on how many have come, and not on how they were cut into appends.
        """
        online = self._online
        online.append(self._admitted(rows))
        self._distinct.clear()
        if len(online.rows) <= max(1, capacity):
            return False
        block = math.ceil(DROPPED_SHARE * capacity)
        excess = online.dropped + len(online.rows) - max(1, int(capacity))
        online.drop(block * math.ceil(excess / block) - online.dropped)
        return True

    def set_row_weights(self, weights: np.ndarray) -> None:
        """Makes each online row count by its entry. Later rows count 1."""
        self._online.replace(self._online.rows.with_extras(**{WEIGHT: weights}))
        self._distinct.clear()

    def sample(self, count: int, gamma: float, rng: np.random.Generator) -> Batch:
        """Returns transitions in random order, from the log and the online rows by their shares."""
        sources = self._sources()
        ends = np.round(count * np.cumsum([share for _, _, share in sources])).astype(int)
        batches = []
        for (store, selection, _), size in zip(sources, np.diff(ends, prepend=0), strict=True):
            recency = self.sampling.recency if store is self._online else 1.0
            batches.append(self._batch(store, store.index(selection).sample(size, recency, rng), gamma))
        return Batch.concatenate(batches).take(rng.permutation(count))

    def distinct(self) -> Distinct:
        """Returns the whole of the data, for a table. It is the same object until the rows change."""
        key = self.sampling, self._selection
        if key not in self._distinct:
            batches = []
            weights = []
            counts = []
            for store, selection, share in self._sources():
                numbers, shares, repeats = store.distinct(selection)
                batches.append(self._batch(store, numbers, 1.0))
                weights.append(share * shares)
                counts.append(repeats)
            self._distinct[key] = Distinct(Batch.concatenate(batches), np.concatenate(weights), np.concatenate(counts))
        return self._distinct[key]

    def spread_of_observations(self) -> np.ndarray:
        """Returns evenly spaced observations, enough to standardise by."""
        parts = [rows for rows in (self.log, self.online) if len(rows)]
        width = parts[0].columns(parts[0].places[:1]).size
        stride = 1 + sum(map(len, parts)) // min(50_000, 2**22 // width)
        return np.concatenate([rows.columns(rows.places[::stride]) for rows in parts])

    def starts(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the first observations of the newest online episodes, or else of the log's, and their masks."""
        store = self._online if len(self._online.rows) else self._log
        numbers = store.index(Selection(step=0, final=True)).newest(MOST_STARTS)
        rows = self._widened(store)
        masks = rows.extras["mask"][numbers] if "mask" in rows.extras else None
        return rows.columns(rows.places[numbers]), masks

    def _admitted(self, rows: Transitions) -> Transitions:
        """Notes the rows' extremes, and returns them with their cost under the limits."""
        extremes = self._extremes
        extremes["low"] = float(rows.rewards.min(initial=extremes["low"]))
        extremes["high"] = float(rows.rewards.max(initial=extremes["high"]))
        if not (len(self._limit_margins) and "excess" in rows.extras):
            return rows
        costs = limits.cost(rows.extras["excess"], self._limit_margins)
        extremes["cost"] = float(costs.max(initial=extremes["cost"]))
        return rows.with_extras(**{LIMIT_COST: costs})

    def _widened(self, store: RowStore) -> Transitions:
        return self._window.rows(store.rows) if self._window else store.rows

    def _sources(self) -> list[tuple[RowStore, Selection, float]]:
        """Returns each store that has a part in a batch, with its selection and its share."""
        of_online = self._selection._replace(without=self.sampling.without, weighted=self.sampling.weighted)
        logged = len(self._log.index(self._selection))
        online = len(self._online.index(of_online))
        share = self.sampling.log_share
        if share is None or (0 < share < 1 and not (logged and online)):
            share = logged / max(1, logged + online)
        sources = []
        if logged and share > 0:
            sources.append((self._log, self._selection, share))
        if online and share < 1:
            sources.append((self._online, of_online, 1 - share))
        return sources

    def _batch(self, store: RowStore, first: np.ndarray, gamma: float) -> Batch:
        """Returns the transitions that start at these rows.

        An online one spans up to `lookahead` steps. It stops before an exploring action, since what follows that is
        not the policy's value. A log's spans one step, for the same reason.
        """
        rows = self._widened(store)
        rewards = self._rewards(rows, first)
        last = first
        for ahead in range(1, self.sampling.lookahead if store is self._online else 1):
            following = np.minimum(last + 1, len(rows) - 1)
            continues = rows.places[following] == rows.places[last] + 1
            if "explored" in rows.extras:
                continues &= ~rows.extras["explored"][following]
            last = last + continues
            rewards = rewards + np.float32(gamma**ahead) * continues * self._rewards(rows, last)
        masks = rows.extras.get("next_mask", np.zeros((len(rows), 0), bool))
        return Batch(
            observations=rows.columns(rows.places[first]),
            actions=rows.actions.take(first, axis=0),
            rewards=rewards,
            next_observations=rows.columns(rows.places[last] + 1),
            terminated=rows.terminated[last],
            spans=1 + last - first,
            next_mask=masks.take(last, axis=0),
            parameters=self._parameters(rows, first),
        )

    def _rewards(self, rows: Transitions, numbers: np.ndarray) -> np.ndarray:
        if LIMIT_COST not in rows.extras:
            return rows.rewards[numbers]
        return rows.rewards[numbers] - np.float32(self.sampling.limit_price) * rows.extras[LIMIT_COST][numbers]

    def _parameters(self, rows: Transitions, numbers: np.ndarray) -> np.ndarray:
        if self._family and "parameters" in rows.extras:
            return (2 * self._family.unit(rows.extras["parameters"][numbers]) - 1).astype(np.float32)
        return np.zeros((len(numbers), len(self._family.names) if self._family else 0), np.float32)

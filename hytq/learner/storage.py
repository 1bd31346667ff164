"""Rows in arrays that grow, with indexes that are extended as rows arrive and never rebuilt by an append."""

import threading
from typing import NamedTuple

import numpy as np

from hytq.transitions import Transitions

WEIGHT = "weight"  # the extra field by which rows are sampled, where they do not count alike
LIMIT_COST = "limit_cost"  # the extra field that holds what a row's nearness to the limits costs, at a price of 1


class GrowingArray:
    """An array whose room doubles when it is full. Earlier views of its values never change."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._room = values

    def extend(self, added: np.ndarray) -> None:
        start = len(self.values)
        end = start + len(added)
        if end > len(self._room):
            self._room = np.empty((2 * end, *added.shape[1:]), self.values.dtype)
            self._room[:start] = self.values
        self._room[start:end] = added
        self.values = self._room[:end]


class Selection(NamedTuple):
    """Which rows an index holds."""

    step: int | None = None  # only the rows of this step
    final: bool = False  # rows with no successor too, which can serve an episode's last step
    without: str | None = None  # no row whose extra field of this name is true
    weighted: bool = False

    def weights(self, rows: Transitions, start: int) -> np.ndarray:
        """Returns the weight of each row from `start` on, which is 0 for a row that is left out."""
        kept = rows.bootstraps[start:] | self.final
        if self.step is not None:
            kept &= rows.steps[start:] == self.step
        if self.without in rows.extras:
            kept &= ~rows.extras[self.without][start:]
        if self.weighted and WEIGHT in rows.extras:
            return kept * rows.extras[WEIGHT][start:]
        return kept


class Index:
    """The numbers of the selected rows, oldest first, and the running sum of their weights."""

    def __init__(self) -> None:
        self.seen = 0  # how many of the store's rows it has looked at
        self._is_even = True  # whether every weight is 1
        self._numbers = GrowingArray(np.zeros(0, np.int64))
        self._sums = GrowingArray(np.zeros(1))
        self._distinct = np.zeros(0, np.int64)
        self._distinct_weights = np.zeros(0)
        self._distinct_counts = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._numbers.values)

    def extend(self, weights: np.ndarray) -> None:
        selected = np.flatnonzero(weights)
        self._numbers.extend(self.seen + selected)
        # The sum goes on from its last value, so its rounding does not depend on how the rows were cut into appends.
        self._sums.extend(np.cumsum(np.append(self._sums.values[-1], weights[selected]))[1:])
        self.seen += len(weights)
        self._is_even &= weights.dtype == bool

    def newest(self, count: int) -> np.ndarray:
        return self._numbers.values[-count:]

    def sample(self, count: int, recency: float, rng: np.random.Generator) -> np.ndarray:
        """Returns row numbers, one from each of `count` equally likely strata.

        A row's age, as a share of all the weight, is a uniform number to the power `recency`. At 3, half of the sample
        comes from the newest eighth of the rows.
        """
        ages = ((np.arange(count) + rng.random(count)) / count) ** recency
        sums = self._sums.values
        marks = (1 - ages) * sums[-1]
        places = marks.astype(int) if self._is_even else sums[1:-1].searchsorted(marks, "right")
        return self._numbers.values.take(places, mode="clip")

    def distinct(self, rows: Transitions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the number of one row of each different kind, the kind's share of the weight, and its count."""
        merged = self._distinct_counts.sum()
        numbers = np.append(self._distinct, self._numbers.values[merged:])
        weights = np.append(self._distinct_weights, np.diff(self._sums.values[merged:]))
        counts = np.append(self._distinct_counts, np.ones(len(self) - merged, np.int64))
        places = rows.places[numbers]
        fields = [rows.actions, rows.rewards, rows.terminated]
        fields += [rows.extras[name] for name in ("next_mask", LIMIT_COST) if name in rows.extras]
        keys = np.column_stack([rows.columns(places), rows.columns(places + 1), *(field[numbers] for field in fields)])
        order = np.lexsort(keys.T)
        firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)))
        self._distinct = numbers[order[firsts]]
        self._distinct_weights = np.add.reduceat(weights[order], firsts)
        self._distinct_counts = np.add.reduceat(counts[order], firsts)
        return self._distinct, self._distinct_weights / self._sums.values[-1], self._distinct_counts


class RowStore:
    """The log's rows, or the online ones. Several threads may read it at once, while none adds to it."""

    def __init__(self, rows: Transitions) -> None:
        self.dropped = 0  # rows
        self._indexing = threading.Lock()
        self.replace(rows)

    def replace(self, rows: Transitions) -> None:
        self.rows = rows
        self._arrays = {name: GrowingArray(array) for name, array in rows.arrays().items()}
        self._indexes: dict[Selection, Index] = {}

    def append(self, rows: Transitions) -> None:
        """Adds rows at the end. An extra field that some rows lack is 0 for them, and a weight is 1."""
        if not len(self.rows):
            self.replace(rows)
            return
        added = rows.arrays() | {"places": rows.places + len(self.rows.frames)}
        for name in added.keys() - self._arrays.keys():
            self._arrays[name] = GrowingArray(_filler(name, added[name], len(self.rows)))
        for name, array in self._arrays.items():
            array.extend(added[name] if name in added else _filler(name, array.values, len(rows)))
        self.rows = Transitions.from_arrays({name: array.values for name, array in self._arrays.items()})

    def drop(self, count: int) -> None:
        """Drops the oldest rows. Their memory is freed by the next append."""
        first_frame = self.rows.places[count]
        kept = {name: array[count:] for name, array in self.rows.fields().items()}
        kept["places"] = kept["places"] - first_frame
        self.replace(Transitions.from_arrays(kept | {"frames": self.rows.frames[first_frame:]}))
        self.dropped += count

    def index(self, selection: Selection) -> Index:
        with self._indexing:
            index = self._indexes.setdefault(selection, Index())
            if index.seen < len(self.rows):
                index.extend(selection.weights(self.rows, index.seen))
            return index

    def distinct(self, selection: Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index = self.index(selection)
        with self._indexing:
            return index.distinct(self.rows)


def _filler(name: str, like: np.ndarray, count: int) -> np.ndarray:
    return np.full((count, *like.shape[1:]), name == WEIGHT, like.dtype)

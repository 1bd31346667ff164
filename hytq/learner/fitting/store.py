"""The online rows in memory: batches end to end, in arrays that grow."""

from collections import deque

import numpy as np

from hytq.files import Arrays
from hytq.transitions import Transitions


class Store:
    def __init__(self) -> None:
        self._arrays: Arrays = {}
        self._batches: deque[np.ndarray] = deque()  # of each: its frames, rows and bytes
        self._used = np.zeros(3, np.int64)

    def make_room(self, batch: Transitions, limit: float) -> bool:
        """Drops the oldest batches until this one fits within `limit` bytes. Returns whether any went."""
        gone = np.zeros(3, np.int64)
        while self._batches and self._used[2] - gone[2] + _sizes(batch)[2] > limit:
            gone += self._batches.popleft()
        if gone.any():
            for name, array in self._arrays.items():
                start, end = (int(sizes[int(name != "frames")]) for sizes in (gone, self._used))
                for first in range(start, end, start):  # in pieces that do not overlap, which NumPy would copy
                    piece = array[first : min(end, first + start)]
                    array[first - start : first - start + len(piece)] = piece
            self._used -= gone
            self._arrays["places"][: self._used[1]] -= gone[0]
        return bool(gone.any())

    def append(self, batch: Transitions) -> Transitions:
        """Returns all the rows."""
        whole = {}
        for name, added in (batch.arrays() | {"places": batch.places + self._used[0]}).items():
            size = int(self._used[int(name != "frames")])
            if size + len(added) > len(old := self._arrays.setdefault(name, added[:0])):
                self._arrays[name] = np.empty((2 * (size + len(added)), *added.shape[1:]), added.dtype)
                self._arrays[name][:size] = old[:size]
            self._arrays[name][size : size + len(added)] = added
            whole[name] = self._arrays[name][: size + len(added)]
        self._batches.append(_sizes(batch))
        self._used += self._batches[-1]
        return Transitions.from_arrays(whole)


def _sizes(batch: Transitions) -> np.ndarray:
    return np.array([len(batch.frames), len(batch), sum(array.nbytes for array in batch.arrays().values())])

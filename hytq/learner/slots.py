"""The functions that a backward pass stores, and which of them serves each step.

Where steps share data, neighbours far from the horizon fit nearly the same function, each with its own noise. Their
mean is steadier than any one of them, and far smaller to store.
"""

import numpy as np

from hytq.files import Arrays

BLOCK_SHARE = 0.15  # of the steps left: how many neighbouring steps' networks are averaged
UNBLOCKED = 32  # steps next to the horizon, where Q changes too quickly with h for that


class Slots:
    def __init__(self, horizon: int, blocks: bool) -> None:
        self._sizes = list[int]()
        while (left := horizon - sum(self._sizes)) > 0:
            self._sizes.append(int(BLOCK_SHARE * left) if blocks and left > UNBLOCKED else 1)
        self.of_step = np.repeat(np.arange(len(self._sizes)), self._sizes)
        self.means: Arrays = {}  # [slots, size], by role

    def add(self, h: int, vectors: Arrays) -> None:
        for role, vector in vectors.items():
            if role not in self.means:
                self.means[role] = np.zeros((len(self._sizes), len(vector)), vector.dtype)
            self.means[role][self.of_step[h]] += vector / self._sizes[self.of_step[h]]

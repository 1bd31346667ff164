"""Keeping the numbers in `info` for each step of each episode of a batch."""

import numpy as np

from hytq.simulators.stepping.batches import Batch
from hytq.simulators.stepping.info import Info
from hytq.simulators.stepping.separate import Outcome


class Watched:
    """A batch that remembers what each step's `info` held: every number, or those in `names`."""

    def __init__(self, batch: Batch, names: tuple[str, ...] | None = None) -> None:
        self.spaces, self.capacity = batch.spaces, batch.capacity
        self._batch, self._names = batch, names
        self._steps: list[tuple[np.ndarray, Info]] = []  # the episodes' numbers, and their info
        self._first = self._started = 0

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._first, self._started = self._started, self._started + len(seeds)
        return self._batch.reset(seeds)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        outcome, info = self._batch.step(live, actions), self._batch.info(live)
        kept = info if self._names is None else {name: info[name] for name in self._names if name in info}
        self._steps.append((self._first + live, kept))
        return outcome

    def taken(self) -> tuple[np.ndarray, Info]:
        """For each step since the last call, its episode's number and its info, in the order of recorded transitions.

        A name that no step gave is left out.
        """
        steps, self._steps = self._steps, []
        if not steps:
            return np.zeros(0, int), {}
        episodes = np.concatenate([live for live, _ in steps])
        order, found = np.argsort(episodes, kind="stable"), {}
        for name in dict.fromkeys(name for _, info in steps for name in info):
            parts = [info[name] if name in info else np.full(len(live), np.nan) for live, info in steps]
            found[name] = np.concatenate(parts)[order]
        return episodes[order] - episodes.min(), found

    def masks(self, live: np.ndarray) -> np.ndarray:
        return self._batch.masks(live)

    def info(self, live: np.ndarray) -> Info:
        return self._batch.info(live)

    def close(self) -> None:
        self._batch.close()

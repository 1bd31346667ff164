"""Several episodes of a simulator in lockstep, in stored columns and stored actions."""

from contextlib import ExitStack, closing
from typing import Any, Protocol

import numpy as np

from hytq.files import Arrays
from hytq.simulators.forms.vectors import split_infos
from hytq.simulators.make import Simulator, no_exit
from hytq.simulators.probes import copies_of
from hytq.simulators.separate import SUCCESS, Outcome, SeparateBatch, SignOfLife, flag, signals_in, successes_in
from hytq.spaces import Spaces


class Batch(Protocol):
    spaces: Spaces
    capacity: int  # the most episodes to run at once
    simulators: list[Any]  # by slot, for its next reset

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None, /) -> np.ndarray:
        """Starts an episode a seed, by default in the first slots, and returns their columns."""

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        """Steps the episodes in the slots `live`, and returns a row for each."""

    def masks(self, live: np.ndarray) -> np.ndarray:
        """Returns the actions that those episodes now allow. It is called only if the spaces are `masked`."""

    def signals(self, live: np.ndarray) -> Arrays:
        """Returns the numbers in the `info` of their last step or reset, by name. NaN where one has none."""

    def successes(self, live: np.ndarray) -> np.ndarray | None:
        """Returns 1 or 0 where that `info` tells of success, and NaN elsewhere; or None if none tells."""

    def close(self) -> None: ...


class BatchWrapper:
    """Passes on all but `reset` and `step`, which a subclass supplies."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.spaces = batch.spaces
        self.capacity = batch.capacity
        self.simulators = batch.simulators
        self.masks = batch.masks
        self.signals = batch.signals
        self.successes = batch.successes
        self.close = batch.close


class VectorBatch:
    """A simulator's own vector form. Its episodes start together, and what it does after one's end is ignored."""

    capacity = 4096

    def __init__(self, simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife) -> None:
        self.spaces = spaces
        self.simulators = [simulator] * self.capacity
        self._horizon = horizon
        self._pulse = pulse
        self._opened = ExitStack()

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        self.close()
        self._count = len(seeds)
        self._env = self._opened.enter_context(closing(self.simulators[0].make_vector(len(seeds), self._horizon)))
        observations, self._infos = self._env.reset(seed=int(seeds[0]))
        return self.spaces.columns(observations)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        every = np.repeat(actions[:1], self._count, axis=0)
        every[live] = actions
        observations, rewards, terminated, truncated, self._infos = self._env.step(self.spaces.simulator_actions(every))
        self._pulse()
        ends = _flags("terminated", terminated[live]), _flags("truncated", truncated[live])
        return self.spaces.columns(observations)[live], rewards[live], *ends

    def masks(self, live: np.ndarray) -> np.ndarray:
        raise NotImplementedError("a masked simulator is stepped in separate copies")

    def signals(self, live: np.ndarray) -> Arrays:
        return signals_in(self._infos_of(live)) if self._infos else {}

    def successes(self, live: np.ndarray) -> np.ndarray | None:
        if isinstance(self._infos, dict) and self._infos.keys().isdisjoint(SUCCESS):
            return None
        return successes_in(self._infos_of(live))

    def _infos_of(self, live: np.ndarray) -> list[dict]:
        infos = split_infos(self._infos, self._count)
        return [infos[slot] for slot in live.tolist()]

    def close(self) -> None:
        with no_exit():
            self._opened.close()


def _flags(name: str, values: np.ndarray) -> np.ndarray:
    return values if values.dtype == bool else np.array([flag(name, value) for value in values.tolist()])


def open_batch(simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife = lambda: None) -> Batch:
    """Returns the simulator's vector form, or else as many copies as fit and are safe."""
    if not spaces.masked and simulator.vectorised:
        return VectorBatch(simulator, spaces, horizon, pulse)
    return open_slots(simulator, spaces, horizon, pulse, copies_of(simulator, spaces, horizon, pulse).count)


def open_slots(simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife, copies: int) -> Batch:
    """Returns a batch in which each slot can have its own settings, and start anew by itself."""
    if plant := simulator.plant:
        from hytq.plants.batch import PlantBatch, array_capacity

        count = copies if plant.native else array_capacity(plant, horizon)
        return PlantBatch(plant, simulator, spaces, horizon, pulse, count)
    return SeparateBatch(simulator, spaces, horizon, pulse, copies)

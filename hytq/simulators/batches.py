"""Several episodes of a simulator in lockstep, in stored columns and stored actions."""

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
    simulators: list[Any]  # by seat, for its next reset

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        """Starts an episode a seed, by default in the first seats, and returns their columns."""

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        """Steps the episodes in the seats `live`, and returns a row for each."""

    def masks(self, live: np.ndarray) -> np.ndarray:
        """The actions that those episodes now allow. It is called only if the spaces are `masked`."""

    def signals(self, live: np.ndarray) -> Arrays:
        """The numbers in the `info` of their last step or reset, by name. NaN where one has none."""

    def successes(self, live: np.ndarray) -> np.ndarray | None:
        """Whether that `info` tells of success, as 1 or 0, and NaN where it does not say. None if none says."""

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
        self.spaces, self._simulator, self._horizon, self._pulse = spaces, simulator, horizon, pulse
        self.simulators: list[Any] = [simulator] * self.capacity
        self._open: list[Any] = []

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        self.close()
        self._count = len(seeds)
        self._open.append(self._simulator.make_vector(len(seeds), self._horizon))
        observations, self._infos = self._open[0].reset(seed=int(seeds[0]))
        return self.spaces.columns(observations)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        (env,) = self._open
        every = np.repeat(actions[:1], self._count, axis=0)
        every[live] = actions
        observations, rewards, terminated, truncated, self._infos = env.step(self.spaces.simulator_actions(every))
        self._pulse()
        ends = _flags("terminated", terminated[live]), _flags("truncated", truncated[live])
        return self.spaces.columns(observations)[live], rewards[live], *ends

    def masks(self, live: np.ndarray) -> np.ndarray:
        raise NotImplementedError("a masked simulator is stepped in separate copies")

    def signals(self, live: np.ndarray) -> Arrays:
        infos = split_infos(self._infos, self._count)
        return signals_in([infos[seat] for seat in live.tolist()])

    def successes(self, live: np.ndarray) -> np.ndarray | None:
        if isinstance(self._infos, dict) and self._infos.keys().isdisjoint(SUCCESS):
            return None
        infos = split_infos(self._infos, self._count)
        return successes_in([infos[slot] for slot in live.tolist()])

    def close(self) -> None:
        with no_exit():
            while self._open:
                self._open.pop().close()


def _flags(name: str, values: np.ndarray) -> np.ndarray:
    return values if values.dtype == bool else np.array([flag(name, value) for value in values.tolist()])


def open_batch(simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife = lambda: None) -> Batch:
    """Its vector form, or as many copies as fit and are safe. `probes.copies_of` has what the user should be told."""
    if not spaces.masked and simulator.vectorised:
        return VectorBatch(simulator, spaces, horizon, pulse)
    return open_seats(simulator, spaces, horizon, pulse, copies_of(simulator, spaces, horizon, pulse).count)


def open_seats(simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife, copies: int) -> Batch:
    """A batch in which each seat can have its own settings, and start anew by itself."""
    if plant := simulator.plant:
        from hytq.plants.batch import PlantBatch, array_capacity

        count = copies if plant.native else array_capacity(plant, horizon)
        return PlantBatch(plant, simulator, spaces, horizon, pulse, count)
    return SeparateBatch(simulator, spaces, horizon, pulse, copies)

"""Several episodes of a simulator in lockstep, in stored columns and stored actions."""

from typing import Protocol

import gymnasium
import numpy as np

from hytq.simulators.make import Simulator, no_exit
from hytq.simulators.probes import copies_of
from hytq.simulators.stepping.separate import Outcome, SeparateBatch, SignOfLife, flag
from hytq.spaces import Spaces


class Batch(Protocol):
    spaces: Spaces
    capacity: int  # the most episodes to run at once

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        """Starts an episode a seed, and returns their columns."""

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        """Steps the episodes numbered in `live`, and returns a row for each."""

    def masks(self, live: np.ndarray) -> np.ndarray:
        """The actions that those episodes now allow. It is called only if the spaces are `masked`."""

    def close(self) -> None: ...


class VectorBatch:
    """A simulator's own vector form. What it does after an episode's end is ignored."""

    capacity = 4096

    def __init__(self, simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife) -> None:
        self.spaces, self._simulator, self._horizon, self._pulse = spaces, simulator, horizon, pulse
        self._open: list[gymnasium.vector.VectorEnv] = []

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self.close()
        self._open.append(self._simulator.make_vector(len(seeds), self._horizon))
        observations, _ = self._open[0].reset(seed=int(seeds[0]))
        return self.spaces.columns(observations)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        (env,) = self._open
        every = np.repeat(actions[:1], env.num_envs, axis=0)
        every[live] = actions
        observations, rewards, terminated, truncated, _ = env.step(self.spaces.simulator_actions(every))
        self._pulse()
        ends = _flags("terminated", terminated[live]), _flags("truncated", truncated[live])
        return self.spaces.columns(observations)[live], rewards[live], *ends

    def masks(self, live: np.ndarray) -> np.ndarray:
        raise NotImplementedError("a masked simulator is stepped in separate copies")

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
    return SeparateBatch(simulator, spaces, horizon, pulse, copies_of(simulator, spaces, horizon, pulse).count)

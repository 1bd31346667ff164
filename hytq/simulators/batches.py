"""Several episodes of a simulator in lockstep, in stored columns and stored actions."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium
import numpy as np

from hytq.errors import RunError
from hytq.simulators.make import Simulator, offered_mask
from hytq.spaces import Spaces

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # next columns, rewards, terminated, truncated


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


class SeparateBatch:
    """An instance an episode. Unlike Gymnasium's SyncVectorEnv, it spends nothing on episodes that have ended."""

    capacity = 64

    def __init__(self, make: Callable[[], gymnasium.Env], spaces: Spaces, pulse: Callable[[], None]) -> None:
        self.spaces, self._make, self._pulse = spaces, make, pulse
        self._envs: list[gymnasium.Env] = []
        self._infos: dict[int, Any] = {}
        self._scalar = isinstance(spaces.action, gymnasium.spaces.Discrete)

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        rows = []
        for index, seed in enumerate(seeds):
            if index == len(self._envs):
                self._envs.append(self._make())
            observation, self._infos[index] = self._envs[index].reset(seed=int(seed))
            rows.append(self.spaces.columns([observation]))
            self._pulse()
        return np.concatenate(rows)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        rows, own = [], self.spaces.simulator_actions(actions).copy()
        rewards, terminated, truncated = np.empty(len(live)), np.empty(len(live), bool), np.empty(len(live), bool)
        for row, index in enumerate(live.tolist()):
            result = self._envs[index].step(int(own[row]) if self._scalar else own[row, ...])
            if len(result) != 5:
                raise RunError(
                    f"step returned {len(result)} values, as in the old `gym`; Gymnasium's returns "
                    "(observation, reward, terminated, truncated, info)"
                )
            rows.append(self.spaces.columns([result[0]]))  # copied now: the simulator may reuse its buffer
            rewards[row], terminated[row], truncated[row], self._infos[index] = result[1:]
            self._pulse()
        return np.concatenate(rows), rewards, terminated, truncated

    def masks(self, live: np.ndarray) -> np.ndarray:
        masks = [offered_mask(self._envs[index], self._infos[index]) for index in live.tolist()]
        if any(mask is None for mask in masks):
            raise RunError('a step gave no info["action_mask"], which --action-mask needs at every step')
        return self.spaces.mask(masks)

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


class VectorBatch:
    """A simulator's own vector form. What it does after an episode's end is ignored."""

    capacity = 4096

    def __init__(
        self, make: Callable[[int], gymnasium.vector.VectorEnv], spaces: Spaces, pulse: Callable[[], None]
    ) -> None:
        self.spaces, self._make, self._pulse = spaces, make, pulse
        self._open: list[gymnasium.vector.VectorEnv] = []

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self.close()
        self._open.append(self._make(len(seeds)))
        return self.spaces.columns(self._open[0].reset(seed=int(seeds[0]))[0])

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        (env,) = self._open
        every = np.repeat(actions[:1], env.num_envs, axis=0)
        every[live] = actions
        observations, rewards, terminated, truncated, _ = env.step(self.spaces.simulator_actions(every))
        self._pulse()
        return self.spaces.columns(observations)[live], rewards[live], terminated[live], truncated[live]

    def masks(self, live: np.ndarray) -> np.ndarray:
        raise NotImplementedError("a masked simulator is never `vectorised`")

    def close(self) -> None:
        while self._open:
            self._open.pop().close()


def open_batch(simulator: Simulator, spaces: Spaces, horizon: int, pulse: Callable[[], None] = lambda: None) -> Batch:
    """`pulse` is called after each call to the simulator, as a sign of life."""
    if simulator.vectorised:
        return VectorBatch(lambda count: simulator.make_vector(count, horizon), spaces, pulse)
    return SeparateBatch(lambda: simulator.make(horizon), spaces, pulse)

"""Episodes side by side, on an instance each."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from hytq.errors import RunError
from hytq.simulators.make import Simulator, no_exit, offered_mask
from hytq.spaces import Spaces

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # next columns, rewards, terminated, truncated
SignOfLife = Callable[[], None]  # called after each call to the simulator, as a sign of life


class SeparateBatch:
    """Unlike Gymnasium's SyncVectorEnv, it spends nothing on episodes that have ended, and resets none by itself."""

    def __init__(
        self, simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife, capacity: int = 1
    ) -> None:
        self.spaces, self.capacity, self.horizon, self._pulse = spaces, capacity, horizon, pulse
        self.simulators: Sequence[Simulator] = [simulator] * capacity  # for the episodes of the next reset
        self.envs: list[gymnasium.Env] = []
        self._built: dict[int, Simulator] = {}
        self._infos: dict[int, Any] = {}
        self._scalar = isinstance(spaces.action, gymnasium.spaces.Discrete)

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        rows = []
        for index, (seed, simulator) in enumerate(zip(seeds, self.simulators, strict=False)):
            if index == len(self.envs):
                self.envs.append(simulator.make(self.horizon))
            elif simulator is not self._built[index]:
                self.envs[index] = simulator.remade(self.envs[index], self.horizon)
            self._built[index] = simulator
            observation, self._infos[index] = self.envs[index].reset(seed=int(seed))
            rows.append(self.spaces.columns([observation]))
            self._pulse()
        return np.concatenate(rows)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        rows, own = [], self.spaces.simulator_actions(actions).copy()
        rewards, terminated, truncated = np.empty(len(live)), np.zeros(len(live), bool), np.zeros(len(live), bool)
        for row, index in enumerate(live.tolist()):
            result = self.envs[index].step(int(own[row]) if self._scalar else own[row, ...])
            if len(result) != 5:
                raise RunError(
                    f"step returned {len(result)} values, as in the old `gym`; Gymnasium's returns "
                    "(observation, reward, terminated, truncated, info)"
                )
            observation, rewards[row], ends, cut, self._infos[index] = result
            rows.append(self.spaces.columns([observation]))  # copied now: the simulator may reuse its buffer
            if ends is not False or cut is not False:
                terminated[row], truncated[row] = flag("terminated", ends), flag("truncated", cut)
            self._pulse()
        return rows[0] if len(rows) == 1 else np.concatenate(rows), rewards, terminated, truncated

    def masks(self, live: np.ndarray) -> np.ndarray:
        masks = [offered_mask(self.envs[index], self._infos[index]) for index in live.tolist()]
        if any(mask is None for mask in masks):
            raise RunError('a step gave no info["action_mask"], as the reset did; --no-action-mask ignores masks')
        return self.spaces.mask(masks)

    def close(self) -> None:
        with no_exit():
            while self.envs:
                self.envs.pop().close()


def flag(name: str, value: Any) -> bool:
    """Python would take NaN, a probability of 0.01 and the text "False" for true."""
    if value is None or isinstance(value, np.bool_ | numbers.Integral) or (np.size(value) == 1 and value in (0, 1)):
        return bool(value)
    raise RunError(f"the simulator's {name} is {value!r}, and should be True or False")

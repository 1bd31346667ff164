"""Episodes side by side, on an instance each."""

import copy
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from hytq import whereabouts
from hytq.errors import RunError
from hytq.files import Arrays
from hytq.simulators import states
from hytq.simulators.disturbed import assign
from hytq.simulators.guests.hosting import step_together
from hytq.simulators.make import Simulator, no_exit
from hytq.simulators.masks import offered_mask
from hytq.spaces import Spaces

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # next columns, rewards, terminated, truncated
SignOfLife = Callable[[], None]  # called after each call to the simulator, as a sign of life
SUCCESS = ("is_success", "success")  # the entries of `info` that may tell of it


class SeparateBatch:
    """Unlike Gymnasium's SyncVectorEnv, it spends nothing on episodes that have ended, and resets none by itself."""

    def __init__(
        self, simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife, capacity: int = 1
    ) -> None:
        self.spaces = spaces
        self.capacity = capacity
        self.horizon = horizon
        self.simulators = [simulator] * capacity
        self.envs: dict[int, gymnasium.Env] = {}
        self._pulse = pulse
        self._built: dict[int, Simulator] = {}  # what made each slot's instance
        self._observations: dict[int, object] = {}  # each slot's last
        self._infos: dict[int, dict] = {}
        self._steps_together = simulator.python and not (simulator.wrap or simulator.series)

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        started = [*range(len(seeds))] if slots is None else slots.tolist()
        for seed, slot in zip(seeds.tolist(), started, strict=True):
            simulator = self.simulators[slot]
            whereabouts.note(simulator.label)
            if slot not in self.envs:
                self.envs[slot] = simulator.make(self.horizon)
            elif simulator is not self._built[slot]:
                self.envs[slot] = simulator.remade(self.envs[slot], self._built[slot], self.horizon)
            self._built[slot] = simulator
            observation, self._infos[slot] = self.envs[slot].reset(seed=seed)
            self._observations[slot] = _copied(observation)
            self._pulse()
        return self._columns(started)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        slots = live.tolist()
        table = self.spaces.simulator_actions(actions).copy()
        if isinstance(self.spaces.action, gymnasium.spaces.Discrete):
            taken = table.tolist()
        else:
            taken = [table[row, ...] for row in range(len(table))]
        if self._steps_together:
            step_together([self.envs[slot] for slot in slots], taken)
        rewards = np.empty(len(slots))
        terminated = np.zeros(len(slots), bool)
        truncated = np.zeros(len(slots), bool)
        for row, slot in enumerate(slots):
            whereabouts.note(self._built[slot].label)
            if len(result := self.envs[slot].step(taken[row])) != 5:
                raise RunError(
                    f"step returned {len(result)} values, as in the old `gym`; Gymnasium's returns "
                    "(observation, reward, terminated, truncated, info)"
                )
            observation, rewards[row], ends, is_cut, self._infos[slot] = result
            self._observations[slot] = _copied(observation)
            if ends is not False or is_cut is not False:
                terminated[row] = flag("terminated", ends)
                truncated[row] = flag("truncated", is_cut)
            self._pulse()
        return self._columns(slots), rewards, terminated, truncated

    def _columns(self, slots: list[int]) -> np.ndarray:
        return self.spaces.columns([self._observations[slot] for slot in slots])

    def signals(self, live: np.ndarray) -> Arrays:
        return signals_in([self._infos[slot] for slot in live.tolist()])

    def successes(self, live: np.ndarray) -> np.ndarray | None:
        return successes_in([self._infos[slot] for slot in live.tolist()])

    def quieten(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            states.quieten(self.envs[slot])

    def put(self, slots: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        for slot, observation in zip(slots.tolist(), states.each_observation(self.spaces, columns), strict=True):
            states.put(self.envs[slot], observation)

    def assign(self, slots: np.ndarray, name: str, values: np.ndarray) -> None:
        for slot, value in zip(slots.tolist(), values.tolist(), strict=True):
            assign(self.envs[slot], name, value)

    def masks(self, live: np.ndarray) -> np.ndarray:
        if self.spaces.observes_masks:
            return self.spaces.mask(self.spaces.observed_masks(self._columns(live.tolist())))
        masks = [offered_mask(self.envs[slot], self._infos[slot]) for slot in live.tolist()]
        if any(mask is None for mask in masks):
            raise RunError('a step gave no info["action_mask"], as the reset did; --no-action-mask ignores masks')
        return self.spaces.mask(masks)

    def close(self) -> None:
        with no_exit():
            while self.envs:
                self.envs.popitem()[1].close()


def _copied(observation: object) -> object:
    """A simulator may write its next observation over the last, even over that of another instance."""
    return observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)


def flag(name: str, value: Any) -> bool:
    """Python would take NaN, a probability of 0.01 and the text "False" for true."""
    if value is None or isinstance(value, np.bool_ | numbers.Integral) or (np.size(value) == 1 and value in (0, 1)):
        return bool(value)
    raise RunError(f"the simulator's {name} is {value!r}, and should be True or False")


def successes_in(infos: list[dict]) -> np.ndarray | None:
    """Returns 1 or 0 for each info, or NaN for one that does not tell of success. If none does, it returns None."""
    told = [info.get(SUCCESS[0], info.get(SUCCESS[1])) for info in infos]
    if all(value is None for value in told):
        return None
    return np.array([np.nan if value is None else np.all(value) for value in told], float)


def signals_in(infos: list[dict]) -> Arrays:
    """Returns the numbers in these infos by name, with NaN where one has none."""
    signals: Arrays = {}
    for row, info in enumerate(infos):
        for name, value in _numbers_in(info):
            if name not in signals:
                signals[name] = np.full(len(infos), np.nan)
            signals[name][row] = value
    return signals


def _numbers_in(info: Mapping, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yields the entries of an `info` that are single numbers. Those of a dict inside it have dotted names."""
    for name, value in info.items():
        if isinstance(value, float) and not str(name).startswith("_"):  # most are, and this runs at every step
            yield f"{prefix}{name}", value
        elif isinstance(value, Mapping):
            yield from _numbers_in(value, f"{prefix}{name}.")
        elif isinstance(value, int | float | np.generic | np.ndarray) and not str(name).startswith("_"):
            array = np.asarray(value)
            if array.dtype.kind in "biuf" and array.shape in ((), (1,)):
                yield f"{prefix}{name}", array.item()

"""Episodes side by side, on an instance each."""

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
        self.spaces, self.capacity, self.horizon, self._pulse = spaces, capacity, horizon, pulse
        self.simulators: list[Any] = [simulator] * capacity
        self.envs: dict[int, gymnasium.Env] = {}
        self._built: dict[int, Simulator] = {}
        self._columns: dict[int, np.ndarray] = {}  # of each seat's last observation
        self._infos: dict[int, Any] = {}
        self._scalar = isinstance(spaces.action, gymnasium.spaces.Discrete)
        self._together = simulator.python and not (simulator.wrap or simulator.series)

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        rows = []
        for seed, seat in zip(seeds.tolist(), range(len(seeds)) if seats is None else seats.tolist(), strict=True):
            whereabouts.note((simulator := self.simulators[seat]).label)
            if seat not in self.envs:
                self.envs[seat] = simulator.make(self.horizon)
            elif simulator is not self._built[seat]:
                self.envs[seat] = simulator.remade(self.envs[seat], self._built[seat], self.horizon)
            self._built[seat] = simulator
            observation, self._infos[seat] = self.envs[seat].reset(seed=seed)
            self._columns[seat] = self.spaces.columns([observation])
            rows.append(self._columns[seat])
            self._pulse()
        return np.concatenate(rows)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        rows, own = [], self.spaces.simulator_actions(actions).copy()
        taken = own.tolist() if self._scalar else [own[row, ...] for row in range(len(own))]
        rewards, terminated, truncated = np.empty(len(live)), np.zeros(len(live), bool), np.zeros(len(live), bool)
        if self._together:
            step_together([self.envs[seat] for seat in live.tolist()], taken)
        for row, seat in enumerate(live.tolist()):
            whereabouts.note(self._built[seat].label)
            if len(result := self.envs[seat].step(taken[row])) != 5:
                raise RunError(
                    f"step returned {len(result)} values, as in the old `gym`; Gymnasium's returns "
                    "(observation, reward, terminated, truncated, info)"
                )
            observation, rewards[row], ends, cut, self._infos[seat] = result
            self._columns[seat] = self.spaces.columns([observation])  # copied now: the simulator may reuse its buffer
            rows.append(self._columns[seat])
            if ends is not False or cut is not False:
                terminated[row], truncated[row] = flag("terminated", ends), flag("truncated", cut)
            self._pulse()
        return rows[0] if len(rows) == 1 else np.concatenate(rows), rewards, terminated, truncated

    def signals(self, live: np.ndarray) -> Arrays:
        return signals_in([self._infos[seat] for seat in live.tolist()])

    def successes(self, live: np.ndarray) -> np.ndarray | None:
        return successes_in([self._infos[slot] for slot in live.tolist()])

    def quieten(self, seats: np.ndarray) -> None:
        for seat in seats.tolist():
            states.quieten(self.envs[seat])

    def put(self, seats: np.ndarray, columns: np.ndarray, given: np.ndarray) -> None:
        for seat, observation in zip(seats.tolist(), states.each_observation(self.spaces, columns), strict=True):
            states.put(self.envs[seat], observation)

    def assign(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        for seat, value in zip(seats.tolist(), values.tolist(), strict=True):
            assign(self.envs[seat], name, value)

    def masks(self, live: np.ndarray) -> np.ndarray:
        if self.spaces.observes_masks:
            columns = np.concatenate([self._columns[seat] for seat in live.tolist()])
            return self.spaces.mask(self.spaces.observed_masks(columns))
        masks = [offered_mask(self.envs[seat], self._infos[seat]) for seat in live.tolist()]
        if any(mask is None for mask in masks):
            raise RunError('a step gave no info["action_mask"], as the reset did; --no-action-mask ignores masks')
        return self.spaces.mask(masks)

    def close(self) -> None:
        with no_exit():
            while self.envs:
                self.envs.popitem()[1].close()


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
    """The numbers in these infos by name, with NaN where one has none."""
    signals: Arrays = {}
    for row, info in enumerate(infos):
        for name, value in _numbers_in(info):
            if name not in signals:
                signals[name] = np.full(len(infos), np.nan)
            signals[name][row] = value
    return signals


def _numbers_in(info: Mapping, prefix: str = "") -> Iterator[tuple[str, float]]:
    """The entries of an `info` that are single numbers. Those of a dict inside it have dotted names."""
    for name, value in info.items():
        if isinstance(value, Mapping):
            yield from _numbers_in(value, f"{prefix}{name}.")
        elif isinstance(value, int | float | np.generic | np.ndarray) and not str(name).startswith("_"):
            array = np.asarray(value)
            if array.dtype.kind in "biuf" and array.shape in ((), (1,)):
                yield f"{prefix}{name}", array.item()

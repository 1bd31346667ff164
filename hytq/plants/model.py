"""What a plant asks of its model, whether that is an FMU or a Python function."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hytq.plants.schema import Action

Settings = Mapping[str, float]  # the parameters and starts of one episode, by name
Ranges = Mapping[str, Sequence[float]]  # a low and a high end, by name


class Stretch(NamedTuple):
    """What some copies did while their inputs were held. Each array is [copies, signals]."""

    values: np.ndarray  # at its end
    extremes: Callable[[], tuple[np.ndarray, np.ndarray]]  # computes the lowest and highest values on the way


class Copies(Protocol):
    """Copies of a model, each in a slot of its own. `inputs` are the actions and then the disturbances, by copy."""

    def start(self, slots: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        """Starts these copies anew, and returns their signals."""

    def drift(self, slots: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        """Returns how quickly each copy would leave its start under these inputs. It must be started afterwards."""

    def advance(self, slots: np.ndarray, inputs: np.ndarray, seconds: np.ndarray) -> Stretch:
        """Holds the inputs of each copy for its own number of seconds."""

    def put(self, slots: np.ndarray, name: str, values: np.ndarray) -> None:
        """Sets one of the model's `settable` signals."""

    def close(self) -> None: ...


class Model(Protocol):
    actions: dict[str, Action]  # the file's, with levels for those that the model takes as whole numbers
    signals: list[str]  # all that it shows
    settable: list[str]  # the signals that can be set during an episode
    defaults: dict[str, float]  # of its parameters
    takes_arrays: bool  # whether many copies cost little more than one
    failure: str  # why a copy last became NaN, if that is known

    def copies(self, capacity: int) -> Copies: ...

    def reads(self, name: str) -> bool:
        """Returns whether a parameter or an input may have an effect."""


def middles(ranges: Ranges) -> dict[str, float]:
    return {name: sum(ends) / 2 for name, ends in ranges.items()}


def tabulate(settings: Sequence[Settings], names: Collection[str]) -> np.ndarray:
    """Returns the settings with these names, [names, copies]."""
    return np.array([[values[name] for values in settings] for name in names], float).reshape(-1, len(settings))


def as_slice(slots: np.ndarray) -> np.ndarray | slice:
    """Returns the slots as a slice if they are consecutive, since NumPy copies a slice many times more quickly."""
    if len(slots) and not np.count_nonzero(slots[1:] - slots[:-1] - 1):
        return slice(slots[0], slots[-1] + 1)
    return slots

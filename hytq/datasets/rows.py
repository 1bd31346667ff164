"""A log's typed columns, a row a step, and the limits on their size."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Space

from hytq.datasets.messages import Source, shown_values
from hytq.datasets.options import END_FLAGS
from hytq.errors import InputError

MAX_ROWS = 50_000_000
MAX_VALUES = 1_000_000_000  # in the observations of all rows: 4 GB as float32
MAX_COLUMNS = 20_000
UNKNOWN_STEP = 1  # the h of a single transition, of which it is only known that it need not be a start

Nested = Any  # an array with a row a step, or a dict of Nested; a Tuple's parts are named "0", "1", …


@dataclass(frozen=True)
class Declared:
    """What a file states about its own values."""

    observation: Space | None = None
    action: Space | None = None
    action_bins: int | None = None
    action_names: tuple[str, ...] | None = None  # if set, each action is a position in it
    scaled_actions: bool = False  # continuous actions run from −1 to 1, whatever the simulator's bounds
    native: bool = False  # hytq wrote the file, so its names need no mapping and its steps no times
    exact_steps: bool = False  # its `step` is h, and is never renumbered


@dataclass(frozen=True)
class Clock:
    """What is known of the field `time`, which holds seconds."""

    calendar: str | None = None  # for dates: "local", "zoned", or "shifted" once a clock change has been undone
    on_change: bool = False  # a NaN means that the value stays, and an infinity that it is bad
    step: float | None = None  # from one row to the next, once they are in order


@dataclass(frozen=True)
class Rows:
    """A log while it is read. Each stage takes rows and returns new ones, which share their `source`."""

    source: Source
    fields: dict[str, Nested]
    places: np.ndarray  # each row's number in the file
    declared: Declared
    clock: Clock | None

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> Nested:
        return self.fields[name]

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def among(self, names: Iterable[str]) -> list[str]:
        """Returns those of the names that are its fields."""
        return [name for name in names if name in self]

    def with_fields(self, **changes: Nested) -> "Rows":
        """Adds or replaces fields. None removes one."""
        fields = {name: values for name, values in (self.fields | changes).items() if values is not None}
        return replace(self, fields=fields)

    def take(self, indices: np.ndarray) -> "Rows":
        return replace(self, fields=each(lambda array: array[indices], self.fields), places=self.places[indices])

    def without(self, dropped: np.ndarray) -> "Rows":
        """Returns the rows that are not marked. It is an error if none is left."""
        if dropped.all():
            raise InputError(f"{self.source.name}: skipping the bad rows leaves no row ({self.source.causes()})")
        return self.take(~dropped) if dropped.any() else self

    def skipped(self) -> np.ndarray:
        """Marks the rows that are already known to be bad."""
        return np.isin(self.places, list(self.source.skipped))

    def dropped_places(self) -> np.ndarray:
        """Returns the places of the bad rows that are already gone, in rising order."""
        return np.setdiff1d(list(self.source.skipped), self.places)

    def flagged(self) -> np.ndarray:
        """Marks the rows that have an end flag set."""
        marks = np.zeros(len(self), bool)
        for name in self.among(END_FLAGS):
            marks |= self.fields[name] == 1
        return marks

    def last_of_episodes(self) -> np.ndarray:
        """Marks the log's last row, and that of each named episode."""
        if "episode" in self.fields:
            return np.diff(self.fields["episode"], append=np.inf) != 0
        return last_rows([len(self)])

    def label(self, name: str) -> str:
        return self.source.label(name)

    def note(self, text: str) -> None:
        self.source.note(text)

    def place(self, row: int | np.integer) -> str:
        """Returns where the user finds this row, such as "line 12"."""
        return f"{self.source.unit} {self.places[row]}"

    def error(self, name: str, problem: str, row: int | np.integer | None = None) -> InputError:
        return self.source.error(name, problem, None if row is None else self.places[row])

    def component(self, name: str, index: int) -> str:
        """Returns the column that holds this value of a field, or the field itself if no one column does."""
        labels = self.source.labels.get(name, [])
        return labels[index] if getattr(self.fields[name], "shape", ())[1:] == (len(labels),) else name

    def require(self, name: str, good: np.ndarray, values: np.ndarray, expected: str) -> None:
        """Refuses the first row of `values` in which `good` is not all true."""
        if not good.all():
            first = np.unravel_index(np.argmin(good), good.shape)
            shown = "empty or NaN" if np.isnan(values[first]).any() else shown_values(values[first])
            raise self.error(self.component(name, int(first[-1])), f"is {shown}; expected {expected}", first[0])


def each(function: Callable[[Nested], Nested], values: Nested) -> Nested:
    """Applies a function to each array, and keeps the nesting."""
    if isinstance(values, Mapping):
        return {key: each(function, part) for key, part in values.items()}
    return function(values)


def leaves(values: Nested) -> Iterator[np.ndarray]:
    """Yields each array, however deep it is nested."""
    if isinstance(values, Mapping):
        for part in values.values():
            yield from leaves(part)
    else:
        yield values


def nest(flat: Mapping[str, Nested], separator: str) -> dict[str, Nested]:
    """Turns paths such as `a/b` into dicts within dicts."""
    tree: dict[str, Nested] = {}
    for path, values in flat.items():
        *folders, last = path.split(separator)
        branch = tree
        for folder in folders:
            branch = branch.setdefault(folder, {})
        branch[last] = values
    return tree


def last_rows(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Marks the last row of each episode, for episodes of these lengths laid end to end."""
    ends = np.zeros(np.sum(lengths), bool)
    ends[np.cumsum(lengths) - 1] = True
    return ends


def episode_numbers(ends: np.ndarray) -> np.ndarray:
    """Returns each row's episode, counted from 0, given a mark on the last row of each."""
    return np.cumsum(ends) - ends


def flat(array: np.ndarray) -> np.ndarray:
    """Returns the array as [rows, values]."""
    return array.reshape(len(array), -1)


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuses an array of this shape, a row a step, before it is loaded."""
    if shape and shape[0] > MAX_ROWS:
        raise InputError(f"{name} has {shape[0]:,} rows; the limit is {MAX_ROWS:,}")
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"{name} holds {math.prod(shape):,} values; the limit is {MAX_VALUES:,}")


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}, so save wider rows as arrays")

"""What every reader returns: a log's fields as the file holds them, a row a step, not yet checked."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space

from hytq.errors import InputError

MAX_ROWS = 50_000_000
MAX_VALUES = 1_000_000_000  # in the observations of all rows: 8 GB as float32, with their successors

# Each field, and the other names it goes by, in order of preference.
FIELDS = {
    "episode": ("episodes", "episode_id"),
    "step": ("steps",),
    "observation": ("observations", "obs"),
    "action": ("actions", "acts"),
    "reward": ("rewards", "rews"),
    "next_observation": ("next_observations", "next_obs"),
    "terminated": ("terminations", "terminals", "terminal"),
    "truncated": ("truncations", "timeouts", "timeout"),
    "done": ("dones",),
    "action_probability": ("action_probabilities",),
    "bootstraps": (),
}
REQUIRED = ("observation", "action", "reward")
FLAGS = ("terminated", "truncated", "done", "bootstraps")

Nested = Any  # an array with a row a step, or a dict of Nested; a Tuple's parts are named "0", "1", …


@dataclass
class RawLog:
    name: str
    fields: dict[str, Nested]
    labels: dict[str, str] = field(default_factory=dict)  # the file's own name for a field
    components: dict[str, list[str]] = field(default_factory=dict)  # a table's names for the columns of a field
    ends: np.ndarray | None = None  # marks each episode's last row, where the layout itself separates episodes
    places: np.ndarray | None = None  # each row's number in the file, where that is not its index
    unit: str = "row"  # what `places` counts
    observation_space: Space | None = None  # as the file declares them
    action_space: Space | None = None
    action_bins: int | None = None
    steps_are_h: bool = False  # the file is known to count steps from 0 in each episode
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.fields["reward"])

    def label(self, name: str) -> str:
        return repr(self.labels.get(name, name))

    def place(self, row: int) -> str:
        return f"{self.unit} {row if self.places is None else self.places[row]}"

    def error(self, name: str, problem: str, row: int | None = None) -> InputError:
        where = "" if row is None else f", {self.place(row)}"
        return InputError(f"{self.name}{where}: {self.label(name)} {problem}")

    def require(self, name: str, good: np.ndarray, values: np.ndarray, expected: str) -> None:
        """Refuses the first row of `values` in which `good` is not all true."""
        if not good.all():
            first = np.unravel_index(np.argmin(good), good.shape)
            value = values[first]
            shown = "empty or NaN" if np.isnan(value).any() else " ".join(f"{one:g}" for one in np.ravel(value))
            if good.ndim == 2 and len(self.components.get(name, ())) == good.shape[1]:
                name = self.components[name][first[1]]
            raise self.error(name, f"is {shown}; expected {expected}", int(first[0]))

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def note_unused(self, kind: str, names: Sequence[str]) -> None:
        if names:
            self.note(f"{kind} not used: {', '.join(map(repr, names[:12]))}{', …' if len(names) > 12 else ''}")

    def warn(self, text: str) -> None:
        self.notes.append(f"warning: {self.name}: {text}")

    def take(self, rows: np.ndarray) -> None:
        """Keeps the rows at these indices, in this order."""
        self.places = rows if self.places is None else self.places[rows]
        for name, values in self.fields.items():
            self.fields[name] = each(lambda array: array[rows], values)


def each(function: Callable[[Any], Any], values: Nested) -> Nested:
    if isinstance(values, Mapping):
        return {key: each(function, part) for key, part in values.items()}
    return function(values)


def leaves(values: Nested) -> Iterator[np.ndarray]:
    if isinstance(values, Mapping):
        for part in values.values():
            yield from leaves(part)
    else:
        yield values


def nest(flat: Mapping[str, Any], separator: str) -> dict[str, Any]:
    """Paths such as `a/b` as dicts within dicts."""
    tree: dict[str, Any] = {}
    for path, values in flat.items():
        *folders, last = path.split(separator)
        branch = tree
        for folder in folders:
            branch = branch.setdefault(folder, {})
        branch[last] = values
    return tree


def joined(parts: Sequence[Nested]) -> Nested:
    """The parts end to end."""
    if isinstance(parts[0], Mapping):
        return {key: joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)


def last_rows(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Marks the last row of each of these episodes, laid end to end. None may be empty."""
    ends = np.zeros(int(np.sum(lengths)), bool)
    ends[np.cumsum(lengths) - 1] = True
    return ends


def with_successors(observations: Nested, lengths: Sequence[int] | np.ndarray) -> dict[str, Nested]:
    """The two observation fields, from episodes that each hold one more observation than they have steps."""
    final = last_rows(np.asarray(lengths) + 1)
    return {
        "observation": each(lambda array: array[~final], observations),
        "next_observation": each(lambda array: array[~np.roll(final, 1)], observations),
    }


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuses an array of this shape, a row a step, before it is loaded."""
    if shape and shape[0] > MAX_ROWS:
        raise InputError(f"{name} has {shape[0]:,} rows; the limit is {MAX_ROWS:,}")
    if (values := math.prod(shape)) > MAX_VALUES:
        raise InputError(f"{name} holds {values:,} values; the limit is {MAX_VALUES:,}")


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

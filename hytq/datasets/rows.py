"""What every reader returns: a log's fields as the file holds them, a row a step, not yet checked."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space

from hytq.errors import InputError

MAX_ROWS = 50_000_000
MAX_VALUES = 1_000_000_000  # in the observations of all rows: 4 GB as float32
MAX_COLUMNS = 20_000  # of a table
SKIP_HINT = "; --skip-bad-rows drops such rows"

# Each field, and the other names it goes by, in order of preference.
FIELDS = {
    "episode": ("episodes", "episode_id"),
    "step": ("steps",),
    "time": (),
    "observation": ("observations", "obs"),
    "action": ("actions", "acts"),
    "reward": ("rewards", "rews"),
    "next_observation": ("next_observations", "next_obs"),
    "terminated": ("terminations", "terminals", "terminal"),
    "truncated": ("truncations", "timeouts", "timeout"),
    "done": ("dones",),
    "action_probability": ("action_probabilities",),
    "action_mask": ("action_masks",),
    "next_action_mask": ("next_action_masks",),
    "bootstraps": (),
}
OBSERVATIONS = ("observation", "next_observation")
MASKS = ("action_mask", "next_action_mask")
END_FLAGS = ("terminated", "truncated", "done")
FLAGS = (*END_FLAGS, "bootstraps")

Nested = Any  # an array with a row a step, or a dict of Nested; a Tuple's parts are named "0", "1", …


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str]  # the file's own names, by field or component
    action_names: tuple[str, ...]  # by index, if the simulator or the user gave them
    needs_rewards: bool
    masked: bool
    skip_bad_rows: bool
    step_seconds: float | None = None
    disturbances: Mapping[str, str] = field(default_factory=dict)  # each one's column
    optional: Collection[str] = ()  # those of them that a log may lack
    continuous: bool = False  # whether a mean of actions is an action
    several: bool = False  # whether there are other files, which may hold the columns that one lacks

    @property
    def fields(self) -> list[str]:
        """Those to look for. Times and masks are read only when asked for."""
        unwanted = (*(() if self.masked else MASKS), *(() if "time" in self.columns else ("time",)))
        return [name for name in FIELDS if name not in unwanted]

    def requires(self, name: str) -> bool:
        return name in ("observation", "action") or (name == "reward" and self.needs_rewards)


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
    action_names: tuple[str, ...] | None = None  # if set, each action is a position in it
    calendar: str | None = None  # "local" or "zoned" where `time` is seconds since 1970, from dates
    skipped: dict[int, str] = field(default_factory=dict)  # what was bad, by place, in rows that were dropped
    sparse: bool = False  # an empty cell means that the value stays
    step_seconds: float | None = None  # between its rows, if it has times
    disturbances: list[str] = field(default_factory=list)
    steps_are_h: bool = False  # the file is known to count steps from 0 in each episode
    notes: list[str] = field(default_factory=list)

    @property
    def counting(self) -> str:
        """The field whose length is that of the log."""
        return "reward" if "reward" in self.fields else "action"

    def __len__(self) -> int:
        return len(self.fields[self.counting])

    def label(self, name: str) -> str:
        return repr(self.labels.get(name, name))

    def component(self, name: str, index: int) -> str:
        """The column that holds this value of a field, or the field itself if no one column does."""
        own, values = self.components.get(name, []), self.fields[name]
        return own[index] if getattr(values, "shape", ())[1:] == (len(own),) else name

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
            shown = "empty or NaN" if np.isnan(value).any() else shown_values(value)
            name = self.component(name, int(first[-1])) if good.ndim == 2 else name
            raise self.error(name, f"is {shown}; expected {expected}", int(first[0]))

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def warn(self, text: str) -> None:
        self.notes.append(f"warning: {self.name}: {text}")

    def take(self, rows: np.ndarray) -> None:
        """Keeps the rows at these indices, in this order."""
        self.places = rows if self.places is None else self.places[rows]
        for name, values in self.fields.items():
            self.fields[name] = each(lambda array: array[rows], values)

    def mark_skipped(self, rows: np.ndarray, name: str) -> None:
        places = rows if self.places is None else self.places[rows]
        self.skipped = dict.fromkeys(places.tolist(), self.label(name)) | self.skipped

    def skip(self, bad: np.ndarray, name: str) -> None:
        """Drops the marked rows, for what they hold in the named field."""
        if bad.any():
            self.mark_skipped(np.flatnonzero(bad), name)
            self.refuse_if_all(bad)
            if self.ends is not None:
                self.ends = np.diff((np.cumsum(self.ends) - self.ends)[~bad], append=-1) != 0
            self.take(np.flatnonzero(~bad))

    def faults(self) -> str:
        """How many of the skipped rows were skipped for what."""
        return ", ".join(f"{count:,} for {cause}" for cause, count in Counter(self.skipped.values()).most_common(5))

    def refuse_if_all(self, dropped: np.ndarray) -> None:
        if dropped.all():
            raise InputError(f"{self.name}: --skip-bad-rows leaves no row ({self.faults()})")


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


def with_successors(name: str, values: Nested, lengths: Sequence[int] | np.ndarray) -> dict[str, Nested]:
    """A field and its `next_` field, from episodes that each hold one more value than they have steps."""
    final = last_rows(np.asarray(lengths) + 1)
    return {
        name: each(lambda array: array[~final], values),
        f"next_{name}": each(lambda array: array[~np.roll(final, 1)], values),
    }


def by_row(marks: np.ndarray) -> np.ndarray:
    """Whether all of each row's marks are set."""
    return marks.reshape(len(marks), -1).all(axis=1)


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuses an array of this shape, a row a step, before it is loaded."""
    if shape and shape[0] > MAX_ROWS:
        raise InputError(f"{name} has {shape[0]:,} rows; the limit is {MAX_ROWS:,}")
    if (values := math.prod(shape)) > MAX_VALUES:
        raise InputError(f"{name} holds {values:,} values; the limit is {MAX_VALUES:,}")


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}, so save wider rows as arrays")


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(value: object, most: int = 160) -> str:
    """As part of a message: one line, without its middle if it is long."""
    text = " ".join(str(value).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(brief(name, 40)) for name in itertools.islice(names, most + 1)]
    return ", ".join(shown[:most] + ["…"] * len(shown[most:]))


def shown_values(values: np.ndarray) -> str:
    return " ".join(f"{one:g}" for one in np.ravel(values)[:12].astype(np.float64)) + " …" * (np.size(values) > 12)

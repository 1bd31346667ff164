"""Transitions in the one form that logs, actors and learners share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hytq.files import Arrays
from hytq.spaces import Spaces
from hytq.spaces.layout import Samples, columns_of_frames

_ROW_FIELDS = ("places", "actions", "rewards", "terminated", "truncated", "steps", "bootstraps")
_BLOCK_ROWS = 4096  # observations are compared in blocks, so that images need little more memory


@dataclass(frozen=True)
class Transitions:
    """N rows of experience, in which each observation is held once.

    Row i saw `frames[places[i]]`, and its next observation is the frame after that. `extras` are further arrays with an
    entry a row, such as the logging policy's `action_probabilities`, the allowed actions `mask` and `next_mask`, and
    the `parameters` of the episode's simulator.
    """

    frames: np.ndarray  # as `Spaces.frames` returns them
    places: np.ndarray  # int64 [N]
    actions: np.ndarray  # stored actions
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # never set together with `terminated`
    steps: np.ndarray  # h, from 0
    bootstraps: np.ndarray  # False where a cut-off row has no successor, so that only h = H−1 can use it
    extras: Arrays = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: Samples,
        next_observations: np.ndarray,
        terminated: Samples,
        truncated: Samples,
        steps: Samples,
        bootstraps: Samples,
        **extras: np.ndarray | None,
    ) -> "Transitions":
        """Builds the rows from a pair of frames each. A row with no successor repeats its observation."""
        rewards = np.asarray(rewards, np.float32)
        terminated = np.asarray(terminated, bool)
        truncated = np.asarray(truncated, bool)
        steps = np.asarray(steps, np.int32)
        bootstraps = np.asarray(bootstraps, bool)

        # A row's next observation needs a frame of its own, unless the following row starts from it.
        unshared = terminated | truncated | (np.diff(steps, append=-1) != 1)
        for start in range(0, len(steps) - 1, _BLOCK_ROWS):
            following = observations[start + 1 : start + 1 + _BLOCK_ROWS]
            block = slice(start, start + len(following))
            unshared[block] |= (next_observations[block] != following).reshape(len(following), -1).any(axis=1)
        places = np.arange(len(steps)) + np.cumsum(unshared) - unshared
        frames = np.empty((len(steps) + unshared.sum(), *observations.shape[1:]), observations.dtype)
        frames[places] = observations
        frames[places[unshared] + 1] = next_observations[unshared]
        return cls(frames, places, actions, rewards, terminated, truncated, steps, bootstraps).with_extras(**extras)

    @classmethod
    def empty(cls, spaces: Spaces) -> "Transitions":
        frames = spaces.frames(np.zeros((0, spaces.num_columns), spaces.dtype))
        actions = spaces.stored_actions(np.zeros((0, spaces.action_size)))
        return cls.of(frames, actions, [], frames, [], [], [], [])

    def __len__(self) -> int:
        return len(self.rewards)

    def columns(self, places: np.ndarray) -> np.ndarray:
        """Returns the frames at these places as columns, [len(places), columns]."""
        return columns_of_frames(self.frames.take(places, axis=0))

    @property
    def observations(self) -> np.ndarray:
        """This array, [N, columns], is made anew at each use."""
        return self.columns(self.places)

    @property
    def next_observations(self) -> np.ndarray:
        return self.columns(self.places + 1)

    @property
    def action_probabilities(self) -> np.ndarray | None:
        return self.extras.get("action_probabilities")

    def with_extras(self, **extras: np.ndarray | None) -> "Transitions":
        """Adds or replaces extra fields. None removes one."""
        merged = self.extras | extras
        return replace(self, extras={name: array for name, array in merged.items() if array is not None})

    def fields(self) -> Arrays:
        """Returns the arrays that have an entry a row."""
        return {name: getattr(self, name) for name in _ROW_FIELDS} | self.extras

    def pairs(self) -> Arrays:
        """Returns the arguments of `of`, in which each row has its own two observations."""
        fields = self.fields()
        del fields["places"]
        return {"observations": self.observations, "next_observations": self.next_observations, **fields}

    def arrays(self) -> Arrays:
        """Returns all that `from_arrays` needs, as files and messages hold it."""
        return {"frames": self.frames, **self.fields()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Transitions":
        extras = dict(arrays)
        return cls(**{name: extras.pop(name) for name in ("frames", *_ROW_FIELDS)}, extras=extras)

    def __getitem__(self, rows: np.ndarray | slice) -> "Transitions":
        """Returns those rows, with only the frames that they need."""
        fields = {name: array[rows] for name, array in self.fields().items()}
        used = np.union1d(fields["places"], fields["places"] + 1)
        return self.from_arrays(fields | {"frames": self.frames[used], "places": used.searchsorted(fields["places"])})

    def split(self, size: int) -> Iterator["Transitions"]:
        """Yields parts of about `size` rows. No episode is divided, so a long one is a part by itself."""
        episode_starts = np.flatnonzero(np.diff(self.places, prepend=-2) != 1)
        _, first_in_each_part = np.unique(episode_starts // max(1, size), return_index=True)
        starts = episode_starts[first_in_each_part]
        for start, end in itertools.pairwise([*starts, len(self)]):
            yield self if len(starts) == 1 else self[start:end]

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> "Transitions":
        """Returns the parts end to end. An extra field is kept only if every part with rows has it."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        offsets = np.cumsum([0, *(len(part.frames) for part in parts)])
        moved = [part.arrays() | {"places": part.places + offset} for part, offset in zip(parts, offsets, strict=False)]
        names = [name for name in moved[0] if all(name in part for part in moved)]
        return cls.from_arrays({name: np.concatenate([part[name] for part in moved]) for name in names})

    @property
    def row_bytes(self) -> int:
        """This is the size of one row and one frame."""
        return sum(array.itemsize * math.prod(array.shape[1:]) for array in self.arrays().values())

"""Transitions in the one form that logs, actors and learners share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from hytq.files import Arrays
from hytq.spaces import Spaces

_TYPES = {"rewards": np.float32, "terminated": bool, "truncated": bool, "steps": np.int32, "bootstraps": bool}


@dataclass(frozen=True)
class Transitions:
    """Rows of experience. Each observation is held once: a row names its frame, and its successor is the next frame.

    `extras` are further fields by name: `action_probabilities` of the logging policy, `mask` and `next_mask` of the
    allowed actions, and the `parameters` of the episode's simulator.
    """

    frames: np.ndarray  # columns, as `Spaces.frames` keeps them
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
        rewards: Any,
        next_observations: np.ndarray,
        terminated: Any,
        truncated: Any,
        steps: Any,
        bootstraps: Any,
        **extras: np.ndarray | None,
    ) -> "Transitions":
        """From a pair of frames a row. A row with no successor repeats its observation."""
        given = zip(_TYPES.items(), (rewards, terminated, truncated, steps, bootstraps), strict=True)
        fields: dict[str, Any] = {name: np.asarray(values, kind) for (name, kind), values in given}
        closes = fields["terminated"] | fields["truncated"] | (np.diff(fields["steps"], append=-1) != 1)
        for first in range(0, len(closes) - 1, 4096):
            following = observations[first + 1 : first + 4097]
            part = slice(first, first + len(following))
            closes[part] |= (next_observations[part] != following).reshape(len(following), -1).any(axis=1)
        places = np.arange(len(closes)) + np.cumsum(closes) - closes
        frames = np.empty((len(closes) + closes.sum(), *observations.shape[1:]), observations.dtype)
        frames[places], frames[places[closes] + 1] = observations, next_observations[closes]
        return cls(frames, places, actions, **fields).with_extras(**extras)

    @classmethod
    def empty(cls, spaces: Spaces) -> "Transitions":
        frames = spaces.frames(np.zeros((0, spaces.num_columns), spaces.dtype))
        actions = spaces.stored_actions(np.zeros((0, spaces.action_size)))
        return cls.of(frames, actions, [], frames, [], [], [], [])

    def __len__(self) -> int:
        return len(self.rewards)

    def columns(self, places: np.ndarray) -> np.ndarray:
        frames = self.frames.take(places, axis=0)
        return structured_to_unstructured(frames) if frames.dtype.names else frames

    @property
    def observations(self) -> np.ndarray:
        """[N, columns], made anew at each call."""
        return self.columns(self.places)

    @property
    def next_observations(self) -> np.ndarray:
        return self.columns(self.places + 1)

    @property
    def action_probabilities(self) -> np.ndarray | None:
        return self.extras.get("action_probabilities")

    def with_extras(self, **extras: np.ndarray | None) -> "Transitions":
        """None removes a field."""
        return replace(self, extras={name: x for name, x in (self.extras | extras).items() if x is not None})

    def fields(self) -> Arrays:
        """The arrays that have an entry a row."""
        return {name: getattr(self, name) for name in ("places", "actions", *_TYPES)} | self.extras

    def pairs(self) -> Arrays:
        """The arguments of `of`, with each observation twice."""
        own = {name: array for name, array in self.fields().items() if name != "places"}
        return {"observations": self.observations, "next_observations": self.next_observations, **own}

    def arrays(self) -> Arrays:
        return {"frames": self.frames, **self.fields()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Transitions":
        rest = dict(arrays)
        return cls(**{name: rest.pop(name) for name in ("frames", "places", "actions", *_TYPES)}, extras=rest)

    def __getitem__(self, rows: np.ndarray | slice) -> "Transitions":
        """Those rows, with the frames that they need."""
        fields = {name: array[rows] for name, array in self.fields().items()}
        used = np.union1d(fields["places"], fields["places"] + 1)
        return self.from_arrays(fields | {"frames": self.frames[used], "places": used.searchsorted(fields["places"])})

    def split(self, size: int) -> Iterator["Transitions"]:
        """Parts of whole episodes, each of about `size` rows or of one episode."""
        starts = np.flatnonzero(np.diff(self.places, prepend=-2) != 1)
        firsts = starts[np.unique(starts // max(1, size), return_index=True)[1]]
        for first, end in itertools.pairwise([*firsts, len(self)]):
            yield self if len(firsts) == 1 else self[first:end]

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> "Transitions":
        """The parts end to end. An extra field is kept only if every part with rows has it."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.frames) for part in parts)])
        moved = [part.arrays() | {"places": part.places + start} for part, start in zip(parts, starts, strict=False)]
        names = [name for name in moved[0] if all(name in part for part in moved)]
        return cls.from_arrays({name: np.concatenate([part[name] for part in moved]) for name in names})

    @property
    def row_bytes(self) -> int:
        """Of one row and one frame."""
        return sum(array.itemsize * math.prod(array.shape[1:]) for array in self.arrays().values())

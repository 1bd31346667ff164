"""Observations as columns, as stored frames, and as a table's or a network's inputs."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from gymnasium import spaces as gym
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from hytq.errors import InputError
from hytq.spaces.layout import column_type, from_columns, image_shape, layout, leaves, to_columns


@dataclass(frozen=True)
class Observations:
    observation: gym.Space

    @cached_property
    def _layout(self) -> np.ndarray:
        return layout(self.observation)

    @property
    def sizes(self) -> np.ndarray:
        """For each column, how many values it takes, or 0 if it is continuous."""
        return self._layout[0]

    @property
    def starts(self) -> np.ndarray:
        """For each discrete column, its lowest value."""
        return self._layout[1]

    @property
    def num_columns(self) -> int:
        return len(self.sizes)

    @property
    def num_inputs(self) -> int:
        return int(np.maximum(self.sizes, 1).sum())

    @cached_property
    def num_states(self) -> int | None:
        """How many observations there are, or None if a part is continuous."""
        return math.prod(self.sizes.tolist()) or None

    @cached_property
    def dtype(self) -> np.dtype:
        """Of the columns."""
        return np.result_type(*{*map(column_type, leaves(self.observation))})

    @cached_property
    def images(self) -> list[np.ndarray]:
        """For each part that is an image, where its pixels are among the inputs: [height, width, channels]."""
        found, first = [], 0
        for leaf in leaves(self.observation):
            count = int(np.maximum(layout(leaf)[0], 1).sum())
            if shape := image_shape(leaf):
                places = np.arange(first, first + count).reshape(shape)
                found.append(np.moveaxis(places, 0, 2) if shape[0] < shape[2] else places)
            first += count
        return found

    def columns(self, observations: Any) -> np.ndarray:
        """A batch of the simulator's observations as new columns, [B, num_columns].

        A batch is a list of observations, or, as in Gymnasium's vector simulators, an array (a tuple or dict of
        arrays for those spaces) whose first axis runs over them. Values that are no bytes are not cut to bytes.
        """
        try:
            values = to_columns(self.observation, observations)
            columns = values.astype(self.dtype, copy=False)
            return columns if self.dtype.kind == "f" or np.array_equal(columns, values) else values.astype(np.float32)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"expected a batch of observations from {self.observation} (pass one as [observation]): {error}"
            ) from error

    def check(self, columns: np.ndarray) -> None:
        """Refuses columns that hold NaN, infinity, or a discrete value outside its space."""
        if columns.dtype.kind == "f" and not np.isfinite(columns).all():
            raise InputError("an observation holds NaN or infinity")
        if len(discrete := self._discrete):
            values = columns[:, discrete] - self.starts[discrete]
            if (bad := (values < 0) | (values >= self.sizes[discrete]) | (values % 1 != 0)).any():
                raise InputError(f"the observation value {columns[:, discrete][bad][0]:g} is not in {self.observation}")

    @cached_property
    def _discrete(self) -> np.ndarray:
        return np.flatnonzero(self.sizes)

    def observations(self, columns: np.ndarray) -> Any:
        """The inverse of `columns`, batched as in Gymnasium's vector simulators."""
        return from_columns(self.observation, columns)

    @property
    def observes_masks(self) -> bool:
        """Whether an observation is a Dict with a part `action_mask`, as RLlib and PettingZoo have it."""
        return isinstance(self.observation, gym.Dict) and "action_mask" in self.observation.spaces

    def observed_masks(self, frames: np.ndarray) -> np.ndarray:
        """The columns of that part, from a batch of columns or frames."""
        columns = structured_to_unstructured(frames) if frames.dtype.names else frames
        return to_columns(cast(gym.Dict, self.observation)["action_mask"], self.observations(columns)["action_mask"])

    def frames(self, columns: np.ndarray) -> np.ndarray:
        """Columns as they are kept: in `dtype`, or as records where that would widen a part that is bytes."""
        runs = [
            (f"part{number}", kind, (sum(math.prod(leaf.shape or ()) for leaf in run),))
            for number, (kind, run) in enumerate(itertools.groupby(leaves(self.observation), column_type))
        ]
        ends = np.cumsum([size for _, _, (size,) in runs])
        for (_, kind, _), part in zip(runs, np.split(columns, ends[:-1], axis=1), strict=True):
            if kind == np.uint8 != part.dtype and not np.array_equal(part.astype(kind), part):
                raise InputError(f"an observation holds a value that is not in {self.observation}")
        if len(runs) > 1 and any(kind == np.uint8 for _, kind, _ in runs):
            return unstructured_to_structured(columns, np.dtype(runs))
        return columns.astype(self.dtype, copy=False)

    def states(self, columns: Any, xp: Any = np) -> Any:
        """The index of each wholly discrete observation, [B]."""
        strides = np.cumprod([1, *self.sizes[:0:-1]])[::-1]
        return xp.sum((columns.astype(np.int64) - self.starts) * strides, axis=1)

    def inputs(self, columns: Any, xp: Any = np) -> Any:
        """What a network reads, [B, num_inputs]: the columns in order, each discrete one made one-hot."""
        if not len(self._discrete):
            return columns
        source, values = self._one_hot
        repeated = xp.take(columns, source, axis=1)
        return xp.where(self.sizes[source] > 0, repeated == values, repeated)

    @cached_property
    def _one_hot(self) -> tuple[np.ndarray, np.ndarray]:
        """For each input, its column and the value that turns it on."""
        widths = np.maximum(self.sizes, 1)
        source = np.repeat(np.arange(self.num_columns), widths)
        return source, (np.arange(len(source)) + (self.starts - np.cumsum(widths) + widths)[source]).astype(self.dtype)

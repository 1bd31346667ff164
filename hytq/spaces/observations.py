"""Observations as columns, as stored frames, and as a table's or a network's inputs."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
from gymnasium import spaces as gym
from numpy.lib.recfunctions import unstructured_to_structured

from hytq.errors import InputError
from hytq.spaces.layout import (
    Samples,
    column_type,
    columns_of_frames,
    from_columns,
    image_shape,
    layout,
    leaves,
    parts,
    to_columns,
    width,
)

# A method that takes `xp` is part of a policy's step. It is given NumPy to act, and a tracer in its place to export.
NumPyOrTracer: TypeAlias = Any
ArrayOrTensor: TypeAlias = Any


@dataclass(frozen=True)
class Observations:
    """The half of `Spaces` that concerns observations."""

    observation: gym.Space

    @cached_property
    def sizes(self) -> np.ndarray:
        """This holds the number of values that each column takes, or 0 if it is continuous."""
        return layout(self.observation)[0]

    @cached_property
    def starts(self) -> np.ndarray:
        """This holds the lowest value of each discrete column."""
        return layout(self.observation)[1]

    @property
    def num_columns(self) -> int:
        return len(self.sizes)

    @property
    def num_inputs(self) -> int:
        """A network has an input for each continuous column, and for each value of a discrete one."""
        return int(np.maximum(self.sizes, 1).sum())

    @cached_property
    def num_states(self) -> int | None:
        """This is the number of distinct observations, or None if a part is continuous."""
        return math.prod(self.sizes.tolist()) or None

    @cached_property
    def dtype(self) -> np.dtype:
        """This is the type of the columns."""
        return np.result_type(*set(map(column_type, leaves(self.observation))))

    @cached_property
    def images(self) -> list[np.ndarray]:
        """For each part that is an image, this holds its pixels' indices among the inputs: [rows, columns, colours]."""
        images = []
        start = 0
        for leaf in leaves(self.observation):
            end = start + Observations(leaf).num_inputs
            if shape := image_shape(leaf):
                indices = np.arange(start, end).reshape(shape)
                channels_first = shape[0] < shape[2]
                images.append(np.moveaxis(indices, 0, 2) if channels_first else indices)
            start = end
        return images

    def columns(self, observations: Samples) -> np.ndarray:
        """Returns a batch of the simulator's observations as new columns, [B, num_columns].

        A batch is a list of observations, or an array whose first axis runs over them. For a Tuple or a Dict it may
        be a tuple or a dict of arrays, as in Gymnasium's vector simulators. Where the space holds bytes and the values
        do not fit in them, the columns are float32.
        """
        try:
            values = to_columns(self.observation, observations)
            columns = values.astype(self.dtype, copy=False)
            return columns if self.dtype.kind == "f" or np.array_equal(columns, values) else values.astype(np.float32)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"expected a batch of observations from {self.observation} (pass one as [observation]): {error}"
            ) from error

    def observations(self, columns: np.ndarray) -> Samples:
        """Undoes `columns`, or `frames`. The result is batched as in Gymnasium's vector simulators."""
        return from_columns(self.observation, columns_of_frames(columns))

    def check(self, columns: np.ndarray) -> None:
        """Refuses columns that hold NaN, infinity, or a discrete value outside its space."""
        if columns.dtype.kind == "f" and np.count_nonzero(np.isfinite(columns)) < columns.size:
            raise InputError("an observation holds NaN or infinity")
        discrete = self._discrete_columns
        if len(discrete):
            values = columns[:, discrete] - self.starts[discrete]
            bad = (values < 0) | (values >= self.sizes[discrete]) | (values % 1 != 0)
            if bad.any():
                raise InputError(f"the observation value {columns[:, discrete][bad][0]:g} is not in {self.observation}")

    @cached_property
    def _discrete_columns(self) -> np.ndarray:
        return np.flatnonzero(self.sizes)

    @property
    def observes_masks(self) -> bool:
        """An observation may be a Dict with a part `action_mask`, as it is in RLlib and PettingZoo."""
        return "action_mask" in parts(self.observation)

    def observed_masks(self, frames: np.ndarray) -> np.ndarray:
        """Returns the columns of the part `action_mask`, from a batch of columns or frames."""
        return to_columns(cast(gym.Dict, self.observation)["action_mask"], self.observations(frames)["action_mask"])

    def frames(self, columns: np.ndarray) -> np.ndarray:
        """Returns columns as they are stored: in `dtype`, or as records if only some parts are bytes."""
        record = self._record_type
        start = 0
        for _, dtype, (count,) in record:
            block = columns[:, start : start + count]
            if dtype == np.uint8 and block.dtype != dtype and not np.array_equal(block.astype(dtype), block):
                raise InputError(f"an observation holds a value that is not in {self.observation}")
            start += count
        if len(record) > 1 and any(dtype == np.uint8 for _, dtype, _ in record):
            return unstructured_to_structured(columns, np.dtype(record))
        return columns.astype(self.dtype, copy=False)

    @cached_property
    def _record_type(self) -> list[tuple[str, np.dtype, tuple[int]]]:
        """This has a name, a type and a shape for each block of neighbouring columns that share a type."""
        blocks = itertools.groupby(leaves(self.observation), column_type)
        return [(f"part{number}", dtype, (sum(map(width, block)),)) for number, (dtype, block) in enumerate(blocks)]

    def states(self, columns: np.ndarray, xp: NumPyOrTracer = np) -> np.ndarray:
        """Returns the index of each observation, [B]. All the columns must be discrete."""
        strides = np.cumprod([1, *self.sizes[:0:-1]])[::-1]
        return xp.sum((columns.astype(np.int64) - self.starts) * strides, axis=1)

    def inputs(self, columns: np.ndarray, xp: NumPyOrTracer = np) -> np.ndarray:
        """Returns what a network reads, [B, num_inputs]: the columns in order, with each discrete one made one-hot."""
        if not len(self._discrete_columns):
            return columns
        sources, hot_values = self._one_hot
        repeated = xp.take(columns, sources, axis=1)
        return xp.where(self.sizes[sources] > 0, repeated == hot_values, repeated)

    @cached_property
    def _one_hot(self) -> tuple[np.ndarray, np.ndarray]:
        """For each input, this holds the column that it comes from, and the value that turns it on."""
        sources = np.repeat(np.arange(self.num_columns), np.maximum(self.sizes, 1))
        offsets = np.arange(len(sources)) - sources.searchsorted(sources)
        return sources, (self.starts[sources] + offsets).astype(self.dtype)

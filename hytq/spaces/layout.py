"""Where each value of a Gymnasium space lies in a row of columns."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces as gym
from numpy.lib.recfunctions import structured_to_unstructured

from hytq.errors import InputError

# A batch as a simulator or a user has it: a list, an array, or a tuple or dict of those.
Samples: TypeAlias = Any


def parts(space: gym.Space | None) -> dict:
    """Returns the spaces directly inside a Dict by key, or inside a Tuple by position. Other spaces have none."""
    if isinstance(space, gym.Dict):
        return space.spaces
    if isinstance(space, gym.Tuple):
        return dict(enumerate(space.spaces))
    return {}


def leaves(space: gym.Space) -> list[gym.Space]:
    """Returns the innermost spaces, in the order of their columns."""
    return [leaf for part in parts(space).values() for leaf in leaves(part)] or [space]


def width(space: gym.Space) -> int:
    """Returns the number of columns that the space takes."""
    return sum(math.prod(leaf.shape or ()) for leaf in leaves(space))


def column_names(space: gym.Space, prefix: str = "") -> list[str]:
    """Returns a name for each column of a Tuple or Dict, such as `goal.0` or `picture[3]`."""
    names = []
    for key, part in parts(space).items():
        names += column_names(part, f"{prefix}.{key}" if prefix else str(key))
    if names:
        return names
    return [prefix] if width(space) == 1 else [f"{prefix}[{index}]" for index in range(width(space))]


def layout(space: gym.Space) -> np.ndarray:
    """Returns [2, columns]: how many values each column takes, or 0 if it is continuous, and its lowest value."""
    if parts(space):
        return np.hstack([layout(leaf) for leaf in leaves(space)])
    if isinstance(space, gym.Discrete):
        return np.array([[space.n], [space.start]], np.int64)
    if isinstance(space, gym.MultiDiscrete):
        return np.array([space.nvec.ravel(), space.start.ravel()], np.int64)
    if isinstance(space, gym.Box | gym.MultiBinary):
        size = 2 if isinstance(space, gym.MultiBinary) else 0
        return np.tile([[size], [0]], width(space))
    raise InputError(f"observations must be Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, not {space}")


def column_type(leaf: gym.Space) -> np.dtype:
    """Returns the smallest of uint8, float32 and float64 that loses none of the space's values."""
    if isinstance(leaf, gym.MultiBinary) or (isinstance(leaf, gym.Box) and leaf.dtype in (np.uint8, bool)):
        return np.dtype(np.uint8)
    if isinstance(leaf, gym.Box) and leaf.low.dtype.kind == "f":
        return np.promote_types(leaf.low.dtype, np.float32)
    extremes = [leaf.low, leaf.high] if isinstance(leaf, gym.Box) else layout(leaf)
    return np.dtype(np.float32 if np.abs(np.array(extremes, float)).max() < 2**23 else np.float64)


def image_shape(leaf: gym.Space) -> tuple[int, ...] | None:
    """Returns the shape, with an axis for the channels, of a Box that looks like an image. Otherwise it is None."""
    if not isinstance(leaf, gym.Box) or len(leaf.shape) not in (2, 3):
        return None
    shape = (*leaf.shape, 1)[:3]
    channels_first = shape[0] < shape[2]
    shorter_side = min(shape[1:] if channels_first else shape[:2])
    if column_type(leaf) == np.uint8:
        return shape if shorter_side >= 5 else None
    return shape if shorter_side >= 8 and len(leaf.shape) == 3 else None


def to_columns(space: gym.Space, batch: Samples) -> np.ndarray:
    """Returns a batch of the space's values as a new array, [B, columns]."""
    blocks = []
    for key, part in parts(space).items():
        values = batch[key] if isinstance(batch, Mapping | tuple) else [sample[key] for sample in batch]
        blocks.append(to_columns(part, values))
    if blocks:
        return np.hstack(blocks)
    array = np.array(batch)
    shape = space.shape or ()
    if isinstance(space, gym.Discrete) and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim == 0 or array.shape[1:] != shape:
        raise ValueError(f"got shape {array.shape}, not {('B', *shape)}".replace("'", ""))
    return array.reshape(len(array), math.prod(shape))


def from_columns(space: gym.Space, columns: np.ndarray, whole: bool = False) -> Samples:
    """Undoes `to_columns`. With `whole`, a discrete part takes the nearest whole number."""
    values = {}
    for key, part in parts(space).items():
        block, columns = np.hsplit(columns, [width(part)])
        values[key] = from_columns(part, block, whole)
    if values:
        return values if isinstance(space, gym.Dict) else tuple(values.values())
    if whole and not isinstance(space, gym.Box):
        columns = np.floor(columns + 0.5)
    return columns.astype(space.dtype, copy=False).reshape(len(columns), *(space.shape or ()))


def columns_of_frames(frames: np.ndarray) -> np.ndarray:
    """Undoes `Spaces.frames`: records of mixed types become columns of one type."""
    return structured_to_unstructured(frames) if frames.dtype.names else frames


def flat_actions(space: gym.Space) -> gym.Space:
    """Returns a Dict's or a Tuple's actions side by side: a MultiDiscrete if all are discrete, and otherwise a Box."""
    sizes, starts = layout(space)
    if sizes.all():
        return gym.MultiDiscrete(sizes, start=starts)
    bounds = np.array([starts, starts + sizes - 1], np.float32)
    boxes = [leaf for leaf in leaves(space) if isinstance(leaf, gym.Box)]
    bounds[:, sizes == 0] = np.hstack([[box.low.ravel(), box.high.ravel()] for box in boxes])
    return gym.Box(*bounds)

"""Where each value of a space lies in a row of columns."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError


def _parts(space: gym.Space) -> dict[Any, gym.Space]:
    if isinstance(space, gym.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, gym.Tuple) else {}


def leaves(space: gym.Space) -> list[gym.Space]:
    """The spaces inside any Tuples and Dicts, in the order of their columns."""
    return [leaf for part in _parts(space).values() for leaf in leaves(part)] or [space]


def column_names(space: gym.Space, name: str = "") -> list[str]:
    """What each column of a Tuple or Dict holds, as in `goal.0` or `picture[3]`."""
    if parts := _parts(space):
        return [one for key, part in parts.items() for one in column_names(part, f"{name}.{key}" if name else str(key))]
    count = math.prod(space.shape or ())
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]


def layout(space: gym.Space) -> np.ndarray:
    """[2, columns]: each column's size (0 if continuous) and start."""
    if parts := _parts(space):
        return np.concatenate([layout(part) for part in parts.values()], axis=1)
    if isinstance(space, gym.Discrete):
        return np.array([[space.n], [space.start]], np.int64)
    if isinstance(space, gym.MultiDiscrete):
        return np.array([space.nvec.ravel(), space.start.ravel()], np.int64)
    if isinstance(space, gym.Box | gym.MultiBinary):
        size = 2 if isinstance(space, gym.MultiBinary) else 0
        return np.tile([[size], [0]], math.prod(space.shape))
    raise InputError(f"observations must be Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, not {space}")


def column_type(leaf: gym.Space) -> np.dtype:
    """The least of uint8, float32 and float64 that loses none of the space's values."""
    if isinstance(leaf, gym.MultiBinary) or (isinstance(leaf, gym.Box) and leaf.dtype in (np.uint8, bool)):
        return np.dtype(np.uint8)
    if isinstance(leaf, gym.Box) and leaf.low.dtype.kind == "f":
        return np.promote_types(leaf.low.dtype, np.float32)
    ends = [leaf.low, leaf.high] if isinstance(leaf, gym.Box) else layout(leaf)
    return np.dtype(np.float32 if np.abs(np.array(ends, float)).max() < 2**23 else np.float64)


def image_shape(leaf: gym.Space) -> tuple[int, ...] | None:
    """The shape of a Box that looks like an image, with an axis for its channels, or None."""
    if not isinstance(leaf, gym.Box) or len(leaf.shape) not in (2, 3):
        return None
    shape, pixels = (*leaf.shape, 1)[:3], column_type(leaf) == np.uint8
    side = min(shape[1:] if shape[0] < shape[2] else shape[:2])
    return shape if side >= (5 if pixels else 8) and (pixels or len(leaf.shape) == 3) else None


def to_columns(space: gym.Space, batch: Any) -> np.ndarray:
    if parts := _parts(space):
        by_part = isinstance(batch, Mapping | tuple)
        blocks = [to_columns(part, batch[k] if by_part else [one[k] for one in batch]) for k, part in parts.items()]
        return np.concatenate(blocks, axis=1)
    array, shape = np.array(batch), space.shape or ()
    if isinstance(space, gym.Discrete) and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim == 0 or array.shape[1:] != shape:
        raise ValueError(f"got shape {array.shape}, not {('B', *shape)}".replace("'", ""))
    return array.reshape(len(array), math.prod(shape))


def from_columns(space: gym.Space, columns: np.ndarray, whole: bool = False) -> Any:
    """With `whole`, a discrete part takes the nearest whole number."""
    if parts := _parts(space):
        edges = np.cumsum([layout(part).shape[1] for part in parts.values()])
        blocks = map(partial(from_columns, whole=whole), parts.values(), np.split(columns, edges[:-1], axis=1))
        return dict(zip(parts, blocks, strict=True)) if isinstance(space, gym.Dict) else tuple(blocks)
    columns = np.floor(columns + 0.5) if whole and not isinstance(space, gym.Box) else columns
    return columns.astype(space.dtype, copy=False).reshape(len(columns), *(space.shape or ()))


def flat_actions(space: gym.Space) -> gym.Space:
    """A Dict's or a Tuple's actions side by side: MultiDiscrete if all are discrete, and else a Box."""
    sizes, starts = layout(space)
    if sizes.all():
        return gym.MultiDiscrete(sizes, start=starts)
    low, high = starts.astype(np.float32), (starts + sizes - 1).astype(np.float32)
    boxes = [leaf for leaf in leaves(space) if isinstance(leaf, gym.Box)]
    low[sizes == 0], high[sizes == 0] = (np.hstack([getattr(x, end).ravel() for x in boxes]) for end in ("low", "high"))
    return gym.Box(low, high)

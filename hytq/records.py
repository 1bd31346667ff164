"""A dataclass of arrays that share their first axis, which can be sliced, joined and stored as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, get_type_hints

import numpy as np

from hytq.files import Arrays, nested, under

R = TypeVar("R", bound="Records")
Index = np.ndarray | slice
_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@dataclass(eq=False)
class Records:
    """Each field is an array, other records, a dict of arrays, or None. The first field gives the length.

    Where parts are joined, a narrower array is padded with zeros, and a name that a dict lacks with NaN.
    """

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self: R, rows: Index) -> R:
        """Returns a view of a slice, and a copy of other rows."""
        return type(self)(**{name: _taken(value, rows) for name, value in vars(self).items()})

    def put(self: R, rows: np.ndarray, others: R) -> None:
        """Overwrites these rows in place."""
        for name, new in vars(others).items():
            old = getattr(self, name)
            if isinstance(new, Records):
                old.put(rows, new)
            elif isinstance(new, np.ndarray):
                if old.shape[1:] != new.shape[1:]:
                    old, new = _equally_wide([old, new])
                    setattr(self, name, old)
                old[rows] = new

    @classmethod
    def concatenate(cls: type[R], parts: Sequence[R]) -> R:
        if len(parts) == 1:
            return parts[0]
        sizes = [len(part) for part in parts]
        return cls(**{name: joined([getattr(part, name) for part in parts], sizes) for name in vars(parts[0])})

    def arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                arrays[name] = value
            elif value is not None:
                arrays |= nested(name, value.arrays() if isinstance(value, Records) else value)
        return arrays

    @classmethod
    def from_arrays(cls: type[R], arrays: Arrays) -> R:
        values: dict[str, Any] = {}
        for name, kind in _hints(cls).items():
            if kind == Arrays:
                values[name] = under(name, arrays)
            elif Records in getattr(kind, "__mro__", ()):
                values[name] = kind.from_arrays(under(name, arrays))
            else:
                values[name] = arrays.get(name)
        return cls(**values)


def _taken(value: Any, rows: Index) -> Any:
    if isinstance(value, np.ndarray):
        return value[rows]
    if isinstance(value, dict):
        return {name: array[rows] for name, array in value.items()}
    return None if value is None else value.take(rows)


def joined(parts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Joins the values that one field has in several parts, which have `sizes` rows."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(_equally_wide(parts))
    if isinstance(first, dict):
        names = dict.fromkeys(name for part in parts for name in part)
        pairs = [*zip(parts, sizes, strict=True)]
        return {name: np.concatenate([_or_nan(part, name, size) for part, size in pairs]) for name in names}
    return None if first is None else first.concatenate(parts)


def _or_nan(arrays: Arrays, name: str, size: int) -> np.ndarray:
    return arrays[name] if name in arrays else np.full(size, np.nan)


def _equally_wide(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    if len({array.shape[1:] for array in arrays}) == 1:
        return arrays
    widest = max(arrays, key=lambda array: array.shape[1])
    return [
        widened(array, widest.shape[1]) if array.shape[1] else np.zeros((len(array), *widest.shape[1:]), widest.dtype)
        for array in arrays
    ]


def widened(array: np.ndarray, width: int) -> np.ndarray:
    """Returns the array with zeros added along its second axis, so that this has at least `width` entries."""
    if array.shape[1] >= width:
        return array
    wide = np.zeros((len(array), width, *array.shape[2:]), array.dtype)
    wide[:, : array.shape[1]] = array
    return wide

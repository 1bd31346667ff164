"""The numbers in a simulator's `info`, by name. Those in a dict inside it are named like `power.total`."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Info = dict[str, np.ndarray]  # float64 by name, with NaN where a step did not give that name


def of_instances(infos: Sequence[Mapping[Any, Any]]) -> Info:
    """From the `info` of each of several instances. True is 1, and an array counts if it holds one number."""
    rows = [dict(_numbers(info)) for info in infos]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, numbers.Real):
            yield f"{prefix}{key}", float(value)
        elif isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}.")


def of_vector(info: Mapping[Any, Any], index: int, count: int) -> dict[Any, Any]:
    """One instance's part of the `info` of `count`, where `_name` says which of them gave `name`."""
    part = {}
    for key, value in info.items():
        if (str(key).startswith("_") and key[1:] in info) or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(value, Mapping):
            part[key] = of_vector(value, index, count)
        else:
            each = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
            part[key] = value[index] if each and len(value) == count else value
    return part

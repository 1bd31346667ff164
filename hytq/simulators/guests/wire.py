"""Values between two interpreters, whose own pickles of NumPy's and Gymnasium's objects differ.

Plain data, arrays and spaces cross, as do hytq's own functions, classes and dataclasses. All else arrives as None.
"""

import dataclasses
import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any, cast

import gymnasium
import numpy as np

from hytq.errors import InputError
from hytq.spaces import space_from_json, space_to_json

loads = pickle.loads

_PROTOCOL = 5  # the newest of Python 3.10


def dumps(value: object) -> bytes:
    message = io.BytesIO()
    _Pickler(message, _PROTOCOL).dump(value)
    return message.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Returns a function and the arguments from which it rebuilds the value. Built-in types do not come here."""
        if isinstance(value, type | FunctionType):  # before arrays, since a class such as np.float32 has __array__
            return NotImplemented if _is_shared(value) else (_nothing, ())
        if isinstance(value, gymnasium.Space):  # before Mapping, which a Dict space is too
            with suppress(InputError):  # of a kind that hytq cannot use
                return space_from_json, (space_to_json(value),)
        elif isinstance(value, Mapping):
            return dict, (list(value.items()),)
        elif dataclasses.is_dataclass(value) and _is_shared(type(value)):
            return type(value), tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        elif hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.dtype.hasobject:
                return _same, (array.tolist(),)
            return _array, (array.dtype.str, array.shape, bytearray(array.tobytes()))
        for kind in (int, float, str, tuple, list):
            if isinstance(value, kind):
                return _same, (kind(cast(Any, value)),)
        return _nothing, ()


def _is_shared(named: type | FunctionType) -> bool:
    """Returns whether both interpreters know the class or the function by its name."""
    return named is dict or str(named.__module__).startswith("hytq.")


def _array(dtype: str, shape: tuple[int, ...], content: bytearray) -> object:
    return np.frombuffer(content, dtype).reshape(shape)[()]


def _same(value: object) -> object:
    return value


def _nothing() -> None:
    return None

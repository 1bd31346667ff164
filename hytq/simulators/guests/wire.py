"""Values between two interpreters, as JSON, since their pickles of NumPy's and Gymnasium's objects differ.

Plain data, arrays and spaces cross, as do hytq's own functions, classes and dataclasses. All else arrives as None.
"""

import base64
import dataclasses
import importlib
import json
from collections.abc import Mapping
from operator import attrgetter
from types import FunctionType
from typing import Any

import gymnasium
import numpy as np

from hytq.errors import InputError
from hytq.spaces import space_from_json, space_to_json


def dumps(value: object) -> bytes:
    return json.dumps(_encoded(value)).encode()


def loads(message: bytes) -> Any:
    return json.loads(message, object_hook=_decoded)


def _encoded(value: Any) -> object:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [*map(_encoded, value)]
    if isinstance(value, tuple):
        return {"tuple": [*map(_encoded, value)]}
    if isinstance(value, gymnasium.Space):  # before Mapping, which a Dict space is too
        try:
            return {"space": json.dumps(space_to_json(value))}
        except InputError:  # of a kind that hytq cannot use
            return None
    if isinstance(value, Mapping):
        return {"dict": [[_encoded(key), _encoded(entry)] for key, entry in value.items()]}
    if isinstance(value, type | FunctionType):  # before arrays, since a class such as np.float32 has __array__
        return {"name": [value.__module__, value.__qualname__]} if _is_ours(value.__module__) else None
    if dataclasses.is_dataclass(value) and _is_ours(type(value).__module__):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {"dataclass": _encoded([type(value), *fields])}
    if not hasattr(value, "__array__"):
        return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), None)
    array = np.asarray(value)
    if array.dtype.hasobject:
        return _encoded(array.tolist())
    return {"array": [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]}


def _decoded(tagged: dict[str, Any]) -> object:
    match tagged:
        case {"array": [dtype, shape, content]}:
            return np.frombuffer(bytearray(base64.b64decode(content)), dtype).reshape(shape)[()]
        case {"tuple": values}:
            return tuple(values)
        case {"dict": pairs}:
            return dict(pairs)
        case {"name": [module, name]} if _is_ours(module):
            return attrgetter(name)(importlib.import_module(module))
        case {"dataclass": [kind, *fields]}:
            return kind(*fields)
    return space_from_json(json.loads(tagged["space"]))


def _is_ours(module: str | None) -> bool:
    return str(module).startswith("hytq.")

"""Values between the two interpreters, as JSON. Only plain data, spaces and hytq's own dataclasses cross."""

import base64
import dataclasses
import importlib
import json
from collections.abc import Mapping
from typing import IO, Any

import gymnasium
import numpy as np

from hytq.spaces import space_from_json, space_to_json


def send(stream: IO[bytes], value: Any) -> None:
    stream.write(json.dumps(_encoded(value)).encode() + b"\n")
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=_decoded)


def named(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def found(name: str) -> Any:
    """The inverse of `named`, for hytq's own functions and classes."""
    module, _, path = name.partition(":")
    if module.partition(".")[0] != "hytq":
        raise ValueError(f"{name} is not part of hytq")
    value = importlib.import_module(module)
    for part in path.split("."):
        value = getattr(value, part)
    return value


def _encoded(value: Any) -> Any:
    """Any other object becomes None."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [*map(_encoded, value)]
    if isinstance(value, tuple):
        return {"tuple": [*map(_encoded, value)]}
    if isinstance(value, Mapping):
        return {"dict": [[_encoded(key), _encoded(one)] for key, one in value.items()]}
    if isinstance(value, gymnasium.Space):
        return {"space": json.dumps(space_to_json(value))}
    if dataclasses.is_dataclass(value) and named(type(value)).startswith("hytq."):
        fields = [_encoded(getattr(value, one.name)) for one in dataclasses.fields(value)]
        return {"dataclass": [named(type(value)), fields]}
    if not hasattr(value, "__array__"):
        return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), None)
    if (array := np.asarray(value)).dtype.hasobject:
        return _encoded(array.tolist())
    return {"array": [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]}


def _decoded(tagged: dict[str, Any]) -> Any:
    ((kind, value),) = tagged.items()
    if kind == "array":
        return np.frombuffer(bytearray(base64.b64decode(value[2])), value[0]).reshape(value[1])[()]
    if kind == "dataclass":
        return found(value[0])(*value[1])
    return space_from_json(json.loads(value)) if kind == "space" else {"tuple": tuple, "dict": dict}[kind](value)

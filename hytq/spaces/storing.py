"""Gymnasium's spaces as JSON."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError


def space_to_json(space: gym.Space) -> dict:
    if isinstance(space, gym.Dict):
        return {"type": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, gym.Tuple):
        return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, gym.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, gym.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, gym.Box):
        bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, gym.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    raise InputError(f"spaces must be Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, not {space}")


def _bound_to_json(bound: np.ndarray) -> list[str]:
    """Writes the values as text, since JSON has no infinity. If all are equal, one stands for them."""
    values = bound.ravel()
    if (values == values[0]).all():
        values = values[:1]
    number = float if bound.dtype.kind == "f" else int
    return [repr(number(value)) for value in values]


def _bound_from_json(values: Sequence[str], shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    number = float if dtype.kind == "f" else int  # a float cannot hold the largest int64
    return np.resize(np.array([number(value) for value in np.ravel(values)], dtype), shape)


def space_from_json(content: Mapping) -> gym.Space:
    match content["type"]:
        case "Dict":
            return gym.Dict([(key, space_from_json(part)) for key, part in content["parts"]])
        case "Tuple":
            return gym.Tuple([space_from_json(part) for part in content["parts"]])
        case "Discrete":
            return gym.Discrete(content["n"], start=content["start"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(content["nvec"], start=content["start"])
        case "MultiBinary":
            return gym.MultiBinary(content["n"])
        case "Box":
            dtype = np.dtype(content["dtype"])
            low = _bound_from_json(content["low"], content["shape"], dtype)
            high = _bound_from_json(content["high"], content["shape"], dtype)
            return gym.Box(low, high, dtype=dtype.type)
    raise InputError(f"unknown kind of space {content['type']!r}")

"""Gymnasium's spaces as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError


def space_to_json(space: gym.Space) -> dict[str, Any]:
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
    """As text, since JSON has no infinity; one entry where all are equal."""
    values = bound.ravel()
    return [
        repr(float(value) if bound.dtype.kind == "f" else int(value))
        for value in (values[:1] if (values == values[0]).all() else values)
    ]


def _bound_from_json(values: Sequence[str], shape: Sequence[int], dtype: str) -> np.ndarray:
    read = float if np.dtype(dtype).kind == "f" else int  # a float cannot hold the largest int64
    return np.resize(np.array([read(value) for value in np.ravel(values)], dtype), shape)


def space_from_json(content: Mapping[str, Any]) -> gym.Space:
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
            low, high = (_bound_from_json(content[end], content["shape"], content["dtype"]) for end in ("low", "high"))
            return gym.Box(low, high, dtype=np.dtype(content["dtype"]).type)
    raise InputError(f"unknown kind of space {content['type']!r}")

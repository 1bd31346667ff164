"""Attributes by dotted name, inside a simulator's dicts and objects: `config.vehicles_density`, `model.UA`."""

import copy
import numbers
import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from hytq.errors import InputError

PLAIN = (numbers.Number, np.bool_, str, list, tuple, np.ndarray)
DEPTH, WIDTH = 3, 300  # how far down names go, and the most entries of a dict or an object that is looked into
_OPAQUE = (type, ModuleType, gymnasium.Space, gymnasium.Env, gymnasium.envs.registration.EnvSpec)


def settings(core: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each plain value with its name, and the dict or object that holds it."""
    for name in (name for name in dir(core) if not name.startswith("_") and name not in ("np_random_seed", "metadata")):
        with suppress(Exception):  # a property may need an episode to have run
            yield from _within(name, getattr(core, name), core)


def _within(name: str, value: Any, holder: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(value, PLAIN):
        if "." not in name or np.isscalar(value):
            yield name, value, holder
    elif name.count(".") < DEPTH - 1 and not isinstance(value, _OPAQUE):
        entries = value if isinstance(value, Mapping) else {**vars(type(value)), **getattr(value, "__dict__", {})}
        for key, one in entries.items() if len(entries) <= WIDTH else ():
            if isinstance(key, str) and not key.startswith("_") and "." not in key:
                yield from _within(f"{name}.{key}", one, value)


def read(holder: Any, name: str) -> Any:
    for key in name.split("."):
        holder = holder[key] if isinstance(holder, Mapping) else getattr(holder, key)
    return holder


def assign(holder: Any, name: str, value: Any, shared: bool = False) -> None:
    """What is `shared` with other instances is copied first, so that they stay as they are."""
    key, _, rest = name.partition(".")
    if rest:
        inner = copy.copy(read(holder, key)) if shared else read(holder, key)
        assign(inner, rest, value, shared)
        if not shared:
            return
        value = inner
    try:
        (operator.setitem if isinstance(holder, Mapping) else setattr)(holder, key, value)
    except AttributeError as error:
        raise InputError(f"the simulator does not let {name} be set") from error

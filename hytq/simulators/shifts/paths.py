"""Attributes by dotted name, inside a simulator's dicts and objects: `config.vehicles_density`, `model.UA`."""

import copy
import numbers
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from hytq.errors import InputError

Value: TypeAlias = Any  # of a setting, which may be whatever the simulator takes
PLAIN = (numbers.Number, np.bool_, str, list, tuple, np.ndarray)
DEPTH = 3  # the most parts of a name
WIDTH = 300  # the most entries of a dict, an object or a list that is looked into
_OPAQUE = (type, ModuleType, gymnasium.Space, gymnasium.Env, gymnasium.envs.registration.EnvSpec)


class Setting(NamedTuple):
    name: str
    value: Value
    holder: object  # the dict or the object that holds it


def settings(core: object) -> Iterator[Setting]:
    """Yields each public plain value of a simulator, and of the dicts and objects inside it."""
    for name in dir(core):
        if not name.startswith("_") and name not in ("np_random_seed", "metadata"):
            with suppress(Exception):  # a property may need an episode to have run
                yield from _within(name, getattr(core, name), core)


def _within(name: str, value: object, holder: object) -> Iterator[Setting]:
    if isinstance(value, PLAIN):
        if "." not in name or np.isscalar(value):
            yield Setting(name, value, holder)
    elif name.count(".") < DEPTH - 1 and not isinstance(value, _OPAQUE):
        entries = value if isinstance(value, Mapping) else {**vars(type(value)), **getattr(value, "__dict__", {})}
        if len(entries) > WIDTH:
            return
        for key, entry in entries.items():
            if isinstance(key, str) and not key.startswith("_") and "." not in key:
                yield from _within(f"{name}.{key}", entry, value)


def read(holder: object, name: str) -> Value:
    for key in name.split("."):
        holder = holder[key] if isinstance(holder, Mapping) else getattr(holder, key)
    return holder


def assign(holder: object, name: str, value: object, shared: bool = False) -> None:
    """What is `shared` with other instances is copied first, so that they stay as they are."""
    key, _, rest = name.partition(".")
    if rest:
        inner = copy.copy(read(holder, key)) if shared else read(holder, key)
        assign(inner, rest, value, shared)
        if not shared:
            return
        value = inner
    try:
        if isinstance(holder, MutableMapping):
            holder[key] = value
        else:
            setattr(holder, key, value)
    except AttributeError as error:
        raise InputError(f"the simulator does not let {name} be set") from error

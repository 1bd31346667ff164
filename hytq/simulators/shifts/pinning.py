"""Building a simulator with other values of its attributes, so that all its constructor derives from them follows."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium

from hytq.simulators.shifts import paths

_PINNING = threading.RLock()


class _Pin:
    """Stands in for an attribute. The thread that made it reads the new value, whatever is assigned."""

    def __init__(self, kind: type, name: str, value: object) -> None:
        self._name = name
        self._value = value
        self._thread = threading.get_ident()
        self._default = getattr(kind, name, None)

    def __get__(self, instance: object, owner: type) -> object:
        if threading.get_ident() == self._thread:
            return self._value
        return self._default if instance is None else vars(instance).get(self._name, self._default)

    def __set__(self, instance: object, value: object) -> None:
        vars(instance)[self._name] = value


@contextmanager
def pinned(kind: type, attributes: Mapping[str, object]) -> Iterator[None]:
    """Meanwhile, instances of `kind` that this thread builds have these attributes from the start."""
    with _PINNING, ExitStack() as undo:
        thread = threading.get_ident()

        def replace(owner: type, name: str, value: object) -> None:
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, value)

        def pin(kind: type) -> None:
            for name, value in attributes.items():
                if not inspect.isdatadescriptor(getattr(kind, name, None)):  # a property's setter does its own deriving
                    replace(kind, name, _Pin(kind, name, value))
            for owner in kind.__mro__:
                init = vars(owner).get("__init__")
                if inspect.isfunction(init) and attributes.keys() & inspect.signature(init).parameters.keys():
                    replace(owner, "__init__", _given(init, attributes))

        def defined(new: Any, **options: object) -> None:
            super(gymnasium.Env, new).__init_subclass__(**options)
            if threading.get_ident() == thread and new.__qualname__ == kind.__qualname__:
                pin(new)

        pin(kind)
        if "<locals>" in kind.__qualname__:  # a factory that defines the class makes a new one at each call
            replace(gymnasium.Env, "__init_subclass__", classmethod(defined))
        yield


def _given(init: Callable[..., None], attributes: Mapping[str, object]) -> Callable[..., None]:
    """Returns the constructor with the new values for its arguments of those names, which a factory may not pass on."""
    signature = inspect.signature(init)
    thread = threading.get_ident()

    def overridden(*args: object, **kwargs: object) -> None:
        call = signature.bind(*args, **kwargs)
        if threading.get_ident() == thread:
            call.arguments.update({name: attributes[name] for name in signature.parameters if name in attributes})
        init(*call.args, **call.kwargs)

    return overridden


def pinned_at_reset(env: gymnasium.Env, attributes: Mapping[str, object]) -> gymnasium.Env:
    """Keeps the attributes of an inner object that is alone of its class, if a reset builds it anew, as in pcgym."""
    inner: dict[type, dict[str, object]] = {}
    for name in (name for name in attributes if "." in name):
        path, _, leaf = name.rpartition(".")
        holder = paths.read(env.unwrapped, path)
        kind = type(holder)
        alone = all(other is holder or type(other) is not kind for *_, other in paths.settings(env.unwrapped))
        if alone and inspect.isfunction(kind.__init__) and not isinstance(holder, Mapping):
            inner.setdefault(kind, {})[leaf] = attributes[name]
    return _PinningReset(env, inner) if inner else env


class _PinningReset(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, inner: dict[type, dict[str, object]]) -> None:
        super().__init__(env)
        self._inner = inner

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> tuple:
        with ExitStack() as pins:
            for kind, attributes in self._inner.items():
                pins.enter_context(pinned(kind, attributes))
            return self.env.reset(seed=seed, options=options)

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

    def __init__(self, kind: type, name: str, value: Any) -> None:
        self._name, self._value, self._thread = name, value, threading.get_ident()
        self._default = getattr(kind, name, None)

    def __get__(self, instance: Any, owner: type) -> Any:
        if threading.get_ident() == self._thread:
            return self._value
        return self._default if instance is None else vars(instance).get(self._name, self._default)

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value


@contextmanager
def pinned(kind: type, attributes: Mapping[str, Any]) -> Iterator[None]:
    """Meanwhile, instances of `kind` that this thread builds have these attributes from the start."""
    with _PINNING, ExitStack() as undo:
        thread = threading.get_ident()

        def replace(owner: type, name: str, value: Any) -> None:
            original = [vars(owner)[name]] if name in vars(owner) else []
            setattr(owner, name, value)
            undo.callback(setattr if original else delattr, owner, name, *original)

        def pin(kind: type) -> None:
            for name, value in attributes.items():
                if not inspect.isdatadescriptor(getattr(kind, name, None)):  # a property's setter does its own deriving
                    replace(kind, name, _Pin(kind, name, value))
            for owner in kind.__mro__:
                init = vars(owner).get("__init__")
                if inspect.isfunction(init) and attributes.keys() & inspect.signature(init).parameters.keys():
                    replace(owner, "__init__", _given(init, attributes))

        def defined(new: Any, **options: Any) -> None:
            super(gymnasium.Env, new).__init_subclass__(**options)
            if threading.get_ident() == thread and new.__qualname__ == kind.__qualname__:
                pin(new)

        pin(kind)
        if "<locals>" in kind.__qualname__:  # a factory that defines the class makes a new one at each call
            replace(gymnasium.Env, "__init_subclass__", classmethod(defined))
        yield


def _given(init: Callable[..., None], attributes: Mapping[str, Any]) -> Callable[..., None]:
    """The constructor, taking the new values for its own arguments of those names, which a factory may not pass on."""
    signature, thread = inspect.signature(init), threading.get_ident()

    def overridden(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        if threading.get_ident() == thread:
            call.arguments.update({name: attributes[name] for name in signature.parameters if name in attributes})
        init(*call.args, **call.kwargs)

    return overridden


def pinned_at_reset(env: gymnasium.Env, attributes: Mapping[str, Any]) -> gymnasium.Env:
    """For attributes of an inner object that is the only one of its class. pcgym builds a second at each reset."""
    inner: dict[type, dict[str, Any]] = {}
    for name in (name for name in attributes if "." in name):
        path, _, leaf = name.rpartition(".")
        kind = type(holder := paths.read(env.unwrapped, path))
        alone = all(one is holder or type(one) is not kind for *_, one in paths.settings(env.unwrapped))
        if alone and inspect.isfunction(kind.__init__) and not isinstance(holder, Mapping):
            inner.setdefault(kind, {})[leaf] = attributes[name]
    return _PinningReset(env, inner) if inner else env


class _PinningReset(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, inner: dict[type, dict[str, Any]]) -> None:
        super().__init__(env)
        self._inner = inner

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        with ExitStack() as pins:
            for kind, attributes in self._inner.items():
                pins.enter_context(pinned(kind, attributes))
            return self.env.reset(seed=seed, options=options)
